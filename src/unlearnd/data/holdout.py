"""Assigns rows to splits or folds, keeping each subject's rows together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearnd.data.arrays import Index

TRAIN_VAL_TEST = (0.56, 0.24, 0.20)
_MOST_BINS, _SUBJECTS_A_BIN, _FEWEST_OF_A_LABEL = 10, 25, 5


def split_rows(
    targets: NDArray[Any], subjects: Index, shares: Sequence[float] = TRAIN_VAL_TEST
) -> Index:
    """Return each row's split, as a position in `shares`. The result is deterministic.

    The split is stratified by class. A subject's rows stay together, or the held-out rows would
    show people whom the model knows. Where the subjects are the classes, rows are split one by one
    instead, so that no whole class is held out. Targets of shape (rows, outputs) are stratified by
    each row's rarest label if they are all 0 or 1, and else by quantiles of the first output.
    """
    if targets.ndim == 2:
        targets = _strata(targets, subjects) if targets.size else np.zeros(len(targets), int)
    pairs = len(np.unique(subjects * (targets.max() + 1) + targets))
    subjects_are_classes = pairs == len(np.unique(subjects)) == len(np.unique(targets))
    groups = np.arange(len(targets)) if subjects_are_classes else subjects
    _, first_row, group_of_row, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    random = np.random.Generator(np.random.PCG64(0))
    split_of_group = np.empty(len(sizes), dtype=np.int64)
    by_class = np.argsort(targets[first_row], kind="stable")
    for of_class in np.split(by_class, np.flatnonzero(np.diff(targets[first_row][by_class])) + 1):
        members = random.permutation(of_class)
        rows_before = np.cumsum(sizes[members]) - sizes[members]
        share_before = rows_before / sizes[members].sum()
        split_of_group[members] = np.searchsorted(np.cumsum(shares)[:-1], share_before, "right")
    return split_of_group[group_of_row]


def _strata(targets: NDArray[Any], subjects: Index) -> Index:
    """Group rows with like targets. A group of very few subjects would all go to training."""
    first_rows = np.unique(subjects, return_index=True)[1]
    if not np.isin(targets, (0, 1)).all():
        bins = np.clip(len(first_rows) // _SUBJECTS_A_BIN, 1, _MOST_BINS)
        edges = np.quantile(targets[first_rows, 0], np.arange(1, bins) / bins)
        return np.searchsorted(edges, targets[:, 0])
    positive = targets > 0
    by_rarity = positive[:, np.argsort(positive.sum(axis=0), kind="stable")]
    strata = np.where(positive.any(axis=1), by_rarity.argmax(axis=1) + 1, 0)
    sizes = np.bincount(strata[first_rows], minlength=targets.shape[1] + 1)
    return np.where(sizes[strata] < _FEWEST_OF_A_LABEL, 0, strata)


def folds(subjects: Index, count: int) -> Index:
    """Assign each subject to one of `count` folds, deterministically, and return each row's."""
    _, subject_of_row = np.unique(subjects, return_inverse=True)
    random = np.random.Generator(np.random.PCG64(0))
    return np.take(random.permutation(int(subject_of_row.max()) + 1) % count, subject_of_row)
