"""Retires a model for its replacement, and passes its people's requests on."""

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict
from unlearnd.core.identity import populations
from unlearnd.core.identity.linked_datasets import Rows
from unlearnd.core.ledger import exclusions, lineage
from unlearnd.core.ledger.outcomes import Outcomes, People
from unlearnd.core.requests import lifecycle as requests
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Model, SubjectRequest


def refuse_if_retired(model: Model) -> None:
    """Raises `Conflict` for a model that has been replaced."""
    if model.replaced_by:
        raise Conflict(
            f"The model {model.id} is retired. Use {model.replaced_by}, which replaced it.",
            code="model_retired",
        )


def vouched_for(
    session: Session, model: Model, pending: list[lineage.Request]
) -> list[lineage.Request]:
    """Returns those of a new model's requests whose people its owner says that it never saw."""
    if model.attest is None:
        return []
    rows, population = Rows(model.dataset), model.dataset.population
    left_out = rows.of_people(
        exclusions.excluded(session, model.project_id, population, model.attest)
    )
    return [each for each in pending if not np.any(rows.unpack(each.selection) & ~left_out)]


def take_over(session: Session, model: Model) -> None:
    """Retires what a model that is now ready replaces, and reopens the requests that it holds."""
    requests.hold(session, model.project_id)
    old = session.scalars(select(Model).filter_by(id=model.replaces)).one()
    refuse_if_retired(old)  # another replacement was ready first
    old.replaced_by = model.id
    requests.reconsider(session, model.project_id)
    outcomes = Outcomes(session)
    done = populations.requests_binding(model.dataset).where(SubjectRequest.status == "done")
    for request in session.scalars(done).all():
        found = outcomes.in_model(model, People.of(request))
        if found and found.outcome == "pending":
            request.status, request.finished_at, request.due_announced = "open", None, False
            request.certificate = request.purge_job = None
            audit_log.record(
                session, audit_log.SERVICE, "request.reopened", request, model=model.id
            )
    attest = model.attest and model.attest.isoformat()
    audit_log.record(
        session, audit_log.SERVICE, "model.retired", old, replaced_by=model.id, attest=attest
    )


def retired_by(session: Session, model: Model) -> list[Model]:
    """Returns the retired models among a model and its predecessors."""
    chain, last = [model] if model.replaced_by else [], model
    while earlier := session.scalar(select(Model).filter_by(replaced_by=last.id)):
        chain.append(last := earlier)
    return chain
