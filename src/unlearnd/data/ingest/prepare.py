"""Reads a user's files once, into a prepared dataset."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.ingest.archives import DiskBudget
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.formats import identify
from unlearnd.data.ingest.from_arrays import write_arrays
from unlearnd.data.ingest.from_table import write_table
from unlearnd.data.ingest.keys import TEST
from unlearnd.data.ingest.pictures import write_pictures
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
    """Read a table, a picture archive or an `.npz` file into a prepared dataset in `folder`.

    `classes` gives the order of the model's outputs, and `holdout` splits off validation and test
    rows. Raises `InvalidInput`, with the cause and the fix, for a file that cannot be read.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # Not in the system's temporary folder, where a killed job would leave personal data behind.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        disk = DiskBudget(Path(scratch), max_unpacked_bytes)
        sources = [identify(file, "the file", disk)]
        if test_file:
            sources.append(replace(identify(test_file, "the test file", disk), split=TEST))
        if (content := sources[0].content) != sources[-1].content:
            raise InvalidInput(
                f"The file holds {content}, but the test file {sources[-1].content}. "
                "Save both in the same way."
            )
        options = options or ReadOptions()
        if options.generates:
            if content != "a table":
                raise InvalidInput(
                    f"The file holds {content}, and `generation` reads texts from a table. Save "
                    "them as JSON Lines or Parquet; the model's own tokenizer reads them."
                )
            options = options.model_copy(update={"task": "generation"})
        context = IngestContext(sources, folder, options, classes, holdout, disk, on_progress)
        draft = _WRITERS[content](context)
    return finish(folder, draft)
