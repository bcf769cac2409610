"""Stores a layer's features in the precision and the memory layout in which training reads them."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class FeatureForm:
    """Converts batches of features to tensors that NumPy can hold, and back."""

    shape: tuple[int, ...]
    """That of one stored row."""
    channels_last: bool
    bfloat16: bool
    """NumPy lacks the type, so its bits are stored as integers."""

    @classmethod
    def of(cls, features: Tensor, bfloat16: bool) -> Self:
        """Gives the form for features like this batch."""
        channels_last = not features.is_contiguous() and features.is_contiguous(
            memory_format=torch.channels_last
        )
        row = features[0].permute(1, 2, 0) if channels_last else features[0]
        return cls(tuple(row.shape), channels_last, bfloat16)

    @property
    def stored_as(self) -> str:
        """The NumPy type of the stored values."""
        return "i2" if self.bfloat16 else "f4"

    @property
    def bytes_a_row(self) -> int:
        """The size of one stored row."""
        return math.prod(self.shape) * (2 if self.bfloat16 else 4)

    def stored(self, features: Tensor) -> Tensor:
        """Converts a batch for storing."""
        features = features.permute(0, 2, 3, 1) if self.channels_last else features
        return features.bfloat16().view(torch.int16) if self.bfloat16 else features.float()

    def restored(self, stored: Tensor) -> Tensor:
        """Undoes `stored`."""
        features = stored.view(torch.bfloat16) if self.bfloat16 else stored
        return features.permute(0, 3, 1, 2) if self.channels_last else features
