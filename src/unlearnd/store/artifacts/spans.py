"""Finds where the tensors lie in a checkpoint's file, without reading their values.

Spans only suggest where to cut a file. They always cover all of it, so a format that is unknown
here is stored just as faithfully, though less of it is shared.
"""

import json
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from unlearnd.data.content import Content

_LONGEST_HEADER = 2**26
_ZIP_HEADER = struct.Struct("<26x2H")  # it ends in the lengths of two fields that follow it
_NOT_THE_FORMAT = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    struct.error,
    zipfile.BadZipFile,
)


class Span(NamedTuple):
    """A stretch of a file."""

    offset: int
    size: int
    is_content: bool = True
    """Whether it is a tensor or an archive's member, and not the format's own headers."""


def spans_of(content: Content) -> Iterator[Span]:
    """Yields a file's spans in order, with neither gaps nor overlaps."""
    end = content.size
    with content.open() as file:
        whole = Span(0, end)
        found = _members(file) if file.read(2) == b"PK" else _tensors(file, whole)
    done = 0
    for span in sorted(found or [whole]):
        if done <= span.offset < span.offset + span.size <= end:
            if span.offset > done:
                yield Span(done, span.offset - done, is_content=False)
            yield span
            done = span.offset + span.size
    if done < end:
        yield Span(done, end - done, is_content=False)


def _tensors(file: IO[bytes], within: Span) -> list[Span]:
    """Lists the tensors of a stretch in the format safetensors. Any other stretch has none."""
    with suppress(*_NOT_THE_FORMAT):
        file.seek(within.offset)
        length = int.from_bytes(file.read(8), "little")
        if length < min(within.size, _LONGEST_HEADER):
            header = json.loads(file.read(length))
            start = within.offset + 8 + length
            bounds = (header[key]["data_offsets"] for key in header.keys() - {"__metadata__"})
            return [Span(start + int(first), int(last) - int(first)) for first, last in bounds]
    return []


def _members(file: IO[bytes]) -> list[Span]:
    """Lists what a zip archive holds. In torch's format, each tensor is a member."""
    found: list[Span] = []
    with suppress(OSError, *_NOT_THE_FORMAT), zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            file.seek(member.header_offset)
            skipped = sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
            span = Span(file.tell() + skipped, member.compress_size)
            found += _tensors(file, span) or [span]
    return found
