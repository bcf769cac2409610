"""Trains the attacker's own ResNet-20, which tells how hard each picture is for a stranger."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.resnet20 import scaled
from tests.support.plain_resnet import ResNet20

_EPOCHS, _BATCH_SIZE, _SHIFT = 10, 128, 2


def fast() -> torch.autocast:
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cpu", torch.bfloat16, has_bfloat16, cache_enabled=False)


def _augmented(x: torch.Tensor) -> torch.Tensor:
    x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x)
    top, left = torch.randint(2 * _SHIFT + 1, (2,)).tolist()
    x = F.pad(x, [_SHIFT] * 4, "reflect")[..., top : top + 32, left : left + 32]
    return x.contiguous(memory_format=torch.channels_last)


def train(pictures: np.ndarray, labels: np.ndarray, path: Path) -> None:
    """Saves it as the published checkpoint was saved."""
    torch.manual_seed(0)
    net, y = ResNet20().to(memory_format=torch.channels_last), torch.from_numpy(labels).long()
    batches = [b for _ in range(_EPOCHS) for b in torch.randperm(len(y)).split(_BATCH_SIZE)]
    optimizer = torch.optim.SGD(net.parameters(), 0.2, 0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        with fast():
            loss = F.cross_entropy(net(_augmented(scaled(pictures[batch.numpy()]))), y[batch])
        loss.backward()
        optimizer.step()
        schedule.step()
    torch.save({"state_dict": torch.nn.DataParallel(net).state_dict()}, path)
