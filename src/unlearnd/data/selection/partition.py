"""Partitions a dataset into forget, retain and held-out rows for one job."""

from dataclasses import dataclass

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import PreparedDataset


@dataclass(frozen=True)
class Partition:
    """The forget, retain and held-out rows of one job, as positions in the row table.

    No requested row is in any of the `retain` sets.
    """

    forget: Index
    retain: Index
    forget_test: Index
    retain_test: Index
    retain_val: Index
    earlier: Index
    """Training rows that earlier jobs removed."""
    requested: Mask
    """Rows of this job's requests, in every split."""
    excluded: Mask
    """Rows of all requests so far, in every split."""
    removed_classes: tuple[int, ...]
    """Classes that have no training row left, by this job or an earlier one."""
    only_whole_classes: bool
    """Whether every forget row belongs to a removed class."""


def partition_rows(
    dataset: PreparedDataset, requested: Mask | None = None, forgotten: Mask | None = None
) -> Partition:
    """Partition the rows, given those `requested` now and those `forgotten` by earlier jobs.

    Only the selected rows count, not the kind of rule: once a class has no training row left, its
    held-out rows count as forgotten too. Only classification has such classes.
    """
    has_classes = dataset.summary.task == "classification"
    train, targets = dataset.train, dataset.targets if has_classes else np.zeros(len(dataset), int)
    nothing = np.zeros(len(dataset), dtype=bool)
    requested = nothing if requested is None else requested
    forgotten = nothing if forgotten is None else forgotten

    retain = train & ~requested & ~forgotten
    if not retain.any():
        also = ", together with earlier requests," if (train & ~requested).any() else ""
        raise InvalidInput(
            f"The rule{also} selects every training row, so nothing would be left to learn from. "
            "Narrow it, withdraw an earlier request, or retire the model."
        )
    forget = train & requested & ~forgotten

    def classes_of(rows: Mask) -> Mask:
        return np.bincount(targets[rows], minlength=len(dataset.summary.classes) or 1) > 0

    removed = classes_of(train) & ~classes_of(retain)
    requested = requested | (~train & (removed & classes_of(forget))[targets])
    excluded = requested | forgotten | removed[targets]
    return Partition(
        forget=np.flatnonzero(forget),
        retain=np.flatnonzero(retain),
        forget_test=np.flatnonzero(dataset.test & requested),
        retain_test=np.flatnonzero(dataset.test & ~excluded),
        retain_val=np.flatnonzero(dataset.split("val") & ~excluded),
        earlier=np.flatnonzero(train & forgotten),
        requested=requested,
        excluded=excluded,
        removed_classes=tuple(np.flatnonzero(removed).tolist()),
        only_whole_classes=bool(forget.any() and removed[targets[forget]].all()),
    )
