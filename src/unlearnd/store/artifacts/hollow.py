"""Lets a job write further formats of a checkpoint without writing its tensors again.

A *hollow* file has holes where it would repeat a stretch of the file that holds the weights. It
has another name than the whole file, so that nothing can mistake it for that. Hollow files exist
only in scratch folders: `Artifacts.put` stores the whole bytes.
"""

import json
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_CUR, BufferedWriter, FileIO
from pathlib import Path
from typing import IO, Any

from unlearnd.store.artifacts.content import Content, Extent
from unlearnd.store.artifacts.spans import Span, spans_of

_HOLLOW, _HOLES = ".hollow", ".holes"
_SAMPLE_BYTES, _COMPARED_BYTES = 64, 2**18


class _Writer(BufferedWriter):
    def __init__(self, path: Path, weights: mmap.mmap, spans: list[Span]) -> None:
        super().__init__(FileIO(path, "w"))
        self._weights = weights
        self._offsets: dict[tuple[int, bytes], list[int]] = {}
        for offset, size, _ in spans:
            start = weights[offset : offset + min(size, _SAMPLE_BYTES)]
            self._offsets.setdefault((size, start), []).append(offset)
        self.holes: list[tuple[int, int, int]] = []
        """The position of each hole, that of its bytes in the weights' file, and its size."""

    def write(self, data: Any) -> int:
        with memoryview(data) as given, given.cast("B") as view:
            for offset in self._offsets.get((len(view), bytes(view[:_SAMPLE_BYTES])), ()):
                if self._lies_at(offset, view):
                    self.holes.append((self.tell(), offset, len(view)))
                    self.seek(len(view), SEEK_CUR)
                    return len(view)
            return super().write(view)

    def _lies_at(self, offset: int, view: memoryview) -> bool:
        # `startswith` compares memory in bulk, where `==` would compare a view byte by byte.
        return all(
            self._weights[offset + at : offset + at + len(part)].startswith(part)
            for at in range(0, len(view), _COMPARED_BYTES)
            for part in [view[at : at + _COMPARED_BYTES]]
        )


@contextmanager
def writing(path: Path, weights: Path) -> Iterator[IO[bytes]]:
    """Opens a hollow file in the place of `path`. `weights` must lie beside it, and stay there.

    A write makes a hole if it is one whole tensor of `weights`, or that whole file. Nothing may be
    written over a hole.
    """
    whole = Content.of(weights)
    spans = [Span(0, whole.size), *(span for span in spans_of(whole) if span.is_content)]
    with (
        weights.open("rb") as source,
        mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        _Writer(path.with_name(path.name + _HOLLOW), mapped, spans) as file,
    ):
        yield file
    listed = {"weights": weights.name, "holes": sorted(file.holes)}
    path.with_name(path.name + _HOLES).write_text(json.dumps(listed), "utf-8")


def contents_in(folder: Path, prefix: str) -> dict[str, Content]:
    """Returns the bytes of each file whose name has this prefix, with any holes filled."""
    return {
        path.name.removesuffix(_HOLES): _filled(path) if path.suffix == _HOLES else Content.of(path)
        for path in folder.glob(f"{prefix}*")
        if path.suffix != _HOLLOW and path.is_file()
    }


def is_a_part(name: str, prefix: str) -> bool:
    """Tells whether a name is that of a hollow file with this prefix, or of its list of holes."""
    return name.startswith(prefix) and name.endswith((_HOLLOW, _HOLES))


def _filled(holes: Path) -> Content:
    listed = json.loads(holes.read_text("utf-8"))
    hollow, weights = holes.with_suffix(_HOLLOW), holes.with_name(listed["weights"])
    content = Content()
    for position, offset, size in listed["holes"]:
        written = Extent(hollow, content.size, position - content.size)
        content.extend([written, Extent(weights, offset, size)])
    content.extend([Extent(hollow, content.size, hollow.stat().st_size - content.size)])
    return content
