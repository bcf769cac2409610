"""Reads a user's files once, into a prepared dataset."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.archives import Room
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.formats import identify
from unlearnd.data.from_arrays import write_arrays
from unlearnd.data.order import Order
from unlearnd.data.pictures import write_pictures
from unlearnd.data.tables import write_table
from unlearnd.data.writing import finish

_WRITERS = {"arrays": write_arrays, "pictures": write_pictures, "a table": write_table}


def prepare_dataset(
    file: Path,
    folder: Path,
    options: ReadOptions | None = None,
    *,
    test_file: Path | None = None,
    classes: list[str] | None = None,
    holdout: bool = False,
    max_unpacked_bytes: int | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> PreparedDataset:
    folder.mkdir(parents=True, exist_ok=True)
    # Not in the system's temporary folder, where a killed job would leave personal data behind.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        room = Room(Path(scratch), max_unpacked_bytes)
        first = identify(file, "the file", room)
        second = identify(test_file, "the test file", room) if test_file else None
        if second is not None and second.content != first.content:
            raise InvalidInput(
                f"The file holds {first.content}, but the test file {second.content}. "
                "Save both in the same way."
            )
        options = options or ReadOptions()
        order = Order(first, second, folder, options, classes, holdout, room, on_progress)
        draft = _WRITERS[first.content](order)
    return finish(folder, draft)
