"""Adds a model's versions, and decides which of their checkpoints may be downloaded."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, Gone, InvalidInput, NotFound
from unlearnd.contracts.resources import CheckpointFormat
from unlearnd.core.access import ProjectAccess
from unlearnd.core.ledger import recording, staleness
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Levels
from unlearnd.core.ledger.lineage import head_of
from unlearnd.core.models import figures, strategies
from unlearnd.engine.results import Weights
from unlearnd.store.db import webhooks
from unlearnd.store.db.tables import Exposure, Job, Json, Model, Version


def add(
    ledger: Ledger,
    model: Model,
    job: Job,
    number: int,
    weights: Weights,
    strategy: Json | None,
    exposure: tuple[Exposure, Levels],
    *,
    reference: bool,
) -> None:
    """Inserts a model's version. Numbers are unique, so two jobs cannot build on the same head."""
    session = ledger.session
    job.version = exposure[0].version = number
    exposure[0].tensors = weights.tensors
    exposure[0].trainer = weights.trainer.model_dump() if weights.trainer else None
    measured = figures.stored(weights.metric, weights.by_split, weights.least_confidence)
    recording.store(ledger, model, job.id, *exposure)
    session.add(
        Version(
            model_id=job.model_id,
            number=number,
            job_id=job.id,
            artifact=job.artifact,
            sha256=weights.sha256,
            accuracy=figures.with_metrics(measured, weights.metrics),
            hits=weights.correct if reference else None,
            strategy=strategy,
        )
    )
    webhooks.model_updated(session, model, number, weights.sha256)


@dataclass(frozen=True)
class Download:
    """A stored checkpoint that the caller may have."""

    artifact: str
    format: CheckpointFormat
    name: str
    """It goes into a header, so it is made of the service's ids and never of users' text."""
    version: int | None
    warnings: list[str]


def download_head(
    access: ProjectAccess, model_id: str, format: CheckpointFormat | None
) -> Download:
    """Finds the checkpoint of a model's latest version, and logs its download."""
    with access.write() as transaction:
        model = transaction.get_ready(Model, model_id)
        format = _checked_format(model, format)
        head = head_of(transaction.session, model.id)
        if head.erased:
            raise Gone(
                f"The model is retired, and a purge has destroyed it. Use {model.replaced_by}.",
                code="checkpoint_purged",
            )
        warnings = staleness.of_head(transaction.session, model)
        transaction.record("checkpoint.downloaded", model, version=head.number, format=format)
    return Download(head.artifact, format, f"{model.id}-v{head.number}", head.number, warnings)


def download_result(
    access: ProjectAccess, job_id: str, format: CheckpointFormat | None, *, force: bool
) -> Download:
    """Finds a job's checkpoint, and logs its download. A failed deletion's needs `force`."""
    with access.write() as transaction:
        job = transaction.get_succeeded(job_id)
        if job.checkpoint is None:
            raise NotFound(f"A job of the kind {job.kind} has no checkpoint.")
        _refuse_if_destroyed(transaction.session, job)
        model = transaction.get(Model, str(job.model_id))
        format = _checked_format(model, format)
        if job.verdict == "failed" and job.deletion is not None and not force:
            raise Conflict(
                "The verdict is `failed`, so this model should not be used. "
                f"GET /jobs/{job.id}/report says why. "
                "To download it all the same, add ?force=true.",
                code="verdict_failed",
                fields=["force"],
            )
        transaction.record("checkpoint.downloaded", job, verdict=job.verdict, format=format)
        numbers = select(Version.number).filter_by(model_id=model.id, artifact=job.checkpoint)
        version = transaction.session.scalar(numbers.order_by(Version.number).limit(1))
    with access.read() as transaction:
        warnings = staleness.of_download(transaction.session, job, transaction.get(Model, model.id))
    return Download(job.checkpoint, format, job.id, version, warnings)


def _checked_format(model: Model, format: CheckpointFormat | None) -> CheckpointFormat:
    """Refuses a format that the model does not come in. None gives its usual one."""
    if strategies.is_opaque(model):
        if format not in (None, "zip"):
            raise InvalidInput("An `opaque` model comes as all that its trainer wrote. Use zip.")
        return "zip"
    if format == "zip" and model.architecture["name"] != "huggingface":
        raise InvalidInput("Only a Hugging Face model comes as a folder. Use safetensors or pt.")
    return format or "safetensors"


def _refuse_if_destroyed(session: Session, job: Job) -> None:
    spared = select(Version.seq).filter_by(
        model_id=job.model_id, artifact=job.checkpoint, erased=None
    )
    if job.erased == "deleted":
        raise Gone(
            "The checkpoint was deleted with its model. The report and certificate stay.",
            code="checkpoint_deleted",
        )
    if job.erased and session.scalar(spared) is None:
        raise Gone(
            "A purge has destroyed this checkpoint. The model's head is at "
            f"GET /models/{job.model_id}/checkpoint.",
            code="checkpoint_purged",
        )
