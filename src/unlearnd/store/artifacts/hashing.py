"""Hashes local files, and remembers the results so that a large file is not read for every use."""

import threading
import time
import zipfile
import zlib
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

from unlearnd.data.content import Content
from unlearnd.proof.canonical import file_digest

_BYTES_A_SECOND_OF_TRUST = 2**20
_LEAST_SECONDS_OF_TRUST = 5  # a job and its download read each of a large model's pieces four times
_MOST_FILES = 4096
_CLOCK_TICK_NS = 10**9  # the coarsest that a file system's times are


@dataclass(frozen=True)
class _Seen:
    stamp: tuple[int, ...]
    until: float
    sha256: str


class RecentDigests:
    """Remembers the digests of files that were found intact.

    Any write changes a file's ctime, which no program can set back. A fault of the disk changes
    nothing, so a digest also expires, after one second for each MiB of the file, or a few seconds.
    """

    def __init__(self) -> None:
        self._seen: OrderedDict[Path, _Seen] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, path: Path) -> str | None:
        """Returns the digest of a file that was intact a moment ago, and is unchanged."""
        seen = self._seen.get(path)
        if seen and time.monotonic() < seen.until and path.exists() and _stamp(path) == seen.stamp:
            return seen.sha256
        return None

    def sha256(self, content: Content) -> str:
        """Computes a digest, unless the content is one whole file whose digest `get` has."""
        path = content.extents[0].path
        is_whole = content.extents == Content.of(path).extents
        return (is_whole and self.get(path)) or content.sha256()

    def check(self, path: Path, expected: str | None) -> str | None:
        """Reads a file, and returns its digest, or None if it is not intact."""
        before, began, stamp = path.stat(), time.time_ns(), _stamp(path)
        sha256 = file_digest(path)
        is_intact = sha256 == expected if expected else _passes_its_own_checksums(path)
        with self._lock:
            self._seen.pop(path, None)
            # A write in the same tick as the last one would leave the stamp as it is.
            if is_intact and began - before.st_ctime_ns > _CLOCK_TICK_NS:
                trust = max(_LEAST_SECONDS_OF_TRUST, before.st_size / _BYTES_A_SECOND_OF_TRUST)
                until = time.monotonic() + trust
                self._seen[path] = _Seen(stamp, until, sha256)
            if len(self._seen) > _MOST_FILES:
                self._seen.popitem(last=False)
        return sha256 if is_intact else None


def _stamp(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _passes_its_own_checksums(path: Path) -> bool:
    """Checks the CRCs of a format that is a zip archive. They show damage, though not a swap."""
    if path.suffix not in (".pt", ".zip"):
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        return False
