"""Tells whether a model's strategy is adopted, and what a deletion is expected to cost."""

import hmac

from pydantic import TypeAdapter
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from unlearnd.contracts.architectures import Architecture
from unlearnd.contracts.digested import recipe_fields
from unlearnd.contracts.graph import Graph
from unlearnd.contracts.methods import Retrain, asks_for_the_recipe
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import UnlearnRequest
from unlearnd.contracts.strategies import (
    Adoption,
    Estimate,
    Layered,
    Plain,
    Recorded,
    Sisa,
    StrategyUse,
)
from unlearnd.contracts.trainers import OwnTraining, read_training
from unlearnd.core.identity.digests import Digester
from unlearnd.core.ledger import lineage
from unlearnd.core.ledger.levels import Level
from unlearnd.core.models import states
from unlearnd.data.arrays import Mask
from unlearnd.proof import canonical
from unlearnd.store.db.tables import Json, Model, SavedState, Version

_RECENT_RUNS = 3
_ARCHITECTURE: TypeAdapter[Architecture] = TypeAdapter(Architecture)


def training_of(model: Model) -> Recipe | OwnTraining | None:
    """Returns how a model is trained, if that is known."""
    return read_training(model.training) if model.training else None


def recipe_of(model: Model) -> Recipe | None:
    """Returns a model's recipe, if it has one."""
    return training if isinstance(training := training_of(model), Recipe) else None


def trainer_of(model: Model) -> OwnTraining | None:
    """Returns a model's trainer with its arguments, if it has one in place of a recipe."""
    return training if isinstance(training := training_of(model), OwnTraining) else None


def is_opaque(model: Model) -> bool:
    """Tells whether the service cannot run a model."""
    return bool(model.architecture["name"] == "opaque")


def architecture_of(model: Model) -> Architecture:
    """Returns a model's architecture."""
    return _ARCHITECTURE.validate_python(model.architecture)


def level_of_training(model: Model) -> Level:
    """Returns how surely a training from the start removes the rows that it leaves out.

    A recipe takes a graph's kept buffers from the upload, with whatever they hold.
    """
    architecture = architecture_of(model)
    keeps_buffers = isinstance(architecture, Graph) and architecture.kept_buffers
    return Level.WEIGHTS if keeps_buffers and not trainer_of(model) else Level.EXACT


def seeds_of(session: Session, model: Model) -> tuple[int, bytes]:
    """Returns the seed of a model's training, and the key of the hashes that place its people."""
    seed: int = model.job.request.get("seed", 0)
    secret = Digester.of(session, model.project_id).secret
    return seed, hmac.digest(secret, f"strategy {seed}".encode(), "sha256")


def _digest(recipe: Recipe) -> str:
    return canonical.digest(recipe_fields(recipe.model_dump(mode="json"), with_strategy=True))


def record_of(
    recipe: Recipe | None, use: StrategyUse | None, change: states.StateChange | None
) -> Json | None:
    """Returns what a version keeps of its run, if that used or declined a strategy."""
    if recipe is None or use is None or change is None:
        return None
    on_others = sum(each.seconds for each in use.tried if each.settings != use.settings)
    return {
        "recipe": _digest(recipe),
        "status": use.status,
        "utility_loss": use.utility_loss,
        "ensemble": use.made_the_result
        and isinstance(use.settings, Sisa)
        and use.settings.is_ensemble,
        "fixed_seconds": change.fixed_seconds - on_others,
        "fitted": use.settings.model_dump(mode="json") if use.fitted else None,
    }


def is_ensemble(version: Version) -> bool:
    """Tells whether a version's weights are an ensemble's."""
    return bool(version.strategy and version.strategy["ensemble"])


def is_fitted(version: Version) -> bool:
    """Tells whether a version was trained with settings that a search chose."""
    return bool(version.strategy and version.strategy.get("fitted"))


def was_trained_by(version: Version, recipe: Recipe) -> bool:
    """Tells whether a version's weights came from this recipe's strategy."""
    record = version.strategy
    return bool(record and record["recipe"] == _digest(recipe) and record["status"] != "declined")


def adoption_of(session: Session, model: Model) -> Adoption:
    """Reads from the utility reference what became of the model's present strategy."""
    recipe = recipe_of(model)
    if recipe is None or isinstance(recipe.strategy, Plain) or not model.is_ready:
        return Adoption()
    record = lineage.reference_of(session, model.id).strategy
    if record is None or record["recipe"] != _digest(recipe):
        return Adoption()
    if record["status"] == "declined":
        awaits_a_search = recipe.strategy == Layered() and "fitted" not in record
        return Adoption(lost=None if awaits_a_search else record["utility_loss"])
    return Adoption(
        adopted=True,
        fitted=record.get("fitted"),
        saves_work=not isinstance(recipe.strategy, Recorded),
    )


def estimate_for(session: Session, model: Model, request: UnlearnRequest, forget: Mask) -> Estimate:
    """Estimates a request that removes these training rows."""
    if not forget.any():
        return Estimate(method="none", seconds=None)
    adoption, algorithm, recipe = adoption_of(session, model), request.algorithm, recipe_of(model)
    trainer = trainer_of(model)
    if trainer and asks_for_the_recipe(algorithm, request.policy, adopted=False):
        return _retraining(trainer)
    if not (recipe and asks_for_the_recipe(algorithm, request.policy, adopted=adoption.saves_work)):
        return Estimate(method=None if algorithm.name == "auto" else algorithm.name, seconds=None)
    if adoption.adopted:
        costly = (s for s in states.of(session, model.id) if s.seconds and not s.by_row)
        repeated = states.holding(costly, forget)
        return _by_strategy(session, model, recipe, sum(state.seconds for state in repeated))
    if isinstance(recipe.strategy, Plain):
        retrains = request.policy == "exact" or isinstance(algorithm, Retrain)
        return _retraining(recipe) if retrains else Estimate(method=None, seconds=None)
    if adoption.rules_out(request.max_utility_loss):
        return _retraining(recipe)
    return Estimate(method=recipe.strategy.name, seconds=None)


def usual_estimate(session: Session, model: Model) -> Estimate | None:
    """Estimates the exact deletion of one person, on average over the people."""
    if not model.is_ready or (recipe := training_of(model)) is None:
        return None
    if isinstance(recipe, OwnTraining):
        return _retraining(recipe)
    adoption = adoption_of(session, model)
    if adoption.adopted:
        expected = select(func.sum(SavedState.seconds * SavedState.share))
        seconds = session.scalar(expected.filter_by(model_id=model.id, by_row=False))
        return _by_strategy(session, model, recipe, seconds or 0)
    if isinstance(recipe.strategy, Plain) or adoption.rules_out():
        return _retraining(recipe)
    return Estimate(method=recipe.strategy.name, seconds=None)


def _retraining(recipe: Recipe | OwnTraining) -> Estimate:
    return Estimate(method="retrain", seconds=recipe.seconds)


def _by_strategy(session: Session, model: Model, recipe: Recipe, on_states: float) -> Estimate:
    query = select(Version.strategy).filter_by(model_id=model.id)
    query = query.where(Version.number >= lineage.reference_of(session, model.id).number)
    latest = query.where(Version.strategy.is_not(None)).order_by(Version.number.desc())
    # The least, since a worker's first job also waits for its libraries to load.
    fixed = min(r["fixed_seconds"] for r in session.scalars(latest.limit(_RECENT_RUNS)) if r)
    return Estimate(method=recipe.strategy.name, seconds=fixed + on_states)
