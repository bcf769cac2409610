"""Gives the datasets and deletions of earlier schemas their digests."""

import logging
from dataclasses import replace

from pyarrow import ArrowException
from sqlalchemy import ColumnElement, exists, select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.requests import ForgetRule
from unlearnd.core.deletions.intake import Intake, without_rule
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import Digester, ids_are_positions
from unlearnd.data.arrays import pack, unpack
from unlearnd.data.dataset import ROWS_FILE, PreparedDataset, Summary
from unlearnd.data.selection import rules
from unlearnd.settings import MOST_RULE_DEPTH
from unlearnd.store import Store, catalog
from unlearnd.store.artifacts.base import Artifacts, files_in
from unlearnd.store.artifacts.errors import UNMATCHED, Damaged
from unlearnd.store.db.tables import Dataset, Job, Model, StoredFile
from unlearnd.store.queue.job_kinds import JobKind

log = logging.getLogger(__name__)


def add_digests(store: Store) -> None:
    """Backfills the datasets and requests that were stored under earlier schemas."""
    intact = Dataset.sha256.is_not(None) & Dataset.id.not_in(_adopt_datasets(store))
    unindexed = select(Dataset).where(intact, Dataset.train.is_(None))
    undigested = select(Job).where(
        Job.kind.in_((JobKind.UNLEARN, JobKind.AUDIT)),
        Job.matches.is_(None),
        Job.model_id.in_(select(Model.id).join(Model.dataset).where(intact)),
    )
    with store.database.read() as session:
        datasets = session.scalars(unindexed.filter_by(erased=None)).all()
        requests = session.scalars(undigested).all()
    for dataset in datasets:
        table = catalog.open_row_table(store.artifacts, dataset)
        values = {
            "train": pack(table.train),
            "numbering": dataset.id if ids_are_positions(table) else None,
        }
        with store.database.write() as session:
            session.execute(update(Dataset).filter_by(id=dataset.id, train=None).values(values))
    _index_subjects(store, intact)
    for request in requests:
        with store.database.read() as session:
            intake = _of_stored(session, store, request.seq)
        with store.database.write() as session:
            job = session.get_one(Job, request.seq, with_for_update={"of": Job})
            if intake and job.matches is None:
                job.matches, job.request = intake.matches, without_rule(job.request)
                if job.deletion:
                    job.deletion.digests, job.deletion.people = intake.digests, intake.people


def _adopt_datasets(store: Store) -> list[str]:
    """Gives older datasets the digests of their files, and returns the ids of damaged ones."""
    has_digests = exists().where(StoredFile.key == Job.artifact + f"/{ROWS_FILE}")
    ready = select(Dataset).filter_by(erased=None).where(Dataset.sha256.is_not(None))
    with store.database.read() as session:
        datasets = session.scalars(ready.join(Dataset.job).where(~has_digests)).all()
    damaged = []
    for dataset in datasets:
        try:
            _adopt_files(store.artifacts, dataset)
        except Damaged as error:
            log.error("dataset %s: %s", dataset.id, error)
            damaged.append(dataset.id)
    return damaged


def _index_subjects(store: Store, intact: ColumnElement[bool]) -> None:
    unindexed = select(Dataset).where(intact, Dataset.subject_digests.is_(None))
    with store.database.read() as session:
        datasets = session.scalars(unindexed.filter_by(erased=None).order_by(Dataset.seq)).all()
    for dataset in datasets:
        table = catalog.open_row_table(store.artifacts, dataset)
        with store.database.read() as session:
            marks = Digester.of(session, dataset.project_id).of_subjects(table)
            followed = session.scalar(select(Dataset.population).filter_by(id=dataset.follows))
        population = (followed or populations.default_for(table)) if marks else None
        with store.database.write() as session:
            own = update(Dataset).filter_by(id=dataset.id, subject_digests=None)
            session.execute(own.values(subject_digests=marks, population=population))


def _of_stored(session: Session, store: Store, seq: int) -> Intake | None:
    job = session.get_one(Job, seq)
    if job.matches is not None or job.selection is None:  # another process was quicker
        return None
    model = session.scalars(select(Model).filter_by(id=job.model_id)).one()
    dataset = catalog.open_row_table(store.artifacts, model.dataset)
    rule = ForgetRule.model_validate(job.request["forget"])
    named = rules.select(dataset, rule, ignore_unmatched=True, max_depth=MOST_RULE_DEPTH)
    selection = replace(named, rows=unpack(job.selection, len(dataset)))
    digester = Digester.of(session, job.project_id)
    by_position = model.dataset.numbering is not None
    return Intake.of(digester, dataset, rule, selection, by_position=by_position)


def _adopt_files(artifacts: Artifacts, dataset: Dataset) -> None:
    """Records the file digests of a dataset from before there were any, or raises `Damaged`.

    Its summary, inputs, ids, subjects, splits and targets must be those on record.
    """
    key = str(dataset.job.artifact)
    folder = artifacts.local(key)
    try:
        found = PreparedDataset(folder)
        is_intact = found.summary == Summary.model_validate(dataset.summary)
        is_intact = is_intact and found.sha256() == dataset.sha256
    except (OSError, ValueError, LookupError, EOFError, ArrowException):
        is_intact = False
    if not is_intact:
        artifacts.drop_copy(key)
        raise Damaged(key, UNMATCHED)
    artifacts.manifest.record(key, {n: artifacts.checked(key, n)[1] for n in files_in(folder)})
