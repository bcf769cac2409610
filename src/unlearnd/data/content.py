"""Reads stretches of several local files as if they were one file."""

import hashlib
import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

_CHUNK_BYTES = 2**18  # it stays in the processor's cache


class Extent(NamedTuple):
    """A stretch of a local file."""

    path: Path
    offset: int
    size: int


class Content:
    """The bytes of some extents, one after the other."""

    def __init__(self, extents: Iterable[Extent] = ()) -> None:
        self.extents: list[Extent] = []
        self.size = 0
        self._starts: list[int] = []
        self.extend(extents)

    @classmethod
    def of(cls, path: Path) -> "Content":
        """Returns the bytes of a whole file."""
        return cls([Extent(path, 0, path.stat().st_size)])

    def extend(self, extents: Iterable[Extent]) -> None:
        """Adds extents at the end. One that continues the last is merged with it."""
        for path, offset, size in (extent for extent in extents if extent.size > 0):
            last = self.extents[-1] if self.extents else None
            if last and (last.path, last.offset + last.size) == (path, offset):
                self.extents[-1] = last._replace(size=last.size + size)
            else:
                self.extents.append(Extent(path, offset, size))
                self._starts.append(self.size)
            self.size += size

    def part(self, start: int, stop: int) -> "Content":
        """Returns the bytes from `start` up to `stop`."""
        found = Content()
        for number in range(max(0, bisect_right(self._starts, start) - 1), len(self.extents)):
            (path, offset, size), begins = self.extents[number], self._starts[number]
            if begins >= stop:
                break
            first, last = max(start - begins, 0), min(stop - begins, size)
            found.extend([Extent(path, offset + first, last - first)])
        return found

    def chunks(self, most: int = _CHUNK_BYTES) -> Iterator[bytes]:
        """Reads the bytes, at most `most` at a time."""
        for path, extents in groupby(self.extents, lambda extent: extent.path):
            with path.open("rb") as file:
                for _, offset, size in extents:
                    file.seek(offset)
                    for left in range(size, 0, -most):
                        chunk = file.read(wanted := min(left, most))
                        if len(chunk) < wanted:
                            raise EOFError(f"{path} has become shorter.")
                        yield chunk

    def equals(self, view: memoryview) -> bool:
        """Tells whether these are the bytes of `view`."""
        if self.size != len(view):
            return False
        done = 0
        # `startswith` compares memory in bulk, where `==` would compare a view byte by byte.
        return all(
            chunk.startswith(view[done : (done := done + len(chunk))]) for chunk in self.chunks()
        )

    def open(self) -> IO[bytes]:
        """Returns a file object that can seek, for a library to read."""
        return io.BufferedReader(_Reader(self))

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


class _Reader(io.RawIOBase):
    def __init__(self, content: Content) -> None:
        self._content, self._position = content, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._content.size)[whence]) < 0:
            raise OSError("A position lies before the start.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        read = b"".join(self._content.part(self._position, self._position + len(buffer)).chunks())
        buffer[: len(read)] = read
        self._position += len(read)
        return len(read)
