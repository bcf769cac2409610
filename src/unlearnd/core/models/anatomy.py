"""Reads what a model's preparation found out about its network."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.anatomy import Anatomy
from unlearnd.engine.models.record_size import RecordSize
from unlearnd.store.db.tables import Model


def anatomy_of(session: Session, model: Model) -> Anatomy | None:
    """Returns a model's anatomy, if it has one."""
    stored = session.scalar(select(Model.anatomy).filter_by(id=model.id))
    return Anatomy.model_validate(stored) if stored else None


def record_size(session: Session, model: Model) -> RecordSize | None:
    """Returns the size of a record of all training rows, if the model's strategy keeps one."""
    strategy = (model.training or {}).get("strategy") or {}
    if strategy.get("name") != "recorded" or not (anatomy := anatomy_of(session, model)):
        return None
    assert model.dataset.summary is not None
    rows = model.dataset.summary["rows"]["train"]
    return RecordSize.of(anatomy, Recipe.model_validate(model.training), rows)
