"""Compares rows that a model was trained on (members) with similar non-members."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.audit.statistics import midranks
from unlearnd.engine.tasks import Task

_MANY_SUBJECTS = 30
"""From this many on each side, a side's spread can be estimated about its own mean."""
TAIL_SHARE = 0.15
_FEWEST_FOR_A_TAIL = 200
"""With fewer rows on a side, too few lie in the tail for their mean to be normally distributed."""


@dataclass(frozen=True)
class Gap:
    """A measure's value on members and on non-members."""

    members: float
    non_members: float
    error: float
    """The standard error of the difference, if members and non-members are in truth alike."""

    @property
    def size(self) -> float:
        """The members' value minus the non-members'."""
        return self.members - self.non_members


def strata_of(task: Task, dataset: PreparedDataset, requests: Iterable[Mask]) -> Index:
    """Assigns each row the stratum within which members and non-members are compared.

    Rows share a stratum if they share a label and, where a rule also selects held-out rows, the
    rule. A region may be far easier or harder than the rest, so it is compared with its own
    held-out rows. A list of ids has none, and is compared with the rest.
    """
    groups, train = np.zeros(len(dataset), dtype=np.int64), dataset.train
    for number, rows in enumerate(requests, start=1):
        if train.all() or rows[~train].mean() >= rows[train].mean() / 2:
            groups[rows] = number
    strata = task.strata(dataset)
    return groups * (int(strata.max()) + 1) + strata


class MemberComparison:
    """Compares members with non-members that are weighted to the members' mix of strata.

    Methods take one value for each row of `index`. Strata that either side lacks are dropped, and
    the comparison is false if none is left.
    """

    def __init__(self, members: Index, non_members: Index, strata: Index, subjects: Index) -> None:
        shared = np.intersect1d(strata[members], strata[non_members])
        members = members[np.isin(strata[members], shared)]
        non_members = non_members[np.isin(strata[non_members], shared)]
        self.index = np.concatenate([members, non_members])
        self.is_member = np.arange(len(self.index)) < len(members)
        self._strata = np.searchsorted(shared, strata[self.index])
        self._subjects = np.unique(subjects[self.index], return_inverse=True)[1]
        counts = (len(np.unique(self._subjects[s])) for s in (self.is_member, ~self.is_member))
        self._has_many_subjects = min(counts) >= _MANY_SUBJECTS

        member_share = np.bincount(self._strata[self.is_member]) / max(1, len(members))
        non_member_weight = member_share / np.bincount(self._strata[~self.is_member])
        self.weights = np.where(
            self.is_member, 1 / max(1, len(members)), non_member_weight[self._strata]
        )

    def __bool__(self) -> bool:
        return len(self.index) > 0

    @property
    def one_row(self) -> float:
        """How far one row on each side can move a gap: a correction for small samples."""
        return float(self.weights[self.is_member].max() + self.weights[~self.is_member].max())

    def gap(self, values: Floats, *, pooled: bool = False) -> Gap:
        """Gives the weighted mean of `values` on each side, and the difference's error.

        With `pooled`, a side's own spread does not count, but only how a subject's rows add up.
        """
        counts = np.bincount(self._strata)
        residuals = values - (np.bincount(self._strata, values) / counts)[self._strata]
        variances = np.bincount(self._strata, residuals**2) / (counts - 1)
        if_independent = (self.weights**2 * variances[self._strata]).sum()
        # A subject's rows vary together, so they count as one draw where that is the larger error.
        signed = np.where(self.is_member, self.weights, -self.weights)
        if self._has_many_subjects:  # a true gap would otherwise count as their spread too
            sides = self.is_member.astype(np.int64)
            residuals = residuals - np.bincount(sides, self.weights * residuals)[sides]
        by_subject = (np.bincount(self._subjects, signed * residuals) ** 2).sum()
        if pooled and by_subject:
            by_subject *= if_independent / ((signed * residuals) ** 2).sum()
        weighted = self.weights * values
        return Gap(
            members=float(np.clip(weighted[self.is_member].sum(), values.min(), values.max())),
            non_members=float(weighted[~self.is_member].sum()),
            error=math.sqrt(max(if_independent, by_subject)),
        )

    def ranks(self, scores: Floats) -> Floats:
        """Ranks the scores within each stratum, from 0 to 1."""
        ranks = np.empty(len(scores))
        order = np.argsort(self._strata, kind="stable")
        for rows in np.split(order, np.cumsum(np.bincount(self._strata))[:-1]):
            ranks[rows] = midranks(scores[rows])
        return ranks

    def auc(self, scores: Floats) -> Gap:
        """Gives the chance that a member outscores a non-member of its stratum, against 0.5."""
        ranks = self.gap(self.ranks(scores))
        return Gap(min(1.0, max(0.0, 0.5 + ranks.size)), 0.5, ranks.error)

    @property
    def has_a_tail(self) -> bool:
        """Whether both sides have enough rows for `tail`."""
        return bool(min(self.is_member.sum(), (~self.is_member).sum()) >= _FEWEST_FOR_A_TAIL)

    def tail(self, scores: Floats) -> Gap:
        """Compares how deep each side lies in the lowest 15% of its stratum's scores.

        A model that generalises is sure of most rows, seen or not. It gives its training rows away
        by never being badly wrong on them, which an AUC averages away. A row's depth is the
        logarithm of its rank (Savage's score), so no scaling of the logits changes it.
        """
        depths = np.minimum(np.log(self.ranks(scores) / TAIL_SHARE), 0)
        return self.gap(depths, pooled=True)  # a side that fills the tail has a wide spread too

    def caught(self, scores: Floats, false_positive_rate: float) -> Gap:
        """Gives a threshold attack's true-positive rate at no more than `false_positive_rate`."""
        non_members = np.flatnonzero(~self.is_member)
        descending = non_members[np.argsort(-scores[non_members])]
        share = np.cumsum(self.weights[descending])
        threshold = scores[descending[np.searchsorted(share, false_positive_rate + 1e-9)]]
        return self.gap((scores > threshold).astype(np.float64))

    def resolves(self, false_positive_rate: float) -> bool:
        """Tells whether there are enough non-members to measure at this false-positive rate."""
        return bool((~self.is_member).sum() * false_positive_rate >= 1)
