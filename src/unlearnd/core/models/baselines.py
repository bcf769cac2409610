"""Computes the keys under which baselines and reference pools are stored, and finds them again."""

import hashlib
import json
from collections import defaultdict

import numpy as np
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from unlearnd.contracts.digested import recipe_fields
from unlearnd.core.models import figures
from unlearnd.data.arrays import Mask
from unlearnd.engine.results import BaselineMade
from unlearnd.store.db.tables import Baseline, Model, new_id

_POOL_PREFIX = "pool:"


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def model_key(model: Model) -> str:
    """Hashes a model's dataset, architecture and preprocessing."""
    return _key(model.dataset.sha256, model.architecture, model.input)


def recipe_key(model: Model) -> str:
    """Hashes a model's training recipe, without its measured time. Baselines train plainly."""
    return _key(recipe_fields(model.training or {}, with_strategy=False))


def forget_key(cumulative_training_rows: Mask) -> str:
    """Hashes the set of training rows that a baseline is trained without."""
    return hashlib.sha256(np.packbits(cumulative_training_rows).tobytes()).hexdigest()


def baselines_of(model: Model) -> Select[Baseline]:
    """Selects the baselines trained by the model's current recipe, and registered ones."""
    return (
        select(Baseline)
        .filter_by(project_id=model.project_id, model_key=model_key(model))
        .where(Baseline.recipe_key.is_(None) | (Baseline.recipe_key == recipe_key(model)))
    )


def baselines_for(session: Session, model: Model, cumulative_training_rows: Mask) -> list[Baseline]:
    """Returns the model's baselines that leave out exactly these training rows."""
    query = baselines_of(model).filter_by(forget_key=forget_key(cumulative_training_rows))
    return list(session.scalars(query.order_by(Baseline.origin)))


def pool_key(folds: int) -> str:
    """Returns the key that a reference pool's models have in place of a forget key."""
    return f"{_POOL_PREFIX}{folds}"


def is_pool_model(baseline: Baseline) -> bool:
    """Tells whether the baseline is one fold of a reference pool."""
    return baseline.forget_key.startswith(_POOL_PREFIX)


def pool_of(session: Session, model: Model) -> list[Baseline]:
    """Returns the complete pool with the most folds, whose models are nearest to the full one."""
    pools = defaultdict(list)
    for fold in session.scalars(
        baselines_of(model).where(Baseline.forget_key.startswith(_POOL_PREFIX))
    ):
        pools[fold.forget_key].append(fold)
    return max((p for key, p in pools.items() if key == pool_key(len(p))), key=len, default=[])


def keep(
    session: Session,
    model: Model,
    made: BaselineMade,
    artifact: str,
    forget_key: str,
    cumulative_rows: int,
    seed: int | None,
) -> None:
    """Inserts a baseline unless it is stored already. A registered one has no seed."""
    recipe = None if seed is None else recipe_key(model)
    identity = {
        "project_id": model.project_id,
        "model_key": model_key(model),
        "forget_key": forget_key,
        "origin": made.sha256 if seed is None else f"{recipe}:{seed}",
    }
    if session.scalar(select(Baseline).filter_by(**identity)) is None:
        session.add(
            Baseline(
                **identity,
                id=new_id("baseline"),
                recipe_key=recipe,
                seed=seed,
                cumulative_rows=cumulative_rows,
                artifact=artifact,
                sha256=made.sha256,
                accuracy=figures.stored(made.metric, made.accuracy),
                seconds=made.seconds,
            )
        )
