"""Compares a few people's texts with those of held-out people."""

import math

import numpy as np
from scipy import stats

from unlearnd.data.arrays import Floats, Mask
from unlearnd.engine.audit.comparison import Gap, MemberComparison
from unlearnd.engine.audit.statistics import Z

_FEWEST_WITH_SEVERAL_ROWS = 5


class TextComparison(MemberComparison):
    """A comparison whose errors are those that a model which never saw the rows would have.

    A language model sets its training texts far apart from others, and they are often a few
    people's. An error from the people's own means would then grow with the gap that it is to test.
    This one comes from the rows' variance, and from how alike one person's rows are.
    """

    def gap(self, values: Floats, *, pooled: bool = False) -> Gap:
        """Gives each side's mean, with an error from the spread of both sides."""
        return self._gap(values, np.ones(len(values), dtype=bool))

    def gap_from_unseen(self, values: Floats) -> Gap:
        """Gives each side's mean, with an error from the non-members' spread alone.

        Unlike ranks, such values can set a single person apart.
        """
        return self._gap(values, ~self.is_member)

    def _gap(self, values: Floats, among: Mask) -> Gap:
        weighted = self.weights * values
        members, others = (float(weighted[s].sum()) for s in (self.is_member, ~self.is_member))
        if (people := len(np.unique(self._subjects[among]))) < 2:
            return Gap(members, others, math.inf)
        signed = np.where(self.is_member, self.weights, -self.weights)
        alike = self._correlation(values, among)
        by_person = np.square(np.bincount(self._subjects, signed)).sum()
        design = (1 - alike) * np.square(signed).sum() + alike * by_person
        # The spread is itself an estimate, and from few people a rough one.
        widening = stats.t.ppf(stats.norm.cdf(Z), people - 1) / Z
        return Gap(members, others, float(widening * values[among].std(ddof=1) * np.sqrt(design)))

    def _correlation(self, values: Floats, among: Mask) -> float:
        """Estimates the correlation of two rows of one person; 1 if too few people have two."""
        people, sides = self._subjects[among], self.is_member[among].astype(np.int64)
        rows = np.bincount(people)
        means = np.bincount(sides, values[among]) / np.bincount(sides).clip(min=1)
        residuals = values[among] - means[sides]
        if (rows > 1).sum() < _FEWEST_WITH_SEVERAL_ROWS or not residuals.any():
            return 1.0
        products = np.square(np.bincount(people, residuals)).sum() - np.square(residuals).sum()
        covariance = products / (rows * (rows - 1)).sum()
        return float(np.clip(covariance / np.square(residuals).mean(), 0, 1))
