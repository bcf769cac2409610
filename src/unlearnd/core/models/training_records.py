"""Finds the record that the strategy `recorded` left, and tells whether a method may use it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.strategies import Recorded
from unlearnd.core.models import states, strategies
from unlearnd.store.db.tables import Job, Model, SavedState, Version

RECORD_ANEW = "Remove these rows with auto, which retrains the model and records that."


def states_for(session: Session, model: Model, start: Version, method: str) -> list[SavedState]:
    """Returns the states of the record from which `method` may remove rows from `start`.

    Such a method computes its result from the record, so it would undo any other method's removal
    since. Raises `InvalidInput` then, and if there is no record.
    """
    recipe = strategies.recipe_of(model)
    if recipe is None or not isinstance(recipe.strategy, Recorded):
        raise _refusal(
            method,
            "the model does not keep one. Let the service train it with `training.strategy` "
            "`recorded`, or use auto.",
        )
    query = select(Version).filter_by(model_id=model.id).where(Version.strategy.is_not(None))
    recorded = session.scalar(query.order_by(Version.number.desc()).limit(1))
    if recorded is None or not strategies.was_trained_by(recorded, recipe):
        raise _refusal(method, f"the service has not yet trained it by this recipe. {RECORD_ANEW}")
    if start.number < recorded.number:
        raise _refusal(method, f"only that of version {recorded.number} is kept. Start from it.")
    if not (found := [state for state in states.of(session, model.id) if state.chain]):
        raise _refusal(method, f"a purge or a change of strategy destroyed it. {RECORD_ANEW}")
    since = select(Version.number, Job.stored_report).join(Job, Version.job_id == Job.id)
    since = since.where(Version.model_id == model.id)
    for number, report in session.execute(
        since.where(Version.number > recorded.number, Version.number <= start.number)
    ):
        assert report is not None
        if (other := report["algorithm"]["name"]) != method:
            raise _refusal(
                method,
                f"going back to that of version {recorded.number} would undo what {other} removed "
                f"in version {number}. {RECORD_ANEW}",
            )
    return found


def _refusal(method: str, why: str) -> InvalidInput:
    return InvalidInput(
        f"{method} needs a record of each step of the training, and {why}",
        code="no_record",
        fields=["algorithm"],
    )
