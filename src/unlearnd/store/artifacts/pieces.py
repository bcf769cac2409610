"""Cuts a checkpoint's files into pieces that hold each tensor once, and joins them again.

Every byte of a file is kept, its headers too. So joining needs no library, and gives the certified
bytes whichever release or version of torch does it.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from unlearnd.store.artifacts.spans import spans_of

PIECES = "pieces"
"""The store's folder of pieces."""
LEAST_BYTES = 2**18
"""Smaller tensors are gathered into pieces of about this size, and smaller files are not cut."""
_CHUNK_BYTES = 2**20
_SAMPLE_BYTES = 64


class Extent(NamedTuple):
    """A stretch of a local file."""

    path: Path
    offset: int
    size: int


@dataclass
class Content:
    """The bytes of some extents, one after the other."""

    extents: list[Extent] = field(default_factory=list)
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = sum(extent.size for extent in self.extents)

    @classmethod
    def of(cls, path: Path) -> "Content":
        """Returns the bytes of a whole file."""
        return cls([Extent(path, 0, path.stat().st_size)])

    def append(self, extent: Extent) -> None:
        """Adds an extent at the end."""
        self.extents.append(extent)
        self.size += extent.size

    def part(self, start: int, stop: int) -> "Content":
        """Returns the bytes from `start` up to `stop`."""
        found = Content()
        for path, offset, size in self.extents:
            first = max(start, 0)
            if first < (last := min(stop, size)):
                found.append(Extent(path, offset + first, last - first))
            start -= size
            stop -= size
        return found

    def chunks(self) -> Iterator[bytes]:
        """Reads the bytes, at most a MiB at a time."""
        for path, offset, size in self.extents:
            with path.open("rb") as file:
                file.seek(offset)
                for left in range(size, 0, -_CHUNK_BYTES):
                    chunk = file.read(wanted := min(left, _CHUNK_BYTES))
                    if len(chunk) < wanted:
                        raise EOFError(f"{path} has become shorter.")
                    yield chunk

    def sha256(self) -> str:
        """Computes the SHA-256 of the bytes."""
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def write(self, path: Path) -> None:
        """Writes the bytes into a file."""
        with path.open("wb") as file:
            file.writelines(self.chunks())


class Place(NamedTuple):
    """A stretch of a piece."""

    piece: str
    """The piece's key in the store or, before it has one, its SHA-256."""
    offset: int
    size: int


@dataclass(frozen=True)
class Cut:
    """Some files as pieces. No piece holds a byte that the files lack."""

    pieces: dict[str, Content]
    """By their SHA-256."""
    places: dict[str, list[Place]]
    """Where the bytes of each file are, in order, by the file's name."""


def cut(files: Mapping[str, Path]) -> Cut:
    """Cuts files at the bounds of their tensors. The first file decides how those are grouped."""
    cutter = _Cutter()
    runs = {name: cutter.add(path) for name, path in files.items()}
    digests = [piece.sha256() for piece in cutter.pieces]
    places = {
        name: _merged(Place(digests[number], offset, size) for number, offset, size in own)
        for name, own in runs.items()
    }
    return Cut(dict(zip(digests, cutter.pieces, strict=True)), places)


def pieces_in(file: Content, places: Iterable[Place]) -> dict[str, Content]:
    """Returns what a whole file holds of each of its pieces, by the piece's key."""
    held: dict[str, Content] = {}
    position = 0
    for piece, offset, size in places:
        own = held.setdefault(piece, Content())
        if offset <= own.size:
            for extent in file.part(position + own.size - offset, position + size).extents:
                own.append(extent)
        position += size
    return held


_Run = tuple[int, int, int]
"""A `Place` that names its piece by number."""


class _Cutter:
    def __init__(self) -> None:
        self.pieces: list[Content] = []
        self._seen: dict[tuple[int, bytes], tuple[Extent, _Run]] = {}
        self._open: dict[str, int] = {}

    def add(self, path: Path) -> list[_Run]:
        """Gives each of a file's spans a place: that of an equal one, or else a new one."""
        self._open.clear()  # so that one format's changing headers spoil no other's piece
        runs = []
        for offset, size, is_content in spans_of(path):
            extent = Extent(path, offset, size)
            if not is_content:
                runs.append(self._append(extent, "headers"))
                continue
            twin, run = self._seen.get(sample := _sample(extent), (None, None))
            if not (twin and run and _are_equal(twin, extent)):
                run = self._append(extent, "small" if size < LEAST_BYTES else "large")
                self._seen.setdefault(sample, (extent, run))
            runs.append(run)
        return runs

    def _append(self, extent: Extent, kind: str) -> _Run:
        number = self._open.get(kind)
        if number is None or self.pieces[number].size >= LEAST_BYTES:
            number = self._open[kind] = len(self.pieces)
            self.pieces.append(Content())
        offset = self.pieces[number].size
        self.pieces[number].append(extent)
        return number, offset, extent.size


def _sample(extent: Extent) -> tuple[int, bytes]:
    """Returns a key that equal extents share, and others seldom."""
    whole = Content([extent])
    starts = (0, extent.size // 2, extent.size - _SAMPLE_BYTES)
    parts = (whole.part(start, start + _SAMPLE_BYTES).chunks() for start in starts)
    return extent.size, b"".join(chain.from_iterable(parts))


def _are_equal(one: Extent, other: Extent) -> bool:
    pairs = zip(Content([one]).chunks(), Content([other]).chunks(), strict=True)
    return all(ours == theirs for ours, theirs in pairs)


def _merged(places: Iterable[Place]) -> list[Place]:
    merged: list[Place] = []
    for place in places:
        last = merged[-1] if merged else None
        if last and (last.piece, last.offset + last.size) == (place.piece, place.offset):
            merged[-1] = last._replace(size=last.size + place.size)
        else:
            merged.append(place)
    return merged
