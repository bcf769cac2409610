"""Lets a job write a checkpoint's formats without writing any tensor that is on the disk already.

A *hollow* file has holes where it would repeat a stretch of another file. It has another name than
the whole file, so that nothing can mistake it for that. Hollow files may lie only at the top of a
scratch folder, where `Artifacts.put` finds them and stores the whole bytes.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import SEEK_CUR, BufferedWriter, FileIO
from pathlib import Path
from typing import IO, Any

import numpy as np

from unlearnd.data.content import Content, Extent

_HOLLOW, _HOLES = ".hollow", ".holes"

_Memory = tuple[int, int]
"""The address and the size of what was written."""


class Formats:
    """Opens the files of one checkpoint, whose tensors must not change until all are written.

    The first file has holes where it equals `earlier`. The others have them wherever the same
    memory is written again. Nothing may be written over a hole, or twice in the first file.
    """

    def __init__(self, earlier: Content | None = None) -> None:
        self._earlier, self._has_a_first = earlier or Content(), False
        self._written: dict[_Memory, tuple[list[Extent], memoryview]] = {}

    @contextmanager
    def writing(self, path: Path) -> Iterator[IO[bytes]]:
        """Opens a hollow file in the place of `path`."""
        hollow, holes = path.with_name(path.name + _HOLLOW), []

        def find(position: int, view: memoryview) -> list[Extent]:
            memory = np.frombuffer(view, np.uint8).ctypes.data, len(view)
            if self._has_a_first:
                found = self._written.get(memory, ([], None))[0]
            else:
                before = self._earlier.part(position, position + len(view))
                found = before.extents if before.equals(view) else []
                # The view keeps the memory from being used for anything else.
                self._written[memory] = found or [Extent(hollow, position, len(view))], view
            if found:
                holes.append((position, [(_name(p, path.parent), *rest) for p, *rest in found]))
            return found

        with _Writer(hollow, find) as file:
            yield file
        self._has_a_first = True
        path.with_name(path.name + _HOLES).write_text(json.dumps(sorted(holes)), "utf-8")


class _Writer(BufferedWriter):
    def __init__(self, path: Path, find: Callable[[int, memoryview], list[Extent]]) -> None:
        super().__init__(FileIO(path, "w"))
        self._find = find

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        if len(view) and self._find(self.tell(), view):
            self.seek(len(view), SEEK_CUR)
            return len(view)
        return super().write(view)


def _name(path: Path, folder: Path) -> str:
    """Names a file beside the hollow one relatively, so that they can be moved together."""
    return path.name if path.parent == folder else str(path.absolute())


def content_of(path: Path) -> Content:
    """Returns the bytes of a file, or those of the hollow file in its place."""
    if not (holes := path.with_name(path.name + _HOLES)).exists():
        return Content.of(path)
    hollow, content = path.with_name(path.name + _HOLLOW), Content()
    for position, extents in json.loads(holes.read_text("utf-8")):
        content.extend([Extent(hollow, content.size, position - content.size)])
        content.extend(Extent(path.parent / name, *rest) for name, *rest in extents)
    content.extend([Extent(hollow, content.size, hollow.stat().st_size - content.size)])
    return content


def replace(path: Path, whole: Path) -> None:
    """Moves a whole file into the place of a hollow one. The other formats keep their bytes."""
    path.with_name(path.name + _HOLES).unlink(missing_ok=True)
    shutil.move(whole, path)


def names_in(folder: Path, prefix: str) -> list[str]:
    """Lists the files whose names have this prefix. A hollow one has the whole file's name."""
    files = (p for p in folder.glob(f"{prefix}*") if p.is_file() and p.suffix != _HOLLOW)
    return [path.name.removesuffix(_HOLES) for path in files]


def is_a_part(name: str, prefix: str) -> bool:
    """Tells whether a name is that of a hollow file with this prefix, or of its list of holes."""
    return name.startswith(prefix) and name.endswith((_HOLLOW, _HOLES))
