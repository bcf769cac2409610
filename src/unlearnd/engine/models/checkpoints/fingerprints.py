"""Digests each tensor's values, so that weights are recognised in any format and under any keys."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from unlearnd.data.arrays import TENSOR
from unlearnd.engine.models.checkpoints.reading import read_checkpoint

_PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)


def fingerprint(path: Path, buffers: Iterable[torch.Tensor] = ()) -> bytes:
    """Gives a `TENSOR` for each of a checkpoint's tensors, except for constant ones.

    One that is among the network's `buffers`, such as a table of positions, may be the same in any
    model of its kind. It gets the size 0, which makes it no match by itself.
    """
    fixed = {digest for buffer in buffers if _varies(buffer) for digest in _digests(buffer)}
    found = []
    for tensor in filter(_varies, read_checkpoint(path, None).values()):
        digests = _digests(tensor)
        found.append((digests, tensor.numel() if fixed.isdisjoint(digests) else 0))
    return np.array(found, dtype=TENSOR).tobytes()


def _varies(tensor: torch.Tensor) -> bool:
    values = tensor.detach().flatten()
    return bool(values.is_floating_point() and len(values) and (values != values[0]).any())


def _digests(tensor: torch.Tensor) -> list[int]:
    values = tensor.detach().cpu().flatten().float().contiguous()
    rounded = (values.to(dtype).view(torch.uint8).numpy() for dtype in _PRECISIONS)
    return [int.from_bytes(hashlib.sha256(each.data).digest()[:8]) for each in rounded]
