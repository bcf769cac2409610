"""Chooses the requests that a purge covers, and the rows that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from unlearnd.contracts.base import Policy
from unlearnd.contracts.purge import Reason
from unlearnd.core.erasure.purge.contents import Contents
from unlearnd.core.identity import digests, linked_datasets, populations
from unlearnd.core.identity.people import People
from unlearnd.core.ledger.changes import by_level
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level, Levels, all_held
from unlearnd.core.ledger.lineage import lineage_of
from unlearnd.data.arrays import Index, Mask, union
from unlearnd.store.db.tables import Dataset, Job, Model, SubjectRequest

_NOT_REMOVED = "This model has not removed its rows. Send the request again."
_INCONCLUSIVE = (
    "Its removal is inconclusive, or does not meet its policy. Send the request again or retrain, "
    "or purge with `accept_inconclusive`."
)


@dataclass(frozen=True)
class DroppedRows:
    """The rows that one dataset loses."""

    rows: linked_datasets.DatasetRows
    drop: Mask

    @property
    def dataset(self) -> Dataset:
        """The dataset that loses the rows."""
        return self.rows.dataset

    @property
    def trained_on(self) -> Mask:
        """The dropped rows that are training rows."""
        return self.drop & self.rows.train


@dataclass
class Choice:
    """The requests that a purge covers or skips, and the rows that each dataset loses."""

    requests: list[str] = field(default_factory=list)
    skipped: list[Reason] = field(default_factory=list)
    cuts: list[DroppedRows] = field(default_factory=list)
    people: People = field(default_factory=lambda: People(digests.load(None), []))
    """The people whom the requests name. Weights may hold rows of theirs that are gone already."""
    least: Level = Level.UNVERIFIED
    """Weights may stay only if the dropped rows were removed from them this surely."""
    stricter: list[tuple[People, Level]] = field(default_factory=list)
    """The same for the people of each policy."""
    concerned: digests.Digests | None = None
    """Everyone who loses a row or is named. None unless every such row is known by its subject."""
    named: digests.Digests = field(default_factory=lambda: digests.load(None))
    """The digests of a model's requests. They match the people who are forgotten altogether."""

    def may_have_been_in(self, deleted: Dataset) -> bool:
        """Tells whether a deleted dataset may have held the rows. Only the ledger can deny it."""
        rows = linked_datasets.DatasetRows(deleted)
        if self.concerned is None or not rows.subjects.any():
            return bool(self.requests)
        return bool(len(rows.positions_of(self.concerned)))

    def demand(self, rows: linked_datasets.DatasetRows) -> Levels:
        """Demands that weights lack the purged rows, as surely as the requests ask."""
        wanted = all_held(rows.total)
        for cut in (cut for cut in self.cuts if cut.dataset is rows.dataset):
            wanted[np.flatnonzero(cut.drop)] = self.least
        for people, level in self.stricter:
            own = people.rows_in(rows)
            wanted[own] = np.maximum(wanted[own], level)
        return wanted


class ToPurge(NamedTuple):
    """What a purge reads of a people's request. It may serve very many."""

    id: str
    population: str | None
    digests: bytes
    policy: Policy
    accept_inconclusive: bool


def to_purge(session: Session, which: ColumnElement[bool]) -> list[ToPurge]:
    """Reads the requests that meet a condition, oldest first."""
    query = select(*(getattr(SubjectRequest, name) for name in ToPurge._fields)).where(which)
    return list(map(ToPurge._make, session.execute(query.order_by(SubjectRequest.seq))))


def choose_people(
    datasets: Sequence[Dataset], requests: Sequence[ToPurge], contents: Contents
) -> Choice:
    """Chooses all rows of these requests' people."""
    people = digests.load(b"".join(request.digests for request in requests))
    ready = [linked_datasets.DatasetRows(dataset) for dataset in datasets if dataset.is_ready]
    cuts = _cuts(ready, [rows.of_people(people) for rows in ready], contents)
    named = People(people, {request.population for request in requests})
    stricter = [
        (People(own, named.populations), level)
        for own, level in by_level((r.policy, r.accept_inconclusive, r.digests) for r in requests)
    ]
    ids = [request.id for request in requests]
    return Choice(ids, [], cuts, named, stricter=stricter, concerned=people)


def choose(
    session: Session, model: Model, purge: Job, accept_inconclusive: bool, contents: Contents
) -> Choice:
    """Chooses the earlier requests that the model has applied, and their rows in each dataset.

    A retired model counts as having applied them all, since its weights go too.
    """
    datasets = [
        linked_datasets.DatasetRows(d)
        for d in linked_datasets.datasets_of(session, model.dataset)
        if d.is_ready
    ]
    own = next(rows for rows in datasets if rows.dataset is model.dataset)
    held, doubtful = held_and_doubtful(Ledger(session), model)
    choice = Choice(least=Level.UNVERIFIED if accept_inconclusive else Level.OUTPUTS)
    drops = [rows.unpack(None) for rows in datasets]
    named: list[bytes] = []
    names_absent_rows = False

    def is_removed(id: str, selected: Mask, is_applied: bool = True) -> bool:
        if model.replaced_by:
            return True
        if not is_applied or (selected & held).any():
            choice.skipped.append(Reason(id=id, reason=_NOT_REMOVED))
        elif (selected & doubtful).any() and not accept_inconclusive:
            choice.skipped.append(Reason(id=id, reason=_INCONCLUSIVE))
        else:
            return True
        return False

    def take(id: str, stored: list[Mask], its_digests: bytes | None) -> None:
        choice.requests.append(id)
        named.append(its_digests or b"")
        for drop, mask in zip(drops, stored, strict=True):
            drop |= mask

    served = set()
    for request, made_on in session.execute(linked_datasets.requests_of(model.dataset)).all():
        is_own = request.job.model_id == model.id
        if request.job.seq > purge.seq or not (
            is_own or own.inherited_from(request, made_on).any()
        ):
            continue
        selected = own.selected_by(request, made_on)
        served.add(request.job.request_id)
        if is_removed(request.job_id, selected, not is_own or request.state == "applied"):
            stored = [rows.selected_by(request, made_on) for rows in datasets]
            if request.purged_by is None or any(mask.any() for mask in stored):
                take(request.job_id, stored, request.digests)
                names_absent_rows |= bool((request.job.matches or {}).get("not_found"))
    for asked in session.scalars(populations.requests_binding(model.dataset)).all():
        people = digests.load(asked.digests)
        if asked.id not in served and asked.created_at <= purge.created_at:
            selected = own.of_people(people)
            if selected.any() and is_removed(asked.id, selected & own.train):
                take(asked.id, [rows.of_people(people) for rows in datasets], asked.digests)
    choice.cuts = _cuts(datasets, drops, contents)
    choice.named = digests.load(b"".join(named))
    have_subjects = (c.rows.subjects[: c.rows.count][c.drop].any(axis=1).all() for c in choice.cuts)
    if not names_absent_rows and choice.cuts and all(have_subjects):
        losing = (cut.rows.people_in(cut.drop) for cut in choice.cuts)
        choice.concerned = np.concatenate([choice.named, *losing])
    return choice


def held_and_doubtful(ledger: Ledger, model: Model) -> tuple[Mask, Mask]:
    """Returns the rows that a head holds, and those whose removal is not as sure as was asked.

    That is an inconclusive removal, or one that meets `outputs` where more was asked for.
    """
    held = ledger.below(model, Level.UNVERIFIED)
    weak = ledger.below(model, Level.OUTPUTS)
    if (only_outputs := ledger.below(model, Level.WEIGHTS) & ~weak).any():
        applied = lineage_of(ledger.session, model.id).applied
        strict = (r.selection for r in applied if r.policy != "outputs" and not r.inherited)
        weak |= only_outputs & union(strict, len(held))
    return held, weak & ~held


def _cuts(
    datasets: Sequence[linked_datasets.DatasetRows], drops: Sequence[Mask], contents: Contents
) -> list[DroppedRows]:
    return [
        DroppedRows(rows, _with_emptied_classes(rows, drop, contents.targets_of(rows.dataset)))
        for rows, drop in zip(datasets, drops, strict=True)
        if drop.any()
    ]


def _with_emptied_classes(rows: linked_datasets.DatasetRows, drop: Mask, targets: Index) -> Mask:
    """Adds the held-out rows of each class that loses all its training rows."""
    emptied = np.setdiff1d(targets[rows.train & drop], targets[rows.train & ~drop])
    return drop | np.isin(targets, emptied)
