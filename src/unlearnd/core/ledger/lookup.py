"""Tells what became of the rows of deletion requests."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.base import Policy
from unlearnd.contracts.proof import FoundRequest, Removal
from unlearnd.core.identity import linked_datasets
from unlearnd.core.ledger.assurance import Assurance
from unlearnd.core.ledger.lineage import lineage_of
from unlearnd.data.arrays import Mask
from unlearnd.store.db.tables import Dataset, Deletion, Inheritance, Job, Model


def by_reference(session: Session, project_id: str, reference: str) -> list[FoundRequest]:
    """Returns the deletion requests with this `reference`, newest first."""
    query = select(Job).filter_by(project_id=project_id, reference=reference)
    return list(described(session, session.scalars(query.where(Job.deletion.has())).all()))


def described(session: Session, requests: Sequence[Job]) -> Iterator[FoundRequest]:
    """Yields what became of the rows of these deletion requests, newest first."""
    rows_of = cache(linked_datasets.DatasetRows)

    def job(id: str | None) -> Job | None:
        return session.scalar(select(Job).filter_by(id=id)) if id else None

    @cache
    def forgotten(model: Model) -> Mask:
        return lineage_of(session, model.id).forgotten(rows_of(model.dataset).count)

    @cache
    def assurance(model: Model) -> Assurance | None:
        return Assurance(session, model) if model.is_ready else None

    def policy_met(model: Model, deletion: Deletion) -> Policy | None:
        known = assurance(model)
        return known.policy_met(deletion.job_id) if known else None

    def others(deletion: Deletion, own: Model) -> Iterator[Removal]:
        query = select(Inheritance.model_id, Inheritance.job_id)
        removers = dict(session.execute(query.filter_by(request_id=deletion.job_id)).all())
        for model in linked_datasets.models_of(session, own.dataset):
            if model.id in removers:
                removal = _removal(job(removers[model.id]))
                yield Removal(model=model.id, **removal, policy_met=policy_met(model, deletion))
            elif model is not own and model.is_ready and deletion.state != "withdrawn":
                rows = rows_of(model.dataset)
                bound = rows.inherited_from(deletion, own.dataset_id) & rows.train
                if (bound & ~forgotten(model)).any():
                    yield Removal(model=model.id, **_removal(None))

    def holds(dataset: Dataset, deletion: Deletion, made_on: str) -> bool:
        return dataset.is_ready and bool(rows_of(dataset).selected_by(deletion, made_on).any())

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
            **_removal(request if request.version else job(deletion.applied_by)),
            policy_met=policy_met(model, deletion),
            other_models=list(others(deletion, model)),
            purged_by=deletion.purged_by,
            purged_at=purge.finished_at if purge else None,
            held_in=[d.id for d in datasets if holds(d, deletion, model.dataset_id)],
        )


def _removal(by: Job | None) -> dict[str, Any]:
    return {
        "removed_by": by and by.id,
        "removed_at": by and by.finished_at,
        "removal_verdict": by and by.verdict,
        "version": by and by.version,
    }
