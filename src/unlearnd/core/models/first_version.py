"""Decides whom a model's first version leaves out, and publishes that version."""

from sqlalchemy.orm import Session

from unlearnd.core.identity import linked_datasets
from unlearnd.core.ledger import exclusions, lineage
from unlearnd.core.models import strategies, versions
from unlearnd.core.models.states import StateChange
from unlearnd.engine.results import ModelPrepared
from unlearnd.store.db.tables import Job, Model


def left_out(session: Session, model: Model) -> list[lineage.Obligation]:
    """Returns the requests whose rows are not in a new model's first version.

    The service trains without those of every request that binds the model. An upload lacks only
    those that its owner attests.
    """
    pending = lineage.lineage_of(session, model.id, before=model.job).pending
    return exclusions.attested(session, model, pending) if model.checkpoint_id else pending


def publish(
    session: Session,
    model: Model,
    job: Job,
    made: ModelPrepared,
    without: list[lineage.Obligation],
    change: StateChange | None,
) -> None:
    """Completes the model's row, and stores its version 1."""
    model.architecture = made.architecture.model_dump(mode="json")
    model.input = made.preprocessing.model_dump(mode="json")
    model.anatomy = made.anatomy.model_dump()
    if model.training and made.training_seconds:
        model.training = model.training | {"seconds": made.training_seconds}
    job.checkpoint = job.artifact
    lineage.mark_applied(session, job, without)
    record = strategies.record_of(strategies.recipe_of(model), made.strategy, change)
    versions.add(session, model, job, 1, made.weights, record, reference=True)
    if change:
        change.apply(session, model.id)
    model.warnings = [
        *made.warnings,
        *linked_datasets.warnings_for(session, model),
        *exclusions.model_warnings(session, model),
    ]
