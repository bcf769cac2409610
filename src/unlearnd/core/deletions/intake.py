"""Reduces a forget rule to rows, counts and keyed digests. The rule's own text is never stored."""

import hmac
import json
import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sqlalchemy import ColumnElement, exists, select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.requests import ForgetRule
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import Digester, ids_are_positions, people_in
from unlearnd.data.arrays import Mask, pack, unpack
from unlearnd.data.dataset import ROWS_FILE, PreparedDataset
from unlearnd.data.selection import rules
from unlearnd.settings import MOST_RULE_DEPTH
from unlearnd.store import Store, catalog
from unlearnd.store.artifacts.errors import Damaged
from unlearnd.store.db.tables import Dataset, Job, Json, Model, StoredFile
from unlearnd.store.queue.job_kinds import JobKind

log = logging.getLogger(__name__)

_WITHHELD = {"ids": ["withheld"]}


def without_rule(request: Json) -> Json:
    """Replaces a request's rule with a placeholder. It stays valid, so a worker can parse it."""
    return request | {"forget": _WITHHELD} if request.get("forget") else request


@dataclass(frozen=True)
class Intake:
    """What is stored of a deletion request in place of its rule."""

    matches: Json
    """The fields of the report's `forget` that need the rule."""
    digests: bytes
    people: bytes

    @classmethod
    def of(
        cls,
        digester: Digester,
        dataset: PreparedDataset,
        rule: ForgetRule,
        selection: rules.Selection,
        *,
        by_position: bool,
        purged_rows: int = 0,
    ) -> Self:
        """Computes the counts, digests and binding rows of a resolved rule."""
        rows = selection.rows
        matches = {
            "held_out_only": selection.held_out_only,
            "not_found": len(selection.unmatched),
            "purged_rows": purged_rows,
            "digest": _digest(digester, dataset, rows),
        }
        people = pack(people_in(dataset, rule, rows))
        digests = digester.of_request(dataset, rule, rows, by_position=by_position)
        return cls(matches, digests, people)


def _digest(digester: Digester, dataset: PreparedDataset, rows: Mask) -> str:
    ids = sorted(dataset.column("id").take(np.flatnonzero(rows)).to_pylist())
    return hmac.new(digester.secret, json.dumps(ids).encode(), "sha256").hexdigest()


def catch_up(store: Store) -> None:
    """Backfills the datasets and requests that were stored under earlier schemas.

    The migration cannot do it, since it has no access to the artifacts.
    """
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
                    job.deletion.marks, job.deletion.people = intake.digests, intake.people


def _adopt_datasets(store: Store) -> list[str]:
    """Gives older datasets the digests of their files, and returns the ids of damaged ones."""
    has_digests = exists().where(StoredFile.key == Job.artifact + f"/{ROWS_FILE}")
    ready = select(Dataset).filter_by(erased=None).where(Dataset.sha256.is_not(None))
    with store.database.read() as session:
        datasets = session.scalars(ready.join(Dataset.job).where(~has_digests)).all()
    damaged = []
    for dataset in datasets:
        try:
            catalog.adopt_files(store.artifacts, dataset)
        except Damaged as error:
            log.error("dataset %s: %s", dataset.id, error)
            damaged.append(dataset.id)
    return damaged


def _index_subjects(store: Store, intact: ColumnElement[bool]) -> None:
    unindexed = select(Dataset).where(intact, Dataset.subject_marks.is_(None))
    with store.database.read() as session:
        datasets = session.scalars(unindexed.filter_by(erased=None).order_by(Dataset.seq)).all()
    for dataset in datasets:
        table = catalog.open_row_table(store.artifacts, dataset)
        with store.database.read() as session:
            marks = Digester.of(session, dataset.project_id).of_subjects(table)
            followed = session.scalar(select(Dataset.population).filter_by(id=dataset.follows))
        population = (followed or populations.default_for(table)) if marks else None
        with store.database.write() as session:
            own = update(Dataset).filter_by(id=dataset.id, subject_marks=None)
            session.execute(own.values(subject_marks=marks, population=population))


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
