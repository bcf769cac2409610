"""Finds what an experiment starts from. The API checks it, and each part reads it again."""

from dataclasses import dataclass
from itertools import count, islice

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.base import FIRST_RESERVED_SEED
from unlearnd.contracts.errors import Gone, InvalidInput
from unlearnd.contracts.experiments import ExperimentOptions
from unlearnd.core.ledger import lineage
from unlearnd.core.models.baselines import baselines_for
from unlearnd.core.models.strategies import recipe_of
from unlearnd.data.arrays import Mask, union, unpack
from unlearnd.store.db.tables import Baseline, Model, Version


def start_of(session: Session, model_id: str, number: int | None) -> Version:
    """Returns the version that an experiment starts from: `number`, or by default the head."""
    head = lineage.head_of(session, model_id)
    if number is None:
        return head
    version = session.scalar(select(Version).filter_by(model_id=model_id, number=number))
    if version is None:
        raise InvalidInput(f"The model has the versions 1 to {head.number}. Name one of them.")
    if version.erased:
        raise Gone(f"A purge destroyed version {number}. Leave `version` out, to use the head.")
    return version


def removed_rows(
    session: Session, history: lineage.Lineage, start: Version, selected: Mask
) -> list[Mask]:
    """Returns, for each applied request, the rows that no run may read.

    An older version still holds what later requests removed. Of those rows, the ones that the
    experiment's own rule selects are its forget set; all others stay out of everything.
    """
    removed = [unpack(request.selection, len(selected)) for request in history.applied]
    if start.number == lineage.head_of(session, start.model_id).number:
        return removed
    to_forget = selected & ~union(lineage.removed_up_to(session, start), len(selected))
    return [rows & ~to_forget for rows in removed]


@dataclass(frozen=True)
class References:
    """An experiment's retrained models: each is a stored baseline, or the seed to train it with."""

    baselines: list[Baseline | int]
    held_out: list[Baseline | int]


def references_of(
    session: Session, model: Model, cumulative_training_rows: Mask, request: ExperimentOptions
) -> References:
    """Chooses the retrained models that an experiment scores against, and those it holds out.

    Registered models come first, then the reserved seeds in order, whether stored or not.
    """
    stored = baselines_for(session, model, cumulative_training_rows)
    recipe = recipe_of(model)
    models: list[Baseline | int] = [each for each in stored if each.seed is None or not recipe]
    baselines, wanted = request.baselines, request.baselines + request.retrained_count
    if recipe is not None:
        by_seed = {baseline.seed: baseline for baseline in stored}
        models += [by_seed.get(seed, seed) for seed in islice(count(FIRST_RESERVED_SEED), wanted)]
    elif not models:
        raise InvalidInput(
            "An experiment scores against retrained models, and this model has no recipe to train "
            f"them by. Set `training` with PATCH /models/{model.id}, or first add some for this "
            "rule with POST /baselines: your own, or those of its trainer."
        )
    else:
        baselines = max(1, min(baselines, len(models) - 1))  # keeps one to hold out
    return References(models[:baselines], models[baselines:wanted][: request.retrained_count])
