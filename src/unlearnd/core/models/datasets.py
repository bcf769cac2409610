"""Adds and updates datasets, and ties a new one to the requests that bind it."""

from dataclasses import dataclass
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.datasets import DatasetRequest
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.people import DatasetUpdate
from unlearnd.core.access import Transaction
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import Digester, RowDigests, ids_are_positions, load
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions
from unlearnd.core.ledger.changes import open_again, reconsider, reopen
from unlearnd.data.arrays import pack
from unlearnd.data.dataset import PreparedDataset, Summary
from unlearnd.store import Store, catalog
from unlearnd.store.db.tables import Dataset, File, Job, Model, new_id
from unlearnd.store.queue.job_kinds import JobKind


def add(transaction: Transaction, request: DatasetRequest) -> Dataset:
    """Stores a dataset, and queues the job that prepares it."""
    followed = transaction.get_ready(Dataset, request.follows) if request.follows else None
    dataset = Dataset(
        id=new_id("dataset"),
        name=request.name,
        file_id=transaction.get(File, request.file).id,
        test_file_id=request.test_file and transaction.get(File, request.test_file).id,
        holdout=request.holdout is not None,
        follows=request.follows,
        population=request.population,
        root=followed.link_root if followed else None,
        job=transaction.enqueue(JobKind.DATASET, request=request.model_dump(mode="json")),
    )
    transaction.add(dataset, "dataset.added", follows=request.follows)
    return dataset


def update(transaction: Transaction, id: str, request: DatasetUpdate) -> Dataset:
    """Changes a dataset's name or population. The transaction must be exclusive."""
    session = transaction.session
    dataset = (transaction.get_ready if request.population else transaction.get)(Dataset, id)
    dataset.name = request.name or dataset.name
    if request.population:
        if dataset.population is None:
            raise InvalidInput(
                "This dataset names no subjects, so it has no population. Add it again with "
                "`subject`.",
                code="no_subjects",
            )
        populations.assign(session, dataset, request.population)
        dataset.warnings = exclusions.dataset_warnings(session, dataset)
        _reopen_for(session, dataset)
    reconsider(session, dataset.project_id)
    transaction.record("dataset.updated", dataset, fields=sorted(request.model_fields_set))
    transaction.wake_workers()
    return dataset


def _reopen_for(session: Session, dataset: Dataset) -> None:
    """Opens the requests that are done, but not in a dataset that has joined their population."""
    every = select(Model).filter_by(project_id=dataset.project_id)
    reopen(session, dataset.project_id, session.scalars(every).all())
    rows = DatasetRows(dataset)
    purged = populations.requests_binding(dataset).filter_by(status="done", purge=True)
    for request in session.scalars(purged).all():
        if (rows.positions_of(load(request.digests)) < rows.count).any():
            open_again(session, request, dataset=dataset.id)


@dataclass(frozen=True)
class RowIndex:
    """The digests and masks that let the database alone tell who is in a prepared dataset."""

    train: bytes
    numbering: str | None
    row_digests: bytes | None
    subject_digests: bytes
    followed_row_digests: bytes | None
    """Those of the dataset that it follows, if that had none yet."""
    default_population: str

    @classmethod
    def of(cls, store: Store, job: Job, request: DatasetRequest, prepared: PreparedDataset) -> Self:
        """Computes the index of the dataset that a job has prepared."""
        with store.database.read() as session:
            own = session.scalars(select(Dataset).filter_by(job_id=job.id)).one()
            digester = Digester.of(session, job.project_id)
            # No purge can rewrite the followed dataset meanwhile: this open job blocks purges.
            followed = session.scalar(select(Dataset).filter_by(id=own.follows))
            earlier = followed.row_digests if followed else None
        numbering = own.id if ids_are_positions(prepared) else None
        digests = computed = None
        if followed:
            if earlier is None:
                earlier = computed = digester.of_rows(
                    catalog.open_row_table(store.artifacts, followed)
                )
            digests = digester.of_rows(prepared)
            kept = RowDigests(digests).keeps_ids_of(RowDigests(earlier))
            # If the datasets share no row, a position is assumed to mean the same row in both.
            if kept or (kept is None and numbering and followed.numbering):
                numbering = followed.numbering
        searched = request.subject if request.subject_pattern else None
        default = (followed and followed.population) or populations.default_for(prepared, searched)
        subjects = digester.of_subjects(prepared)
        return cls(pack(prepared.train), numbering, digests, subjects, computed, default)


def publish(session: Session, job: Job, summary: Summary, sha256: str, index: RowIndex) -> None:
    """Stores what a job found in its dataset, and puts the dataset into its population."""
    dataset = session.scalars(select(Dataset).filter_by(job_id=job.id)).one()
    dataset.summary = summary.model_dump()
    dataset.sha256 = sha256
    dataset.train = index.train
    dataset.numbering = index.numbering
    dataset.row_digests = index.row_digests
    dataset.subject_digests = index.subject_digests
    if index.followed_row_digests:
        followed = session.scalars(select(Dataset).filter_by(id=dataset.follows)).one()
        followed.row_digests = index.followed_row_digests
    named = dataset.population
    dataset.population = None
    if index.subject_digests:
        populations.assign(session, dataset, named or index.default_population)
        dataset.warnings = exclusions.dataset_warnings(session, dataset)


def columns_with_role(transaction: Transaction, role: str, model_id: str | None) -> list[str]:
    """Lists the columns with a role in a model's dataset or, without a model, in any dataset."""
    query = select(Dataset.summary).filter_by(project_id=transaction.caller.project_id, erased=None)
    if model_id:
        query = query.filter_by(id=transaction.get(Model, model_id).dataset_id)
    summaries = filter(None, transaction.session.scalars(query))
    return [c["name"] for s in summaries for c in s.get("columns", []) if c["role"] == role]
