"""Fetches a model's training record for the methods that need it."""

from collections.abc import Iterable

from unlearnd.contracts.errors import InvalidInput, Unavailable, UnlearndError
from unlearnd.contracts.methods import Auto, ConcreteMethod
from unlearnd.core.models import training_records
from unlearnd.engine.models.record_size import GRADIENTS
from unlearnd.store.db.tables import Version
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.payloads.strategies import RecordFiles


def record_for(
    context: ModelContext, start: Version, algorithms: Iterable[Auto | ConcreteMethod]
) -> RecordFiles | None:
    """Returns the record's files, or None if no method needs them."""
    needing = {one.name: one.needs for one in algorithms if "record" in one.needs}
    states = []
    for method in needing:
        states = training_records.states_for(context.session, context.model, start, method)
    if not states:
        return None
    if not any("plain_sgd" in needs for needs in needing.values()):
        states = [state for state in states if state.slot != GRADIENTS]
    artifacts = context.attempt.store.artifacts
    try:
        files = {state.slot: artifacts.file(state.artifact, state.slot) for state in states}
    except Unavailable:
        raise
    except UnlearndError:
        raise InvalidInput(
            f"The record of the training is lost or damaged. {training_records.RECORD_ANEW}"
        ) from None
    return RecordFiles(files, states[0].rows)
