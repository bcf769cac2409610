"""Cuts a checkpoint's files into pieces that hold each tensor once, and joins them again.

Every byte of a file is kept, its headers too. So joining needs no library, and gives the certified
bytes whichever release or version of torch does it.
"""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

from unlearnd.data.content import Content, Extent
from unlearnd.store.artifacts.spans import spans_of

PIECES = "pieces"
"""The store's folder of pieces."""
LEAST_BYTES = 2**18
"""Smaller tensors are gathered into pieces of about this size, and smaller files are not cut."""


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


def cut(
    files: Mapping[str, Content],
    threads: Executor,
    sha256: Callable[[Content], str] = Content.sha256,
) -> Cut:
    """Cuts files at the bounds of their tensors. The first file decides how those are grouped."""
    cutter = _Cutter()
    runs = {name: cutter.add(file) for name, file in files.items()}
    digests = list(threads.map(sha256, cutter.pieces))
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
            own.extend(file.part(position + own.size - offset, position + size).extents)
        position += size
    return held


_Run = tuple[int, int, int]
"""A `Place` that names its piece by number."""


class _Cutter:
    def __init__(self) -> None:
        self.pieces: list[Content] = []
        self._seen: dict[tuple[Extent, ...], _Run] = {}
        self._open: dict[str, int] = {}

    def add(self, file: Content) -> list[_Run]:
        """Gives each of a file's spans a place: that of the same extents, or else a new one."""
        self._open.clear()  # so that one format's changing headers spoil no other's piece
        runs = []
        for offset, size, is_content in spans_of(file):
            extents = tuple(file.part(offset, offset + size).extents)
            if extents not in self._seen:
                kind = "headers" if not is_content else "small" if size < LEAST_BYTES else "large"
                self._seen[extents] = self._append(extents, kind)
            runs.append(self._seen[extents])
        return runs

    def _append(self, extents: Iterable[Extent], kind: str) -> _Run:
        number = self._open.get(kind)
        if number is None or self.pieces[number].size >= LEAST_BYTES:
            number = self._open[kind] = len(self.pieces)
            self.pieces.append(Content())
        piece = self.pieces[number]
        offset = piece.size
        piece.extend(extents)
        return number, offset, piece.size - offset


def _merged(places: Iterable[Place]) -> list[Place]:
    merged: list[Place] = []
    for place in places:
        last = merged[-1] if merged else None
        if last and (last.piece, last.offset + last.size) == (place.piece, place.offset):
            merged[-1] = last._replace(size=last.size + place.size)
        else:
            merged.append(place)
    return merged
