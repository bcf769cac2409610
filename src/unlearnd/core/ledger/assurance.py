"""Works out, from a model's reports, which policy the removal of each row and request meets."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.base import POLICIES_BY_STRICTNESS, Policy
from unlearnd.contracts.report import Report
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.data.arrays import Mask
from unlearnd.store.db.tables import Deletion, Inheritance, Job, Json, Model

Levels = NDArray[np.int8]


class Level(IntEnum):
    """How sure a removal is."""

    NOT_REMOVED = -1
    UNVERIFIED = 0
    OUTPUTS = 1
    WEIGHTS = 2
    EXACT = 3

    @classmethod
    def of(cls, policy: Policy) -> "Level":
        """Returns the least level that meets a policy."""
        return cls[policy.upper()]

    @property
    def policy(self) -> Policy | None:
        """The strictest policy that this level meets."""
        return POLICIES_BY_STRICTNESS[self - 1] if self >= Level.OUTPUTS else None


@dataclass(frozen=True)
class RemovalStep:
    """The job whose removal of some rows counts, and how sure it is."""

    job_id: str
    level: Level
    order: int
    """The job's place in the model's history."""
    attested: bool
    """Whether the job only loaded a checkpoint, which its owner says never saw the rows."""


@dataclass(frozen=True)
class _Step:
    """What one job did for the requests that it applied."""

    job_id: str
    wanted: Level
    reached: Level | None
    """`None` if it changed no weights."""
    from_scratch: bool = False
    may_remove_again: bool = False
    removed_again: tuple[str, ...] = ()
    only_hid_classes: bool = False

    @classmethod
    def of(cls, job_id: str, stored: Json | None) -> "_Step":
        if stored is None:  # the first training left the rows out, or its owner says so
            return cls(job_id, Level.OUTPUTS, Level.EXACT)
        report = Report.model_construct(**stored)  # validating its plots would take far longer
        wanted = Level.of(report.policy)
        if report.verdict == "nothing_to_forget":
            return cls(job_id, wanted, None)
        if report.retrained:
            reached = Level.EXACT if report.guarantee == "exact" else Level.WEIGHTS
            return cls(job_id, wanted, reached, from_scratch=True)
        reached = wanted if report.verdict == "passed" else Level.UNVERIFIED
        if report.audit_version > 1:
            return cls(job_id, wanted, reached, False, True, tuple(report.removed_again))
        of_classes = any(check["name"] == "removed_classes" for check in stored["checks"])
        if of_classes and reached == Level.WEIGHTS:  # that audit passed classes that were hidden
            return cls(job_id, wanted, Level.OUTPUTS, only_hid_classes=True)
        return cls(job_id, wanted, reached)


class Assurance:
    """Replays a model's applied requests in order."""

    def __init__(self, session: Session, model: Model) -> None:
        self._session, self._model, self._rows = session, model, DatasetRows(model.dataset)
        own = select(Deletion.applied_by, Job.id, Job.selection).join(Deletion.job)
        own = own.where(Job.model_id == model.id, Deletion.state == "applied")
        inherited = select(Inheritance.job_id, Inheritance.request_id, Inheritance.selection)
        self._applied: dict[str | None, list[tuple[str, bytes | None, bool]]] = defaultdict(list)
        for query, is_own in ((own, True), (inherited.filter_by(model_id=model.id), False)):
            for job_id, request_id, selection in session.execute(query):
                self._applied[job_id].append((request_id, selection, is_own))
        jobs = select(Job.id, Job.report).filter_by(model_id=model.id, status="succeeded")
        # A batch is one step, so only the report of the job that made its version is read.
        applied_itself = Job.deletion.has(Deletion.applied_by == Deletion.job_id)
        jobs = jobs.where(applied_itself | (Job.id == model.job_id)).order_by(Job.seq)
        self._steps = [
            _Step.of(job_id, report)
            for job_id, report in session.execute(jobs.execution_options(yield_per=100))
            if job_id in self._applied
        ]

    @cached_property
    def _of_rows(self) -> tuple[Levels, Levels, NDArray[np.int32]]:
        """Each row's level, the level that was asked for, and the step that gave it its level."""
        reached = np.full(self._rows.count, Level.NOT_REMOVED, dtype=np.int8)
        wanted, by = np.zeros_like(reached), np.zeros(len(reached), dtype=np.int32)
        for order, step in enumerate(self._steps):
            before = reached.copy()
            for _, selection, is_own in self._applied[step.job_id]:
                rows = self._rows.unpack(selection)
                new = rows & (reached == Level.NOT_REMOVED)
                wanted[(rows if is_own else new) & (wanted < step.wanted)] = step.wanted
                reached[new & ~self._rows.train] = Level.EXACT  # it was never trained on
                if step.reached is not None:
                    changed = rows if step.may_remove_again and is_own else new
                    reached[changed & (reached < step.reached)] = step.reached
            if step.from_scratch and step.reached:
                reached[(reached > Level.NOT_REMOVED) & (reached < step.reached)] = step.reached
            by[reached != before] = order
            if (
                step.from_scratch and self._removal(0).attested
            ):  # it no longer rests on an attestation
                attested = (reached > Level.NOT_REMOVED) & (by == 0) & self._rows.train
                reached[attested], by[attested] = step.reached, order
        return reached, wanted, by

    def _removal(self, order: int) -> RemovalStep:
        step, model = self._steps[order], self._model
        attested = step.job_id == model.job_id and model.checkpoint_id is not None
        level = Level.UNVERIFIED if step.reached is None else step.reached
        return RemovalStep(step.job_id, level, order, attested)

    def removals_of_rows(self, rows: Mask) -> list[RemovalStep]:
        """Returns how those of these training rows that are forgotten were removed."""
        return [self._removal(int(n)) for n in np.unique(self._of_rows[2][rows & self.removed])]

    def removals_of_requests(self, request_ids: Iterable[str]) -> list[RemovalStep]:
        """Returns how the rows of these requests were removed. It holds after a purge."""
        return [self._of_requests[id] for id in request_ids if id in self._of_requests]

    @property
    def was_retrained(self) -> bool:
        """Whether a deletion has trained every weight anew, leaving nothing of version 1."""
        return any(step.from_scratch for step in self._steps)

    @property
    def applied(self) -> Collection[str]:
        """The ids of the requests that the head has met."""
        return self._selections.keys()

    @property
    def removed(self) -> Mask:
        """The rows that the head has forgotten, however surely."""
        return np.asarray(self._of_rows[0] > Level.NOT_REMOVED)

    @property
    def doubtful(self) -> Mask:
        """Rows whose removal was inconclusive, or meets `outputs` where more was asked for."""
        reached, wanted, _ = self._of_rows
        return np.asarray(self.removed & (reached < np.minimum(wanted, Level.WEIGHTS)))

    def short_of(self, policy: Policy) -> Mask:
        """Returns the removed rows whose removal does not meet a policy."""
        return np.asarray(self.removed & (self._of_rows[0] < Level.of(policy)))

    @cached_property
    def _of_requests(self) -> dict[str, RemovalStep]:
        """Needs no rows, so it holds after a purge."""
        found: dict[str, RemovalStep] = {}
        by_others = self._removed_again_in_batches()
        for order, step in enumerate(self._steps):
            if step.reached is not None:
                removal = self._removal(order)
                found |= {request: removal for request, *_ in self._applied[step.job_id]}
                again = (*step.removed_again, *by_others[step.job_id])
                for request in found if step.from_scratch else again:
                    earlier = found.get(request)
                    if earlier is None or earlier.level < removal.level or earlier.attested:
                        found[request] = removal
        return found

    def _removed_again_in_batches(self) -> defaultdict[str | None, list[str]]:
        """Returns what the other requests of a step's batch removed again, by the step's job."""
        listed = select(Deletion.applied_by, Job.report["removed_again"]).join(Deletion.job)
        listed = listed.where(Job.model_id == self._model.id, Job.batch_id.is_not(None))
        found: defaultdict[str | None, list[str]] = defaultdict(list)
        for job_id, requests in self._session.execute(listed.where(Job.version.is_not(None))):
            found[job_id] += requests
        return found

    @cached_property
    def _selections(self) -> dict[str, bytes | None]:
        return {id: selection for applied in self._applied.values() for id, selection, _ in applied}

    def policy_met(self, request_id: str) -> Policy | None:
        """Returns the strictest policy that the head meets for all of a request's training rows.

        A removal that its owner only attests meets no policy.
        """
        rows = self._rows.unpack(self._selections.get(request_id)) & self._rows.train
        if (rows & ~self.removed).any():
            return None
        found = self.removals_of_rows(rows) or self.removals_of_requests([request_id])
        if not found or any(removal.attested for removal in found):
            return None
        return min(removal.level for removal in found).policy

    def hidden_classes(self) -> Iterator[tuple[str, bool]]:
        """Yields each request that may only have hidden a class, and whether its rows are purged.

        Audit version 1 passed these under `weights`, and no later job has removed them again.
        """
        for step in (step for step in self._steps if step.only_hid_classes):
            requests = [request for request, *_ in self._applied[step.job_id]]
            for request in (r for r in requests if self.policy_met(r) == "outputs"):
                yield request, not self._rows.unpack(self._selections[request]).any()


def warnings_for(session: Session, model: Model) -> list[str]:
    """Returns a warning for each class removal in the head that may only have hidden the class."""
    oldest = select(Job.report).filter_by(model_id=model.id).where(Job.verdict.is_not(None))
    first = session.scalar(oldest.order_by(Job.seq).limit(1))
    if not model.is_ready or first is None or "audit_version" in first:
        return []
    return [
        f"The request {request} removed a class under audit version 1, which did not notice that "
        "fitting the last layer again can bring it back. It meets only the policy `outputs`. "
        + (_RETRAIN if purged else "Send that request again.")
        for request, purged in Assurance(session, model).hidden_classes()
    ]


_RETRAIN = (
    "Its rows are purged, so only retraining can remove it: send the model's next "
    "request with the policy `exact`, or add a model that the service trains."
)
