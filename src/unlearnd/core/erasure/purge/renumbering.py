"""Rewrites every stored set of rows, since the rows after a purged one change position."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session, undefer

from unlearnd.core.erasure.purge.rows import DroppedRows
from unlearnd.core.ledger import levels
from unlearnd.core.models import states
from unlearnd.data.arrays import pack, unpack
from unlearnd.store.db.tables import OPEN, Deletion, Exposure, Inheritance, Job, Model, Version

_JOBS = update(Job).where(Job.seq == bindparam("key")).values(selection=bindparam("new"))
_DELETIONS = update(Deletion).where(Deletion.job_id == bindparam("key"))
_DELETIONS = _DELETIONS.values(people=bindparam("new"))


class Renumbering:
    """The move of one dataset's rows. It remembers its results, so it can work ahead."""

    def __init__(self, cut: DroppedRows) -> None:
        self._drop = cut.drop
        self._trained_on = cut.trained_on
        self._order = cut.rows.order_after(cut.drop)
        self._remaining = cache(self._without_purged)
        self._reordered = cache(self._with_purged_last)

    def prepare(self, session: Session, models: Sequence[Model]) -> None:
        """Does most of the work of `apply`, while no lock is held."""
        self._of_jobs(session, [model.id for model in models])

    def apply(self, session: Session, models: Sequence[Model]) -> None:
        """Renumbers all that is stored of these models, which are on the dataset."""
        ids = [model.id for model in models]
        for job in session.scalars(select(Job).where(Job.model_id.in_(ids), Job.status.in_(OPEN))):
            if job.selection and job.matches:
                taken = int((unpack(job.selection, len(self._drop)) & self._trained_on).sum())
                job.matches = job.matches | {"purged_rows": job.matches["purged_rows"] + taken}
        for statement, changes in zip(
            (_JOBS, _DELETIONS), self._of_jobs(session, ids), strict=True
        ):
            if changes:
                session.connection().execute(statement, changes)
        for each in session.scalars(select(Inheritance).where(Inheritance.model_id.in_(ids))):
            each.selection = self._reordered(each.selection)
        new_position = np.argsort(self._order)
        for exposure in session.scalars(select(Exposure).where(Exposure.model_id.in_(ids))):
            rows, changed = levels.decode(exposure.changes)
            exposure.changes = levels.encode(new_position[rows], changed)
        references = select(Version).where(Version.model_id.in_(ids), Version.hits.is_not(None))
        for version in session.scalars(references.options(undefer(Version.hits))):
            version.hits = version.hits and self._remaining(version.hits)
        for state in (state for model in models for state in states.of(session, model.id)):
            state.rows = self._remaining(state.rows)

    def _of_jobs(self, session: Session, ids: list[str]) -> list[list[dict[str, object]]]:
        """Returns the parameters that change jobs and deletions. There may be very many."""
        stored = select(Job.seq, Job.id, Job.selection, Deletion.people).outerjoin(Job.deletion)
        jobs: list[dict[str, object]] = []
        deletions: list[dict[str, object]] = []
        for seq, id, selection, people in session.execute(stored.where(Job.model_id.in_(ids))):
            if selection and (new := self._reordered(selection)) != selection:
                jobs.append({"key": seq, "new": new})
            if people and (new := self._remaining(people)) != people:
                deletions.append({"key": id, "new": new})
        return [jobs, deletions]

    def _without_purged(self, packed: bytes) -> bytes:
        return pack(unpack(packed, len(self._drop))[~self._drop])

    def _with_purged_last(self, packed: bytes) -> bytes:
        """The ledger still asks about purged rows, so they stay behind the others."""
        return pack(unpack(packed, len(self._order))[self._order])
