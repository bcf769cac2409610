"""Retires a model for its replacement, and passes its people's requests on."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.identity import populations
from unlearnd.core.ledger.changes import reconsider
from unlearnd.core.ledger.outcomes import Outcomes, People
from unlearnd.core.models.retirement import refuse_if_retired
from unlearnd.core.requests import lifecycle
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Model, SubjectRequest


def take_over(session: Session, model: Model) -> None:
    """Retires what a model that is now ready replaces, and reopens the requests that it holds."""
    lifecycle.hold(session, model.project_id)
    old = session.scalars(select(Model).filter_by(id=model.replaces)).one()
    refuse_if_retired(old)  # another replacement was ready first
    old.replaced_by = model.id
    reconsider(session, model.project_id)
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
