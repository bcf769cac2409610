"""Queues deletions and audits, whether a caller sent them or a person's request needs them."""

from dataclasses import dataclass
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.methods import asks_for_the_recipe, for_task
from unlearnd.contracts.requests import AuditRequest, UnlearnRequest
from unlearnd.core.access import ProjectAccess, Transaction
from unlearnd.core.deletions.admission import admit_audit, admit_deletion
from unlearnd.core.deletions.intake import Intake
from unlearnd.core.deletions.payloads import AuditPayload, Payload, UnlearnPayload
from unlearnd.core.identity.digests import Digester
from unlearnd.core.models.registration import checked_attest
from unlearnd.core.models.strategies import recipe_of
from unlearnd.store.db.tables import Deletion, Job, Model
from unlearnd.store.queue import jobs


@dataclass(frozen=True)
class NewDeletion:
    """A deletion or an audit that is ready to be queued."""

    payload: Payload
    intake: Intake
    reference: str | None
    batch_key: str | None
    """Equal for deletions that may share a run. None for one that runs alone."""

    @classmethod
    def admitted(cls, access: ProjectAccess, request: UnlearnRequest | AuditRequest) -> Self:
        """Validates a caller's request, and reduces its rule to rows and digests."""
        payload: Payload
        batch_key = None
        if isinstance(request, AuditRequest):
            admitted = admit_audit(access, request)
            attest = {"attest": checked_attest(request.attest), "attested_by": access.caller.key_id}
            payload = AuditPayload.of(request).model_copy(update=attest)
        else:
            admitted = admit_deletion(access, request)
            task, recipe = admitted.dataset.summary.task, recipe_of(admitted.model)
            algorithm = for_task(request.algorithm, task, recipe)
            payload = UnlearnPayload.of(request).model_copy(update={"algorithm": algorithm})
            batch_key = payload.batch_key() if request.may_share_a_run else None
        intake = Intake.of(
            admitted.digester,
            admitted.dataset,
            request.forget,
            admitted.selection,
            by_position=admitted.model.dataset.numbering is not None,
            purged_rows=admitted.purged_rows,
        )
        return cls(payload, intake, request.reference, batch_key)


def enqueue(
    session: Session, project_id: str, new: NewDeletion, request_id: str | None = None
) -> Job:
    """Queues a job behind its model's others. Unless it is a trial, its rows bind from now on.

    `request_id` names the people's request that it serves.
    """
    payload = new.payload
    deletion = Deletion(
        policy=payload.policy,
        digests=new.intake.digests,
        people=new.intake.people,
        training_rows=new.intake.training_rows,
    )
    jobs.lock_queue(session, payload.model)
    trainer = None
    if isinstance(payload, UnlearnPayload) and asks_for_the_recipe(
        payload.algorithm, payload.policy, adopted=False
    ):
        training = session.scalar(select(Model.training).filter_by(id=payload.model))
        trainer = (training or {}).get("trainer")
    return jobs.enqueue(
        session,
        project_id,
        payload.kind,
        model_id=payload.model,
        request_id=request_id,
        request=payload.model_dump(mode="json"),
        selection=new.intake.selection,
        matches=new.intake.matches,
        reference=new.reference,
        batch_key=new.batch_key,
        trainer=trainer,
        deletion=deletion if payload.promote else None,
    )


def submit(transaction: Transaction, new: NewDeletion) -> Job:
    """Queues a caller's deletion or audit, and records it in the audit log."""
    model = transaction.get_ready(Model, new.payload.model)  # raises if a purge has moved the rows
    job = enqueue(transaction.session, model.project_id, new)
    transaction.note_queued(job.lane)
    digester = Digester.of(transaction.session, model.project_id)
    transaction.record(
        f"{job.kind}.requested",
        job,
        model=model.id,
        trial=not new.payload.promote,
        forget_digest=new.intake.matches["digest"],
        reference_digest=new.reference and digester.text("reference", new.reference),
    )
    return job
