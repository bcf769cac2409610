"""Tells what became of the rows of deletion requests."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.base import Policy
from unlearnd.contracts.proof import FoundRequest, Removal
from unlearnd.core.identity import linked_datasets
from unlearnd.core.identity.people import People
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level
from unlearnd.data.arrays import unpack
from unlearnd.store.db.tables import Dataset, Deletion, Inheritance, Job, Model


def by_reference(session: Session, project_id: str, reference: str) -> list[FoundRequest]:
    """Returns the deletion requests with this `reference`, newest first."""
    query = select(Job).filter_by(project_id=project_id, reference=reference)
    return list(described(session, session.scalars(query.where(Job.deletion.has())).all()))


def described(session: Session, requests: Sequence[Job]) -> Iterator[FoundRequest]:
    """Yields what became of the rows of these deletion requests, newest first."""
    ledger = Ledger(session)

    def job(id: str | None) -> Job | None:
        return session.scalar(select(Job).filter_by(id=id)) if id else None

    def others(deletion: Deletion, own: Model) -> Iterator[Removal]:
        query = select(Inheritance).filter_by(request_id=deletion.job_id)
        met = {each.model_id: each for each in session.scalars(query)}
        for model in linked_datasets.models_of(session, own.dataset):
            if inherited := met.get(model.id):
                policy = policy_met(ledger, model, inherited.selection)
                yield Removal(model=model.id, **_removal(job(inherited.job_id)), policy_met=policy)
            elif model is not own and model.is_ready and deletion.state != "withdrawn":
                bound = ledger.rows(model.dataset).inherited_from(deletion, own.dataset_id)
                if (bound & ledger.below(model, Level.UNVERIFIED)).any():
                    yield Removal(model=model.id, **_removal(None))

    def holds(dataset: Dataset, deletion: Deletion, made_on: str) -> bool:
        return dataset.is_ready and bool(ledger.rows(dataset).selected_by(deletion, made_on).any())

    for request in sorted(requests, key=lambda request: -request.seq):
        model = session.scalars(select(Model).filter_by(id=request.model_id)).one()
        deletion = request.deletion
        assert deletion is not None
        purge = job(deletion.purged_by)
        datasets = linked_datasets.datasets_of(session, model.dataset)
        yield FoundRequest(
            job=request.id,
            model=model.id,
            reference=request.reference,
            requested_at=request.created_at,
            status=request.status,
            verdict=request.verdict,
            deletion=deletion.state,
            **_removal(
                job(
                    deletion.applied_by and (request.id if request.version else deletion.applied_by)
                )
            ),
            policy_met=policy_met(ledger, model, request.selection),
            other_models=list(others(deletion, model)),
            purged_by=deletion.purged_by,
            purged_at=purge.finished_at if purge else None,
            held_in=[d.id for d in datasets if holds(d, deletion, model.dataset_id)],
        )


def policy_met(ledger: Ledger, model: Model, selection: bytes | None) -> Policy | None:
    """Returns the strictest policy that a model's head meets for a deletion's training rows."""
    if not model.is_ready or selection is None:
        return None
    rows = ledger.rows(model.dataset)
    head = ledger.head(model)
    own = unpack(selection, rows.total) & rows.all_train
    levels = ledger.levels(head)[own]
    if not len(levels) or (levels == Level.ATTESTED).any():
        return None
    people = People(rows.people_in(own), [model.dataset.population])
    return min(Level(levels.min()), ledger.holding(head, people).inherited).policy


def _removal(by: Job | None) -> dict[str, Any]:
    return {
        "removed_by": by and by.id,
        "removed_at": by and by.finished_at,
        "removal_verdict": by and by.verdict,
        "version": by and by.version,
    }
