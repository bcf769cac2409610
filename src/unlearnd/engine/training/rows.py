"""A set of a dataset's rows, read in batches by index."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.data.arrays import Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.training.device_cache import DeviceCache, to_device


class MiniBatch(NamedTuple):
    """The inputs and targets of a few rows, on the device."""

    x: Tensor
    y: Tensor
    positions: Tensor
    """The rows' positions within their `Rows`, for looking up precomputed per-row values."""


@dataclass(frozen=True)
class Rows:
    """A subset of a dataset's rows, which is read in batches without copying the dataset."""

    inputs: NDArray[Any]
    targets: Index
    index: Index
    """Which of `inputs` and `targets` belong to the set."""
    device: str = "cpu"
    cache: DeviceCache | None = None
    """The inputs' cache on a GPU. Sets derived from this one share it."""

    @classmethod
    def of(cls, dataset: PreparedDataset, index: Index, device: str = "cpu") -> Self:
        """Builds the set of a dataset's rows at `index`, for batches on `device`."""
        inputs = dataset.inputs  # an array or, for tables and texts, an array-like
        plain = np.asarray(inputs) if isinstance(inputs, np.memmap) else inputs  # indexes faster
        cache = None if device == "cpu" else DeviceCache(plain, device)
        return cls(plain, dataset.targets, index, device, cache)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def labels(self) -> Index:
        """The targets of the set's rows."""
        return self.targets[self.index]

    def at(self, index: Index) -> Self:
        """Gives another set of the same dataset. `index` addresses the whole dataset."""
        return replace(self, index=index)

    def joined(self, other: "Rows") -> Self:
        """Gives this set's rows, followed by those of another set of the same dataset."""
        return self.at(np.concatenate([self.index, other.index]))

    def sample(self, count: int) -> Self:
        """Draws at most `count` of the rows, without replacement."""
        if count >= len(self):
            return self
        return self.at(np.sort(self.index[torch.randperm(len(self))[:count].numpy()]))

    def share(self, fraction: float) -> Self:
        """Draws a fraction of the rows, at least one."""
        return self.sample(max(1, round(fraction * len(self))))

    def take(self, positions: Tensor) -> MiniBatch:
        """Reads the rows at `positions` in the set. Pictures of bytes become NCHW in 0 to 1."""
        rows = self.index[positions.numpy()]
        y = torch.from_numpy(self.targets[rows])
        if self.cache is not None and self.cache.inputs is self.inputs:
            x = self.cache.take(rows)
        else:
            x = torch.from_numpy(self.inputs[rows])
        if self.device != "cpu":
            x = x.to(self.device)
            y = to_device(y, self.device)
            positions = to_device(positions, self.device)
        if x.dtype == torch.uint8:  # converted after the copy, which is then a quarter the size
            x = x.permute(0, 3, 1, 2).float().div_(255)
        elif x.is_floating_point():
            x = x.float()
        return MiniBatch(x, y, positions)

    def whole(self) -> MiniBatch:
        """Reads all of the set's rows as one batch."""
        return self.take(torch.arange(len(self)))

    def example(self) -> Tensor:
        """Gives the inputs of a batch of two rows, for tracing a model."""
        return self.take(torch.tensor([0, len(self) - 1])).x

    def batch_count(self, size: int) -> int:
        """Counts a pass's batches.

        A last single row joins the batch before: BatchNorm needs two.
        """
        full, rest = divmod(len(self), size)
        return max(1, full + (rest > 1))

    def shuffled(self, size: int) -> Iterator[MiniBatch]:
        """Gives one pass of batches, in an order drawn from torch's generator."""
        starts = [size * n for n in range(1, self.batch_count(size))]
        return map(self.take, torch.randperm(len(self)).tensor_split(starts))

    def endless(self, size: int) -> Iterator[MiniBatch]:
        """Yields batches without end, reshuffling for each pass."""
        while True:
            yield from self.shuffled(size)

    def in_order(self, size: int) -> Iterator[MiniBatch]:
        """Gives one pass of batches, in the set's order."""
        return map(self.take, torch.arange(len(self)).split(size))
