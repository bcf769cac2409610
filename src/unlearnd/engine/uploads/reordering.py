"""Finds an order of a model's outputs that fits its training rows clearly better than the given.

An order is proposed on half of the rows and tested on the others, cycle by cycle. The test ignores
a constant in any output, so that class weights and rare classes do not count. A model that is
hardly trained can fit some order by luck. So in the new order, it must also do nearly as well as a
linear probe that is fitted to its last hidden layer.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr, expit, log_softmax
from sklearn.linear_model import LogisticRegression, RidgeCV

from unlearnd.data.arrays import Floats, Index, Mask

_STANDARD_ERRORS = 4
_LEAST_LOG_PROBABILITY = -20
_SHARE_OF_A_PROBE = 0.75
_LEAST_AGREEMENT = 0.7
_LEAST_GAIN = 0.03  # of the loss of guessing

Moves = dict[int, int]
"""For some classes, the output that fits each better than its own."""
Features = Callable[[], tuple[Floats, Floats]]
"""Gives the last hidden layer for the first and the second half of the rows."""


@dataclass(frozen=True)
class ClassRows:
    """Some rows of a task with one class for each row."""

    logits: Floats
    targets: Index
    shares: Floats
    """Each class's share of all training rows."""

    def at(self, rows: Index) -> "ClassRows":
        """Gives some of the rows."""
        return ClassRows(self.logits[rows], self.targets[rows], self.shares)

    def alternating(self) -> Index:
        """Orders the rows so that taking every other one splits each class in two."""
        return np.argsort(self.targets, kind="stable")

    def fits(self) -> tuple[Floats, Mask]:
        """Gives how well each output fits each class, and which classes may be misplaced."""
        log_p = _log_probabilities(self.logits)
        present = np.bincount(self.targets, minlength=len(self.shares)) > 0
        fit = np.zeros((2, len(present), log_p.shape[1]), dtype=np.float32)
        for target in np.flatnonzero(present):
            own = log_p[self.targets == target]
            fit[:, target] = own.mean(0), np.exp(own).mean(0)
        above_others = fit[1] - fit[1][present].mean(0)
        return fit[0], present & (above_others.argmax(1) != np.arange(len(present)))

    def bear_out(self, moves: Moves, order: Index) -> bool:
        """Tells whether the moved classes gain, and then do better than guessing."""
        moved = self.at(np.flatnonzero(np.isin(self.targets, list(moves))))
        classes, members, counts = np.unique(moved.targets, return_inverse=True, return_counts=True)
        if len(classes) < len(moves) or len(members) <= len(classes):
            return False
        losses = _losses(moved.logits, order[moved.targets])
        gains = _losses(moved.logits, moved.targets) - losses
        gain, loss = (np.bincount(members, each) / counts for each in (gains, losses))
        spread = np.square(gains - gain[members]).sum() / (len(members) - len(classes))
        guessing = np.maximum(-np.log(self.shares[classes]), np.log(np.count_nonzero(self.shares)))
        is_clear = gain.sum() > _STANDARD_ERRORS * np.sqrt((spread + 1e-4) * (1 / counts).sum())
        return bool(is_clear and np.median(loss / guessing) < 1.25)

    def look_trained(self, order: Index, others: "ClassRows", features: Features) -> bool:
        """Tells whether, in this order, the model makes good use of its last hidden layer."""
        counts = np.bincount(self.targets, minlength=len(self.shares)).clip(1)
        is_present, (fitted, tested) = self.shares > 0, features()
        # A model that stopped early is right, but unsure. With two classes, so is a lucky one.
        sharpnesses = (1, 3, 9) if is_present.sum() > 2 else (1,)
        losses = [_losses(each * self.logits, order[self.targets]) for each in sharpnesses]
        for shares in (self.shares, is_present / is_present.sum()):  # as with class weights
            weights = shares / counts
            probe = LogisticRegression(max_iter=50)
            with warnings.catch_warnings(action="ignore"):
                probe.fit(fitted, others.targets, weights[others.targets] * len(fitted))
            probed = np.full((len(tested), len(shares)), float(_LEAST_LOG_PROBABILITY))
            probed[:, probe.classes_] = np.log(probe.predict_proba(tested).clip(1e-30))
            possible, *own = (
                weights[self.targets] * (-np.log(shares[self.targets]) - each)
                for each in (_losses(probed, self.targets), *losses)
            )
            gains, entropy = max(own, key=np.sum), entr(shares).sum()
            noise = 3 * gains.std() * np.sqrt(len(gains))
            if gains.sum() > max(_SHARE_OF_A_PROBE * possible.sum(), _LEAST_GAIN * entropy, noise):
                return True
        return False


@dataclass(frozen=True)
class ColumnRows:
    """Some rows of a task with a label or a number for each output."""

    outputs: Floats
    targets: Floats
    are_logits: bool

    def at(self, rows: Index) -> "ColumnRows":
        """Gives some of the rows."""
        return ColumnRows(self.outputs[rows], self.targets[rows], self.are_logits)

    def alternating(self) -> Index:
        """Orders the rows so that taking every other one splits them evenly."""
        return np.random.default_rng(0).permutation(len(self.targets))

    def fits(self) -> tuple[Floats, Mask]:
        """Gives each target's correlation with each output, and which may be misplaced."""
        fit = _standardised(self.targets).T @ _standardised(self.outputs) / len(self.targets)
        return fit, fit.diagonal() < fit.max(1)

    def bear_out(self, moves: Moves, order: Index) -> bool:
        """Tells whether the rows support some `moves`."""
        old, new = self.outputs[:, list(moves)], self.outputs[:, list(moves.values())]
        targets = self.targets[:, list(moves)]
        gains = (_standardised(targets) * (_standardised(new) - _standardised(old))).sum(1)
        if gains.mean() <= _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)):
            return False
        errors, before = (np.square(each - targets).mean(0) for each in (new, old))
        fits = errors.sum() < before.sum() and np.median(errors - targets.var(0)) < 0
        return bool(self.are_logits or fits)

    def look_trained(self, order: Index, others: "ColumnRows", features: Features) -> bool:
        """Tells whether, in this order, the model makes good use of its last hidden layer."""
        fitted, tested = features()
        probe = RidgeCV(np.logspace(-2, 4, 7)).fit(fitted, others.targets)
        outputs = expit(self.outputs) if self.are_logits else self.outputs
        own, possible = (
            np.square((_standardised(self.targets) * _standardised(each)).mean(0).clip(0)).sum()
            for each in (outputs[:, order], probe.predict(tested))
        )
        return bool(own > _SHARE_OF_A_PROBE * possible)


Rows = TypeVar("Rows", ClassRows, ColumnRows)


def better_moves(rows: Rows, features: Callable[[Index], Floats]) -> Moves:
    """Gives the classes that clearly belong to another output. For a right model there are none.

    `features` gives the model's last hidden layer for some of the rows.
    """
    if len(rows.targets) < 4:
        return {}
    halves = rows.alternating()[::2], rows.alternating()[1::2]
    first, second = map(rows.at, halves)
    order = _best_order(first)
    clear = {moved for moves in _cycles(order) if second.bear_out(moves, order) for moved in moves}

    def of_both_halves() -> tuple[Floats, Floats]:
        both = _standardised(features(np.concatenate(halves)))
        return both[: len(halves[0])], both[len(halves[0]) :]

    if not (clear and second.look_trained(order, first, of_both_halves)):
        return {}
    cycles = _cycles(_best_order(rows))
    return {k: j for moves in cycles if clear & moves.keys() for k, j in moves.items()}


def pull_together(head: Floats, features: Floats, is_second: Mask) -> bool:
    """Tells whether a head's inputs agree on which of two classes is which, as training makes them.

    Where two classes lie far apart, nearly any weights separate them, half of the time the wrong
    way round. Their inputs' pulls then mostly cancel. `head` is the second class's weights less
    the first's.
    """
    pulls = head * (features[is_second].mean(0) - features[~is_second].mean(0))
    total = abs(pulls.sum())
    return bool(total > min(_LEAST_AGREEMENT * np.abs(pulls).sum(), 3 * np.linalg.norm(pulls)))


def _best_order(rows: ClassRows | ColumnRows) -> Index:
    """Gives each class's best output. A class that fits its own, or has no rows, keeps it."""
    fit, is_doubtful = rows.fits()
    order, doubtful = np.arange(len(fit)), np.flatnonzero(is_doubtful)
    has_rows = fit.any(1)
    free = np.setdiff1d(np.arange(fit.shape[1]), np.flatnonzero(has_rows & ~is_doubtful))
    _, chosen = linear_sum_assignment(fit[np.ix_(doubtful, free)], maximize=True)
    order[doubtful] = free[chosen]
    return order


def _cycles(order: Index) -> Iterator[Moves]:
    """Splits an order's moves into cycles, and chains that end in an output without a class."""
    left = {old: new for old, new in enumerate(order.tolist()) if old != new}
    chain_starts = left.keys() - set(left.values())
    for start in [*chain_starts, *left]:
        moves = {}
        while start in left:
            moves[start] = left.pop(start)
            start = moves[start]
        if moves:
            yield moves


def _log_probabilities(logits: Floats) -> Floats:
    return np.asarray(log_softmax(logits, axis=1).clip(_LEAST_LOG_PROBABILITY))


def _losses(logits: Floats, outputs: Index) -> Floats:
    return -_log_probabilities(logits)[np.arange(len(outputs)), outputs]


def _standardised(columns: Floats) -> Floats:
    return np.asarray((columns - columns.mean(0)) / columns.std(0).clip(1e-12))
