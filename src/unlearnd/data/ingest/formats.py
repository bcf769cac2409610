"""Detects a file's format from its content, and decompresses it if need be."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.ingest.archives import DiskBudget, Member, chunks_of, damage_errors, open_members
from unlearnd.data.ingest.filenames import is_table
from unlearnd.data.ingest.keys import TRAIN
from unlearnd.data.names import capital

Format = Literal["npz", "zip", "tar", "xlsx", "parquet", "text"]

_MOST_WRAPPINGS = 3
_COMPRESSED: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_UNSUPPORTED = {
    rb"\x93NUMPY": "a single .npy array",
    rb"\x80[\x02-\x05]": "a pickle, which runs code when it is opened",
    rb"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    rb"\x89HDF": "HDF5",
    rb"FEA1": "a Feather file of the first version",
    rb"SQLite format": "a SQLite database",
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "packed with 7-Zip, RAR or Zstandard",
    rb"\x89PNG|\xff\xd8\xff": "a single picture",
    rb"%PDF": "a PDF",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer, not the data (run `git lfs pull`)",
}
PICTURE_SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"),
    *(".heic", ".heif", ".avif", ".jp2", ".dcm"),
}
_PICTURE_START = (
    rb"(?s)\x89PNG|\xff\xd8\xff|GIF8|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|P[1-6]\s+[#\d]"
)
_ARROW_START = rb"(?s)ARROW1\0\0|\xff{4}.{3}\0.\0\0\0"
WHAT_WORKS = (
    "A dataset is a table (CSV, TSV, Parquet, JSON Lines or xlsx), a zip or tar of tables or of "
    "picture folders, or an .npz archive from numpy.savez."
)


@dataclass(frozen=True)
class Source:
    """A decompressed input file and its format."""

    path: Path
    format: Format
    title: str
    """The file's name in messages, such as `the test file`."""
    holds_tables: bool = False
    """Whether it is an archive of tables, and not of pictures."""
    constants: dict[str, str] = field(default_factory=dict)
    """Columns that the file lacks, with the value that all its rows have."""
    split: int = TRAIN
    """The split of its rows, unless the file itself says otherwise."""

    @property
    def content(self) -> str:
        """What the file holds, as messages say it: `arrays`, `pictures` or `a table`."""
        if self.format in ("zip", "tar") and not self.holds_tables:
            return "pictures"
        return "arrays" if self.format == "npz" else "a table"


def looks_like_picture(head: bytes) -> bool:
    """Return whether these first bytes are those of a picture file."""
    return re.match(_PICTURE_START, head) is not None


def identify(path: Path, title: str, disk: DiskBudget) -> Source:
    """Detect a file's format, after unpacking any compression or one-file archive around it."""
    for _ in range(_MOST_WRAPPINGS + 1):
        found = _identify_or_unwrap(path, title, disk)
        if isinstance(found, Source):
            return found
        path = found
    raise InvalidInput(f"{capital(title)} is an archive within archives. Pack it once.")


def _identify_or_unwrap(path: Path, title: str, disk: DiskBudget) -> Source | Path:
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise InvalidInput(f"{capital(title)} is empty. Export it again. {WHAT_WORKS}")
    for magic, opener in _COMPRESSED.items():
        if re.match(magic, head):
            return disk.unpack(chunks_of(partial(opener, path), title), title)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _identify_archive(Source(path, "zip", title), disk)
    if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head:
        return _identify_archive(Source(path, "tar", title), disk)
    if head.startswith(b"PAR1\x15"):
        return Source(path, "parquet", title)
    if re.match(_ARROW_START, head):
        return Source(_as_parquet(path, title, disk), "parquet", title)
    for magic, what in _UNSUPPORTED.items():
        if re.match(magic, head):
            raise InvalidInput(f"{capital(title)} is {what}. {WHAT_WORKS}")
    return Source(path, "text", title)


def _identify_archive(source: Source, disk: DiskBudget) -> Source | Path:
    path, title, is_zip = source.path, source.title, source.format == "zip"
    with open_members(path, is_zip, title, disk) as members:
        names = {str(member.path) for member in members}
        if is_zip and "xl/workbook.xml" in names:
            return Source(path, "xlsx", title)
        pictures = sum(member.path.suffix.lower() in PICTURE_SUFFIXES for member in members)
        if pictures > 1 or pictures == len(members):  # a single one may be a logo
            return source
        if is_zip and any(name.endswith(".npy") and "/" not in name for name in names):
            return Source(path, "npz", title)
        if len(members) == 1:
            return disk.unpack(chunks_of(members[0].open, title), title)
        has_tables = any(is_table(member.path, plain=True) for member in members)
        unnamed = (m for m in members if m.path.suffix.lower() not in PICTURE_SUFFIXES)
        return replace(source, holds_tables=has_tables and not any(map(_is_picture, unnamed)))


def _is_picture(member: Member) -> bool:
    with damage_errors(member.archive), member.open() as file:
        return not is_table(member.path, plain=True) and looks_like_picture(file.read(16))


def _as_parquet(path: Path, title: str, disk: DiskBudget) -> Path:
    """Rewrite an Arrow file, as Feather and Hugging Face's `save_to_disk` write them."""
    target, size = disk.new_file(), 0
    try:
        with pa.OSFile(str(path)) as file:
            file.seek(8 if file.read(6) == b"ARROW1" else 0)  # a file is a stream with a frame
            batches = pa.ipc.open_stream(file)
            with pq.ParquetWriter(target, batches.schema) as writer:
                for batch in batches:
                    batch.validate(full=True)
                    disk.check(size := size + batch.nbytes, title)
                    writer.write_batch(batch)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(
            f"{capital(title)} cannot be read as Arrow ({error}). Save it as Parquet."
        ) from error
    return target
