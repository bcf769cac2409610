"""Reads `.npz` archives without unpickling, and without holding the inputs in memory."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unlearnd.contracts.errors import InvalidInput

_CHUNK_BYTES = 16 * 2**20
_HOW_TO_SAVE = "Save it with numpy.savez(file, x_train=..., y_train=...) and upload it again."
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    ValueError,
    SyntaxError,
    RuntimeError,
    OSError,
)


@contextmanager
def _damage_errors(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InvalidInput(f"{what} is truncated or damaged ({error}). {_HOW_TO_SAVE}") from error


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if npy.read_magic(stream) == (1, 0):
        return npy.read_array_header_1_0(stream)
    return npy.read_array_header_2_0(stream)


@dataclass(frozen=True)
class StoredArray:
    """One array of an archive, not yet read."""

    archive: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool

    @property
    def nbytes(self) -> int:
        """The array's size in bytes, according to its header."""
        return math.prod(self.shape) * self.dtype.itemsize

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if self.dtype.hasobject:
            raise InvalidInput(
                f"{self.name} holds Python objects, which only unpickling could read. "
                "Convert it with .astype(str) or .astype('float32') before saving."
            )
        with (
            _damage_errors(f"The array {self.name}"),
            zipfile.ZipFile(self.archive) as archive,
            archive.open(f"{self.name}.npy") as stream,
        ):
            yield stream

    def read(self) -> NDArray[Any]:
        """Read the whole array into memory."""
        with self._opened() as stream:
            return npy.read_array(stream, allow_pickle=False)

    @property
    def rows_a_chunk(self) -> int:
        """How many rows take about 16 MiB."""
        return max(1, _CHUNK_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))

    def chunks(self, step: int | None = None) -> Iterator[NDArray[Any]]:
        """Yield the array in chunks of `step` rows, by default `rows_a_chunk`."""
        rows, *row_shape = self.shape
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        step = step or self.rows_a_chunk
        if self.fortran_order:  # a row is spread over the whole file
            yield from np.split(self.read(), range(step, rows, step))
            return
        with self._opened() as stream:
            _read_header(stream)
            for start in range(0, rows, step):
                count = min(step, rows - start)
                chunk = np.frombuffer(stream.read(count * row_bytes), dtype=self.dtype)
                yield chunk.reshape(count, *row_shape)


def list_arrays(path: Path) -> dict[str, StoredArray]:
    """List the arrays of an `.npz` file by name, reading only their headers."""
    arrays = {}
    with _damage_errors("The .npz file"), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename or "/" in name:
                continue
            with archive.open(member) as stream:
                shape, fortran_order, dtype = _read_header(stream)
            array = StoredArray(path, name, shape, dtype, fortran_order)
            if not dtype.hasobject and not 0 <= array.nbytes <= member.file_size:
                raise ValueError(f"{name} is shorter than its shape {shape} says")
            arrays[name] = array
    if not arrays:
        raise InvalidInput(f"The dataset file is an archive without arrays. {_HOW_TO_SAVE}")
    return arrays
