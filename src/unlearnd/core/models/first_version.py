"""Decides whom a model's first version leaves out, and publishes that version."""

from sqlalchemy.orm import Session

from unlearnd.core.identity import linked_datasets
from unlearnd.core.ledger import exclusions, lineage, recording
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level
from unlearnd.core.ledger.recording import Start
from unlearnd.core.ledger.trainers import refuse_own_weights
from unlearnd.core.models import recipe_checks, strategies, versions
from unlearnd.core.models.states import StateChange
from unlearnd.data.arrays import union
from unlearnd.engine.results import ModelPrepared
from unlearnd.store.db.tables import Job, Model


def pending(session: Session, model: Model) -> list[lineage.Obligation]:
    """Returns the earlier requests that bind a new model."""
    return lineage.lineage_of(session, model.id, before=model.job).pending


def left_out(session: Session, model: Model) -> list[lineage.Obligation]:
    """Returns the requests whose rows a new model's training leaves out.

    For an upload these are the ones that its owner attests.
    """
    if not model.checkpoint_id:
        return pending(session, model)
    if model.attest is None:
        return []
    rows = linked_datasets.DatasetRows(model.dataset)
    people = exclusions.excluded(session, model.project_id, model.dataset.population, model.attest)
    return [
        each
        for each in pending(session, model)
        if not (rows.unpack(each.selection) & ~rows.of_people(people)).any()
    ]


def publish(
    session: Session,
    model: Model,
    job: Job,
    made: ModelPrepared,
    without: list[lineage.Obligation],
    start: Start | None,
    change: StateChange | None,
) -> None:
    """Completes the model's row, and stores its version 1 with its exposure.

    `without` are the requests whose rows its training, or for an upload its measurement, left out.
    """
    model.architecture = made.architecture.model_dump(mode="json")
    model.input = made.preprocessing.model_dump(mode="json")
    model.anatomy = made.anatomy.model_dump() if made.anatomy else None
    if model.training and made.lora and not strategies.trainer_of(model):
        model.training = model.training | {"lora": made.lora.model_dump(mode="json")}
    if model.training and made.training_seconds:
        model.training = model.training | {"seconds": made.training_seconds}
    if model.training and model.training.get("needs_init"):  # the check has had its say
        model.training = model.training | {"needs_init": False}
    found = made.recipe_check if model.checkpoint_id else recipe_checks.TRAINED_HERE
    if found:
        recipe_checks.keep(model, job, found)
    job.checkpoint = job.artifact
    ledger = Ledger(session)
    rows = ledger.rows(model.dataset)
    recipe = strategies.recipe_of(model)
    if model.checkpoint_id:
        init = training.pretrained_file if (training := strategies.training_of(model)) else None
        exposure, levels = recording.uploaded(ledger, model, made.weights, init, _attest(model))
        without = recording.met_by(
            lineage.lineage_of(session, model.id, before=job).pending, rows, levels
        )
    else:
        assert start is not None
        left_out = union((each.selection for each in without), rows.count)
        exposure, levels = recording.trained(rows, left_out, Level.EXACT, start)
    lineage.mark_applied(session, job, without)
    record = strategies.record_of(recipe, made.strategy, change)
    versions.add(ledger, model, job, 1, made.weights, record, (exposure, levels), reference=True)
    if strategies.trainer_of(model):  # for a recipe, the child has compared the files
        refuse_own_weights(ledger, model)
    if change:
        change.apply(session, model.id)
    model.warnings = [
        *made.warnings,
        *linked_datasets.warnings_for(session, model),
        *exclusions.model_warnings(session, model),
    ]


def _attest(model: Model) -> recording.Attest | None:
    return recording.Attest(model.attest, str(model.attested_by)) if model.attest else None
