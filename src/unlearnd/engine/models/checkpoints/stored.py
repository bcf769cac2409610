"""Reads and writes a version's safetensors file, which may lie in pieces, without copying it.

The library takes only whole files. So it is given the tensors without their values, and decides
their order and the names of their types.
"""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor

from unlearnd.data.content import Content, Extent
from unlearnd.engine.models.checkpoints.entries import Weights

_METADATA = "__metadata__"
_LEAST_MAPPED_BYTES = 2**18

_Header = dict[str, Any]


def write_weights(weights: Weights, file: IO[bytes]) -> None:
    """Writes the bytes that the library would, with one call of `write` for each tensor."""
    empty = {key: tensor.new_empty(0) for key, tensor in weights.items()}
    header, end = json.loads(safetensors.torch.save(empty, {"format": "pt"})[8:]), 0
    keys = [key for key in header if key != _METADATA]
    for key in keys:
        offsets = [end, end := end + weights[key].nbytes]
        header[key] |= {"shape": list(weights[key].shape), "data_offsets": offsets}
    file.write(_encoded(header))
    for key in keys:
        if weights[key].numel():
            file.write(weights[key].contiguous().view(-1).view(torch.uint8).numpy().data)


class StoredWeights:
    """The tensors of a safetensors file that the service has stored, and has checked since."""

    def __init__(self, content: Content) -> None:
        with content.open() as file:
            length = int.from_bytes(file.read(8), "little")
            self._header: _Header = json.loads(file.read(length))
        self._header.pop(_METADATA, None)
        self._values = content.part(8 + length, content.size)

    def mapped(self) -> Weights:
        """Gives the tensors. Large ones are mapped privately, so changing them changes no file."""
        empty = {k: v | {"shape": [0], "data_offsets": [0, 0]} for k, v in self._header.items()}
        types, storage_of = safetensors.torch.load(_encoded(empty)), cache(_mapped)
        weights, taken = {}, set[Extent]()
        for key, part in self._parts():
            dtype = types[key].dtype
            is_large = len(part.extents) == 1 and part.size >= _LEAST_MAPPED_BYTES
            # Equal tensors lie in one piece, and must not share their memory too.
            if (
                is_large
                and (own := part.extents[0]) not in taken
                and own.offset % dtype.itemsize == 0
            ):
                taken.add(own)
                path, offset, size = own
                values = torch.empty(0, dtype=torch.uint8).set_(storage_of(path)[offset:][:size])
            else:
                values = _copied(part)
            weights[key] = values.view(dtype).view(self._header[key]["shape"])
        return weights

    def shared_with(self, other: "StoredWeights") -> set[str]:
        """Gives the keys whose tensors the two read from the very same place."""
        theirs = {key: (other._header[key], part.extents) for key, part in other._parts()}
        return {k for k, part in self._parts() if theirs.get(k) == (self._header[k], part.extents)}

    def _parts(self) -> Iterator[tuple[str, Content]]:
        for key, entry in self._header.items():
            yield key, self._values.part(*entry["data_offsets"])


def _encoded(header: _Header) -> bytes:
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _mapped(path: Path) -> torch.UntypedStorage:
    storage: Any = torch.UntypedStorage.from_file(str(path), False, path.stat().st_size)
    assert isinstance(storage, torch.UntypedStorage)
    return storage


def _copied(content: Content) -> Tensor:
    values = torch.empty(content.size, dtype=torch.uint8)
    values.numpy().data[:] = b"".join(content.chunks())
    return values
