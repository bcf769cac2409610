"""Sends a deletion again. Its rule is not stored, but the rows that it selected are."""

from unlearnd.contracts.errors import Conflict
from unlearnd.contracts.requests import DeletionRetry
from unlearnd.core.access import Transaction
from unlearnd.core.deletions import cancelling
from unlearnd.core.deletions.admission import refuse_for_an_ensemble
from unlearnd.core.deletions.enqueue import NewDeletion, submit
from unlearnd.core.deletions.intake import Intake
from unlearnd.core.deletions.payloads import UnlearnPayload, payload_of
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger.levels import Level
from unlearnd.core.models.recipes import require_training
from unlearnd.core.models.retirement import refuse_if_retired
from unlearnd.data.arrays import pack
from unlearnd.store.db.tables import OPEN, Deletion, Job, Model


def retry(transaction: Transaction, id: str, changes: DeletionRetry) -> Job:
    """Queues a new deletion, with `auto`, of the rows of one that has ended."""
    job = transaction.get(Job, id)
    deletion = _deletion_of(job)
    model = transaction.get_ready(Model, str(job.model_id))
    refuse_if_retired(model)
    options = payload_of(job).model_dump(include={"model", "policy", "max_utility_loss"})
    payload = UnlearnPayload(**options | changes.model_dump(exclude_none=True))
    if payload.policy == "exact":
        require_training(model)
    refuse_for_an_ensemble(transaction.session, model, payload.algorithm, payload.policy)
    # A deletion that stayed pending would impose its own policy on the new one.
    if deletion.state == "pending" and Level.of(payload.policy) < Level.of(deletion.policy):
        cancelling.cancel(transaction.session, job, transaction.caller.key_id)
    assert job.matches is not None
    assert job.selection is not None
    rows = DatasetRows(model.dataset)
    intake = Intake(
        matches=job.matches,
        selection=job.selection,
        training_rows=int((rows.unpack(job.selection) & rows.train).sum()),
        digests=deletion.digests or b"",
        people=deletion.people or pack(rows.unpack(None)),
    )
    return submit(transaction, NewDeletion(payload, intake, job.reference, payload.batch_key()))


def _deletion_of(job: Job) -> Deletion:
    """Returns a job's deletion, or raises `Conflict` if it cannot be sent again."""
    if job.deletion is None:
        why = "Only a deletion can be sent again, and this job is none."
    elif job.status in OPEN:
        why = "The deletion has not ended yet."
    elif job.request_id:
        why = f"The deletion is a part of {job.request_id}. Retry that request."
    elif job.deletion.state == "withdrawn":
        why = "The deletion was withdrawn. Send a new one."
    elif job.deletion.purged_by:
        why = "The deletion's rows are purged. To retrain without them, send a new one."
    else:
        return job.deletion
    raise Conflict(why, code="not_retryable")
