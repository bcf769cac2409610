"""Chooses the rows that an attack tests, and the rows that its attacker may train on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unlearnd.data.arrays import Index, Mask
from unlearnd.engine.audit.comparison import MemberComparison
from unlearnd.engine.audit.context import AuditContext, sample

_MOST_MEMBERS, _MOST_NON_MEMBERS = 3000, 4000
_RETAINED_ROWS, _LEAST_RETAINED_A_CLASS = 1500, 5
_FOLDS = 2


class Fold(NamedTuple):
    """Positions in `AttackRows.tested`."""

    known: Index
    """The other folds, which the attacker holds with their labels."""
    scored: Index


class AttackRows:
    """Splits the tested rows in two folds, each scored by an attacker who holds only the other.

    The attacker holds forget rows and held-out rows alike, and is not told which is which. A
    subject's rows are all in one fold, unless the model reads subjects.
    """

    def __init__(self, context: AuditContext) -> None:
        strata, self._subjects = context.strata, context.draws
        self.exclusive_weights = context.exclusive_weights
        self._comparison_type = context.comparison_type
        members = sample(context.partition.forget, _MOST_MEMBERS)
        alike = np.flatnonzero(context.held_out & np.isin(strata, strata[members]))
        rows = np.concatenate([members, sample(alike, _MOST_NON_MEMBERS)])
        random = np.random.Generator(np.random.PCG64(0))
        # Shuffled, since a batch's padding must not differ between members and non-members.
        self.tested = random.permutation(rows)
        self.is_member = context.dataset.train[self.tested]
        subjects, which = np.unique(self._subjects[self.tested], return_inverse=True)
        self._fold = random.permutation(len(subjects))[which] % _FOLDS
        self._strata = strata[self.tested] * _FOLDS + self._fold

        retain = context.partition.retain
        others = retain[~np.isin(self._subjects[retain], subjects)]
        size = max(_RETAINED_ROWS, _LEAST_RETAINED_A_CLASS * len(context.dataset.summary.classes))
        self.retained = sample(others if len(others) else retain, size)

    def folds(self) -> Iterator[Fold]:
        """Yields each fold, with the rows that its attacker holds."""
        for fold in np.unique(self._fold):
            yield Fold(np.flatnonzero(self._fold != fold), np.flatnonzero(self._fold == fold))

    def compare(self, among: Mask | bool = True) -> MemberComparison:
        """Compares members with non-members of their stratum and fold, by position in `tested`."""
        sides = (np.flatnonzero(side & among) for side in (self.is_member, ~self.is_member))
        subjects = self._subjects[self.tested]
        return self._comparison_type(next(sides), next(sides), self._strata, subjects)
