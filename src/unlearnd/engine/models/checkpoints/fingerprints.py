"""Digests each tensor's values, so that weights are recognised in any format and under any keys."""

import hashlib
from pathlib import Path

import numpy as np
import torch

from unlearnd.data.arrays import TENSOR
from unlearnd.engine.models.checkpoints.reading import read_checkpoint

_PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)


def fingerprint(path: Path, weights_key: str | None = None) -> bytes:
    """Gives a `TENSOR` for each of a checkpoint's tensors, except for constant ones."""
    found = []
    for tensor in read_checkpoint(path, weights_key).values():
        values = tensor.detach().flatten()
        if values.is_floating_point() and len(values) and (values != values[0]).any():
            rounded = (values.float().to(dtype).view(torch.uint8).numpy() for dtype in _PRECISIONS)
            digests = [int.from_bytes(hashlib.sha256(each.data).digest()[:8]) for each in rounded]
            found.append((digests, len(values)))
    return np.array(found, dtype=TENSOR).tobytes()
