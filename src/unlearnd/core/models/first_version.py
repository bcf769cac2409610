"""Decides whom a model's first version leaves out, and publishes that version."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from unlearnd.core.identity import linked_datasets
from unlearnd.core.ledger import exclusions, lineage
from unlearnd.core.models import versions
from unlearnd.core.models.states import StateChange
from unlearnd.engine.models.results import ModelDescription, Weights
from unlearnd.store.db.tables import Job, Json, Model


def left_out(session: Session, model: Model) -> list[lineage.Obligation]:
    """Returns the requests whose rows are not in a new model's first version.

    The service trains without those of every request that binds the model. An upload lacks only
    those that its owner attests.
    """
    pending = lineage.lineage_of(session, model.id, before=model.job).pending
    return exclusions.attested(session, model, pending) if model.checkpoint_id else pending


@dataclass(frozen=True)
class FirstVersion:
    """What the job that prepares a model has made."""

    weights: Weights
    description: ModelDescription
    left_out: list[lineage.Obligation]
    training_seconds: float | None
    strategy: Json | None
    states: StateChange | None


def publish(session: Session, model: Model, job: Job, made: FirstVersion) -> None:
    """Completes the model's row, and stores its version 1."""
    model.architecture = made.description.architecture.model_dump(mode="json")
    model.input = made.description.preprocessing.model_dump(mode="json")
    model.anatomy = made.description.anatomy.model_dump()
    if model.training and made.training_seconds:
        model.training = model.training | {"seconds": made.training_seconds}
    job.checkpoint = job.artifact
    lineage.mark_applied(session, job, made.left_out)
    versions.add(session, model, job, 1, made.weights, made.strategy, reference=True)
    if made.states:
        made.states.apply(session, model.id)
    model.warnings = [
        *made.description.warnings,
        *linked_datasets.warnings_for(session, model),
        *exclusions.model_warnings(session, model),
    ]
