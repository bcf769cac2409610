"""Digests each tensor's values, so that weights are recognised in any format and under any keys."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from unlearnd.data.arrays import TENSOR
from unlearnd.engine.models.checkpoints.reading import map_checkpoint

_PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)
_VALUES_AT_ONCE = 2**17  # they stay in the processor's cache


def fingerprint(path: Path, buffers: Iterable[torch.Tensor] = ()) -> bytes:
    """Gives a `TENSOR` for each of a checkpoint's tensors, except for constant ones.

    One that is among the network's `buffers`, such as a table of positions, may be the same in any
    model of its kind. It gets the size 0, which makes it no match by itself.
    """
    fixed = {digest for buffer in buffers if _varies(buffer) for digest in _digests(buffer)}
    found = []
    for tensor in filter(_varies, map_checkpoint(path).values()):
        digests = _digests(tensor)
        found.append((digests, tensor.numel() if fixed.isdisjoint(digests) else 0))
    return np.array(found, dtype=TENSOR).tobytes()


def _varies(tensor: torch.Tensor) -> bool:
    values = tensor.detach().flatten()
    if not (values.is_floating_point() and len(values)):
        return False
    return bool(values[-1] != values[0] or (values != values[0]).any())


def _digests(tensor: torch.Tensor) -> list[int]:
    digests = {dtype: hashlib.sha256() for dtype in _PRECISIONS}
    for part in tensor.detach().cpu().flatten().split(_VALUES_AT_ONCE):
        values = part.float().contiguous()
        for dtype, digest in digests.items():
            digest.update(values.to(dtype).view(torch.uint8).numpy().data)
    return [int.from_bytes(digest.digest()[:8]) for digest in digests.values()]
