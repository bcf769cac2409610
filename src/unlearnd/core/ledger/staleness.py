"""Says why a checkpoint should not be deployed: it would bring removed people back."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.ledger import lineage
from unlearnd.store.db.tables import Job, Model, Version


def _retired(replaced_by: str) -> str:
    return f"This model is retired, and later requests do not reach it. Deploy {replaced_by}."


def of_head(session: Session, model: Model) -> list[str]:
    """Returns the warnings that go with a download of a model's head."""
    if model.replaced_by:
        return [_retired(model.replaced_by)]
    if rows := lineage.pending_rows(session, model):
        return [
            f"This model still holds {rows} training row{'s' * (rows != 1)} whose deletion is "
            "pending. Download it again once they are removed."
        ]
    return []


def of_job(session: Session, job: Job) -> tuple[int | None, list[str]]:
    """Returns the head's number if it is newer than a job's checkpoint, and the warnings."""
    if job.checkpoint is None:
        return None, []
    heads = select(Version.number, Version.artifact, Job.seq, Model.replaced_by)
    heads = heads.join(Job, Job.id == Version.job_id).join(Model, Model.id == Version.model_id)
    heads = heads.where(Model.id == job.model_id, Model.erased.is_(None))
    if (head := session.execute(heads.order_by(Version.number.desc()).limit(1)).first()) is None:
        return None, []
    newer = head.number if head.seq > job.seq and head.artifact != job.checkpoint else None
    if head.replaced_by:
        return newer, [_retired(head.replaced_by)]
    superseded = (
        f"This checkpoint is superseded by version {newer}. It still holds the people who were "
        "removed since, so deploy the model's head."
    )
    return newer, [superseded] if newer else []


def of_download(session: Session, job: Job, model: Model) -> list[str]:
    """Returns the warnings that go with a download of a job's checkpoint."""
    is_head = lineage.head_of(session, model.id).artifact == job.checkpoint
    return of_head(session, model) if is_head else of_job(session, job)[1]
