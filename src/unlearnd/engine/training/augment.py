"""Data augmentation for batches of NCHW pictures."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.recipe import Augmentation

SLIGHT = 16
"""Shifts by up to this part of a side suit a training of a few epochs."""


def augment(x: Tensor, kinds: Collection[Augmentation], part: int = 8) -> Tensor:
    """Applies random crops and horizontal flips to each picture, as `kinds` names."""
    if "crop" in kinds:
        x = _shift(x, part)
    if "flip" in kinds:
        x = torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, x.flip(3), x)
    return x


def _shift(x: Tensor, part: int) -> Tensor:
    """Pads with zeros and crops at a random place: by up to that `part` of a side."""
    count, _, height, width = x.shape
    reach = max(1, min(height, width) // part)
    windows = F.pad(x, [reach] * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * reach + 1, (2, count), device=x.device)
    return windows[torch.arange(count, device=x.device), :, top, left]


def shift_features(maps: Tensor) -> Tensor:
    """Shifts NCHW feature maps slightly, as a shift of their pictures would. Edges are repeated."""
    count, _, height, width = maps.shape
    reach = max(1, min(height, width) // SLIGHT)
    down, right = torch.randint(-reach, reach + 1, (2, count, 1), device=maps.device)
    ys = (torch.arange(height, device=maps.device) + down).clamp(0, height - 1)
    xs = (torch.arange(width, device=maps.device) + right).clamp(0, width - 1)
    rows = torch.arange(count, device=maps.device)[:, None, None]
    shifted = maps.permute(0, 2, 3, 1)[rows, ys[:, :, None], xs[:, None, :]].permute(0, 3, 1, 2)
    return shifted.contiguous() if maps.is_contiguous() else shifted
