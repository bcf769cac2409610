"""Holds a purge to what its dry run showed."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, InvalidInput
from unlearnd.contracts.purge import PurgeReport
from unlearnd.store.db.tables import Job, Model
from unlearnd.store.queue.job_kinds import JobKind


def require_dry_run(job: Job, model: Model) -> None:
    """Raises `InvalidInput` unless the job is a finished dry run of the model's purge."""
    is_report = job.kind == JobKind.PURGE and job.model_id == model.id and job.report
    if not (is_report and job.request["dry_run"]):
        raise InvalidInput(
            "`confirm` must name a finished dry run of this model's purge.", fields=["confirm"]
        )


def check(session: Session, purge: Job, planned: PurgeReport) -> None:
    """Raises `Conflict` if a confirmed purge would destroy more than its dry run showed.

    To destroy only the part that was shown would leave the rows in whatever has been made since.
    """
    if not (confirmed := purge.request.get("confirm")):
        return
    shown = session.scalars(select(Job.stored_report).filter_by(id=confirmed)).one()
    if _everything(planned) - _everything(PurgeReport.model_validate(shown)):
        raise Conflict(
            "The purge would now destroy more than its dry run showed, so it has destroyed "
            "nothing. Make a new dry run, and confirm that one."
        )


def _everything(report: PurgeReport) -> set[object]:
    gone = report.destroyed
    return {
        *report.requests,
        *((dataset.id, dataset.rows) for dataset in gone.datasets),
        *((version.model, version.version) for version in gone.versions),
        *(("output", job) for job in gone.job_outputs),
        *gone.files,
        *gone.baselines,
        *gone.states,
        *gone.stages,
        *gone.unknown_files,
    }
