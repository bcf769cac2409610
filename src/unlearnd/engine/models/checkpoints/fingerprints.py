"""Digests each tensor's values, so that weights are recognised in any format and under any keys."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from unlearnd.data.arrays import TENSOR
from unlearnd.data.content import Content
from unlearnd.engine.models.checkpoints.reading import map_checkpoint
from unlearnd.engine.models.checkpoints.stored import StoredWeights

_PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)
_VALUES_AT_ONCE = 2**17  # they stay in the processor's cache

_Entry = tuple[tuple[int, ...], int]


class Fingerprinted(NamedTuple):
    """A stored version's safetensors file, and its fingerprint."""

    content: Content
    tensors: bytes


def fingerprint(path: Path) -> bytes:
    """Gives a `TENSOR` for each of a checkpoint's tensors, except for constant ones."""
    return _packed(_entries(map_checkpoint(path).values()), ())


def fingerprint_of_version(
    content: Content, buffers: Iterable[torch.Tensor], earlier: Fingerprinted | None
) -> bytes:
    """Works like `fingerprint`, and does not hash the tensors that it shares with `earlier`.

    One that is among the network's `buffers`, such as a table of positions, may be the same in any
    model of its kind. It gets the size 0, which makes it no match by itself.
    """
    stored = StoredWeights(content)
    same, known = _unchanged(stored, earlier) if earlier else (set(), [])
    others = (tensor for key, tensor in stored.mapped().items() if key not in same)
    return _packed(known + _entries(others), buffers)


def _entries(tensors: Iterable[torch.Tensor]) -> list[_Entry]:
    return [(_digests(tensor), tensor.numel()) for tensor in tensors if _varies(tensor)]


def _packed(entries: list[_Entry], buffers: Iterable[torch.Tensor]) -> bytes:
    fixed = {digest for digests, _ in _entries(buffers) for digest in digests}
    sized = [(digests, size if fixed.isdisjoint(digests) else 0) for digests, size in entries]
    return np.array(sized, dtype=TENSOR).tobytes()


def _unchanged(stored: StoredWeights, earlier: Fingerprinted) -> tuple[set[str], list[_Entry]]:
    """Gives the keys of the tensors that `earlier` has too, and their entries in its fingerprint.

    Entries have no keys, so these are what is left once those of its other tensors are taken out.
    """
    before = StoredWeights(earlier.content)
    old = {key: tensor for key, tensor in before.mapped().items() if _varies(tensor)}
    same = stored.shared_with(before) & old.keys()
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
