"""Digests each tensor's values, so that weights are recognised in any format and under any keys."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch

from unlearnd.data.arrays import TENSOR
from unlearnd.engine.models.checkpoints.reading import Weights, map_checkpoint

_PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)
_VALUES_AT_ONCE = 2**17  # they stay in the processor's cache
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_Entry = tuple[tuple[int, ...], int]


class Fingerprinted(NamedTuple):
    """A safetensors file, and its fingerprint."""

    path: Path
    tensors: bytes


def fingerprint(
    path: Path, buffers: Iterable[torch.Tensor] = (), earlier: Fingerprinted | None = None
) -> bytes:
    """Gives a `TENSOR` for each of a checkpoint's tensors, except for constant ones.

    One that is among the network's `buffers`, such as a table of positions, may be the same in any
    model of its kind. It gets the size 0, which makes it no match by itself. Tensors that are as
    in the `earlier` checkpoint are not hashed again.
    """
    fixed = {digest for buffer in buffers if _varies(buffer) for digest in _digests(buffer)}
    weights = {key: tensor for key, tensor in map_checkpoint(path).items() if _varies(tensor)}
    same, found = _unchanged(weights, earlier) if earlier else (set(), [])
    found += [(_digests(t), t.numel()) for key, t in weights.items() if key not in same]
    sized = [(digests, size if fixed.isdisjoint(digests) else 0) for digests, size in found]
    return np.array(sized, dtype=TENSOR).tobytes()


def _unchanged(weights: Weights, earlier: Fingerprinted) -> tuple[set[str], list[_Entry]]:
    """Gives the keys of the tensors that `earlier` has too, and their entries in its fingerprint.

    Entries have no keys, so these are what is left once those of its other tensors are taken out.
    """
    old = {k: t for k, t in safetensors.torch.load_file(earlier.path).items() if _varies(t)}
    same = {key for key in old.keys() & weights.keys() if _same_bits(old[key], weights[key])}
    others = [tensor for key, tensor in old.items() if key not in same]
    if sum(t.numel() for t in others) >= sum(old[key].numel() for key in same):
        return set(), []
    entries = np.frombuffer(earlier.tensors, TENSOR)
    listed = list(map(tuple, entries["digests"].tolist()))
    sizes = dict(zip(listed, entries["size"].tolist(), strict=True))
    left = list((Counter(listed) - Counter(map(_digests, others))).elements())
    if len(listed) != len(old) or len(left) != len(same):  # it is not this file's fingerprint
        return set(), []
    return same, [(digests, sizes[digests]) for digests in left]


def _same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    integers = _INTEGERS[one.itemsize]  # as floats, 0 would equal -0
    return torch.equal(one.view(integers), other.view(integers))


def _varies(tensor: torch.Tensor) -> bool:
    values = tensor.detach().flatten()
    if not (values.is_floating_point() and len(values)):
        return False
    return bool(values[-1] != values[0] or (values != values[0]).any())


def _digests(tensor: torch.Tensor) -> tuple[int, ...]:
    digests = {dtype: hashlib.sha256() for dtype in _PRECISIONS}
    for part in tensor.detach().cpu().flatten().split(_VALUES_AT_ONCE):
        values = part.float().contiguous()
        for dtype, digest in digests.items():
            digest.update(values.to(dtype).view(torch.uint8).numpy().data)
    return tuple(int.from_bytes(digest.digest()[:8]) for digest in digests.values())
