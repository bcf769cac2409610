"""Retires a model for its replacement."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict
from unlearnd.store.catalog import lock_requests
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Model


def refuse_if_retired(model: Model) -> None:
    """Raises `Conflict` for a model that has been replaced."""
    if model.replaced_by:
        raise Conflict(
            f"The model {model.id} is retired. Use {model.replaced_by}, which replaced it.",
            code="model_retired",
        )


def retired_by(session: Session, model: Model) -> list[Model]:
    """Returns the retired models among a model and its predecessors."""
    chain, last = [model] if model.replaced_by else [], model
    while earlier := session.scalar(select(Model).filter_by(replaced_by=last.id)):
        chain.append(last := earlier)
    return chain


def take_over(session: Session, model: Model) -> None:
    """Retires what a model that is now ready replaces."""
    lock_requests(session, model.project_id)
    old = session.scalars(select(Model).filter_by(id=model.replaces)).one()
    refuse_if_retired(old)  # another replacement was ready first
    old.replaced_by = model.id
    attest = model.attest and model.attest.isoformat()
    audit_log.record(
        session, audit_log.SERVICE, "model.retired", old, replaced_by=model.id, attest=attest
    )
