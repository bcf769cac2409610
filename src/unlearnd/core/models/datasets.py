"""Adds and updates datasets, and ties a new one to the requests that bind it."""

from dataclasses import dataclass, replace
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.datasets import DatasetRequest
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.people import DatasetUpdate
from unlearnd.core.access import Transaction
from unlearnd.core.identity import linked_datasets, near_matches, owners, populations, respelling
from unlearnd.core.identity.digests import (
    Digester,
    Digests,
    RowDigests,
    distinct_in,
    ids_are_positions,
)
from unlearnd.core.ledger import exclusions
from unlearnd.core.ledger.changes import reconsider, reopen_for_rows, reopen_unmatched
from unlearnd.data.arrays import pack
from unlearnd.data.dataset import PreparedDataset, Summary
from unlearnd.store import Store, catalog
from unlearnd.store.artifacts.base import Artifacts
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
        populations.move(session, dataset, request.population, request.with_requests)
        dataset.warnings = populations.left_behind(session, dataset) + exclusions.dataset_warnings(
            session, dataset
        )
        joined = populations.datasets_in(session, dataset.project_id, dataset.population)
        reopen_for_rows(session, dataset.project_id, joined if request.with_requests else [dataset])
    reconsider(session, dataset.project_id)
    transaction.record("dataset.updated", dataset, fields=sorted(request.model_fields_set))
    transaction.wake_workers()
    return dataset


@dataclass(frozen=True)
class PeopleIndex:
    """The digests of a dataset's people."""

    subjects: bytes
    near_digests: bytes
    respellings: Digests
    linked_population: str | None = None
    """Set if its subjects come from linked datasets: their population."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        session: Session,
        artifacts: Artifacts,
        dataset: Dataset,
        table: PreparedDataset,
        by_position: bool,
    ) -> Self:
        """Reads a dataset's subjects or, if it names none and follows another, derives them."""
        digester = Digester.of(session, dataset.project_id)
        written = distinct_in(table.columns(table.summary.subject_columns))
        near = near_matches.pairs_of(digester, distinct_in(table.people))
        index = cls(digester.of_subjects(table), near, respelling.pairs_of(digester, written))
        if index.subjects or not dataset.follows:
            return index
        linked = [
            d
            for d in linked_datasets.datasets_of(session, dataset)
            if d.subject_digests is not None and d.population
        ]
        linked.sort(key=lambda other: (other.id != dataset.follows, -other.seq))
        sources = [
            owners.Source.of(
                digester, d, catalog.open_row_table(artifacts, d) if d.is_ready else None
            )
            for d in linked
            if d.population == linked[0].population
        ]
        if not sources:
            return index
        subjects = owners.derive(digester, table, by_position, sources)
        named = subjects.any(axis=1)
        warning = (
            "It names no subjects, so each row belongs to whom it does in a linked dataset. "
            f"{(~named).sum()} of its {len(table)} rows belong to nobody there, and no person's "
            "request reaches them."
        )
        return replace(
            index,
            subjects=subjects.tobytes() if named.any() else b"",
            linked_population=linked[0].population,
            warnings=() if named.all() else (warning,),
        )

    def store_in(self, session: Session, dataset: Dataset) -> bool:
        """Stores the index, and tells whether it has explained a digest of an earlier release."""
        assert dataset.summary is not None
        warnings = [*dataset.summary["warnings"], *self.warnings]
        dataset.summary = dataset.summary | {"warnings": warnings}
        dataset.subject_digests = self.subjects
        dataset.near_digests = self.near_digests
        return respelling.respell(session, dataset.project_id, self.respellings)


@dataclass(frozen=True)
class RowIndex:
    """The digests and masks that let the database alone tell who is in a prepared dataset."""

    train: bytes
    numbering: str | None
    row_digests: bytes | None
    people: PeopleIndex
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
            people = PeopleIndex.of(session, store.artifacts, own, prepared, numbering is not None)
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
        searched = next(iter(request.named("subject")), None) if request.subject_pattern else None
        inherited = people.linked_population or (followed and followed.population)
        default = inherited or populations.default_for(prepared, searched)
        return cls(pack(prepared.train), numbering, digests, people, computed, default)


def publish(session: Session, job: Job, summary: Summary, sha256: str, index: RowIndex) -> None:
    """Stores what a job found in its dataset, and puts the dataset into its population."""
    dataset = session.scalars(select(Dataset).filter_by(job_id=job.id)).one()
    dataset.summary = summary.model_dump()
    dataset.sha256 = sha256
    dataset.train = index.train
    dataset.numbering = index.numbering
    dataset.row_digests = index.row_digests
    has_respelt = index.people.store_in(session, dataset)
    if index.followed_row_digests:
        followed = session.scalars(select(Dataset).filter_by(id=dataset.follows)).one()
        followed.row_digests = index.followed_row_digests
    named = dataset.population
    dataset.population = None
    if index.people.subjects:
        catalog.lock_requests(session, dataset.project_id)
        populations.assign(session, dataset, named or index.default_population)
        reopen_unmatched(session, dataset)
        dataset.warnings = exclusions.dataset_warnings(session, dataset)
    if has_respelt:
        reopen_for_rows(session, dataset.project_id, [])


def columns_with_role(transaction: Transaction, role: str, model_id: str | None) -> list[str]:
    """Lists the columns with a role in a model's dataset or, without a model, in any dataset."""
    query = select(Dataset.summary).filter_by(project_id=transaction.caller.project_id, erased=None)
    if model_id:
        query = query.filter_by(id=transaction.get(Model, model_id).dataset_id)
    summaries = filter(None, transaction.session.scalars(query))
    return [c["name"] for s in summaries for c in s.get("columns", []) if c["role"] == role]
