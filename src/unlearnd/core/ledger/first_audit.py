"""Deals with class removals that audit version 1 passed, though they may only hide the class."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.lineage import lineage_of
from unlearnd.core.ledger.lookup import policy_met
from unlearnd.store.db.tables import Deletion, Inheritance, Job, Json, Model

_RETRAIN = (
    "Its rows are purged, so only retraining can remove it: send the model's next "
    "request with the policy `exact`, or add a model that the service trains."
)


def only_hid_classes(report: Json) -> bool:
    """Tells whether a stored report is of such a removal."""
    passed = report["verdict"] == "passed" and report["policy"] == "weights"
    of_classes = any(check["name"] == "removed_classes" for check in report["checks"])
    retrained = report["algorithm"]["name"] == "retrain"
    return "audit_version" not in report and passed and of_classes and not retrained


def warnings_for(session: Session, model: Model) -> list[str]:
    """Returns a warning for each such removal that no later job has repeated."""
    # Audit version 1 is older than batches.
    reports = select(Job.id, Job.stored_report).filter_by(model_id=model.id, batch_id=None)
    reports = reports.where(Job.verdict.is_not(None))
    first = session.execute(reports.order_by(Job.seq).limit(1)).first()
    if not model.is_ready or first is None or "audit_version" in first.stored_report:
        return []
    hiding = [id for id, report in session.execute(reports) if report and only_hid_classes(report)]
    own = select(Deletion.job_id).where(Deletion.applied_by.in_(hiding))
    inherited = select(Inheritance.request_id).where(Inheritance.job_id.in_(hiding))
    theirs = set(session.scalars(own.union(inherited)))
    ledger = Ledger(session)
    return [
        f"The request {each.job_id} removed a class under audit version 1, which did not notice "
        "that fitting the last layer again can bring it back. It meets only the policy `outputs`. "
        + (
            "Send that request again."
            if ledger.rows(model.dataset).unpack(each.selection).any()
            else _RETRAIN
        )
        for each in lineage_of(session, model.id).applied
        if each.job_id in theirs and policy_met(ledger, model, each.selection) == "outputs"
    ]
