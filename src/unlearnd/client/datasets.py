"""The client's calls on datasets."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from unlearnd.client import memory
from unlearnd.client.base import BaseClient, FileSource, id_of
from unlearnd.contracts.base import TaskName
from unlearnd.contracts.datasets import ColumnType, Dataset
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.resources import File

InMemory = Any
"""A DataFrame, a pair `(x, y)`, a torch or Hugging Face dataset, or a dict of them by split."""


class DatasetCalls(BaseClient):
    """The client's methods for adding, reading, changing and deleting datasets."""

    def add_dataset(
        self,
        file: FileSource | InMemory,
        *,
        name: str | None = None,
        test_file: FileSource | InMemory | None = None,
        classes: Sequence[str] | None = None,
        holdout: bool | Literal["auto"] = False,
        follows: Dataset | str | None = None,
        population: str | None = None,
        task: TaskName | None = None,
        label: str | Sequence[str] | None = None,
        id: str | InMemory | None = None,
        subject: str | Sequence[str] | InMemory | None = None,
        subject_pattern: str | None = None,
        text: str | Sequence[str] | None = None,
        prompt: str | None = None,
        completion: str | None = None,
        messages: str | None = None,
        inputs: Sequence[str] | None = None,
        split: str | None = None,
        columns: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        types: Mapping[str, ColumnType] | None = None,
        missing: Sequence[str] | None = None,
        label_map: Mapping[str, str] | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        quotes: bool | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        picture_size: int | Sequence[int] | None = None,
        channels: int | None = None,
    ) -> Dataset:
        """Uploads the data and waits until it is ready. Raises `Rejected` if it cannot be.

        `file` and `test_file` may be files, folders or data in memory. For data in memory, `id`
        and `subject` may also hold a value for each row. The options are the fields of
        `contracts.datasets.DatasetRequest`.
        """
        options: dict[str, Any] = {
            "classes": classes,
            "holdout": "auto" if holdout else None,
            "follows": follows.id if isinstance(follows, Dataset) else follows,
            "population": population,
            "task": task,
            "label": label,
            "id": id,
            "subject": subject,
            "subject_pattern": subject_pattern,
            "text": text,
            "prompt": prompt,
            "completion": completion,
            "messages": messages,
            "inputs": inputs,
            "split": split,
            "columns": columns,
            "ignore": ignore,
            "types": types,
            "missing": missing,
            "label_map": label_map,
            "separator": separator,
            "decimal": decimal,
            "quotes": quotes,
            "encoding": encoding,
            "sheet": sheet,
            "picture_size": picture_size,
            "channels": channels,
        }
        for key in ("classes", "label", "text", "ignore"):  # such as a LabelEncoder's classes_
            if hasattr(options[key], "tolist"):
                options[key] = list(map(str, options[key].tolist()))
        values = (id, None if memory.may_name_columns(subject) else subject)
        if not memory.is_in_memory(file) and any(map(memory.is_in_memory, values)):
            raise InvalidInput("For a file, `id` and `subject` are the names of its columns.")
        uploaded, implied = self._uploaded_data(file, "train", options)
        if test_file is not None:
            implied["test_file"] = self._uploaded_data(test_file, "test", options)[0].id
        body = options | implied | {"name": name or uploaded.name, "file": uploaded.id}
        dataset = self._http.send(Dataset, "POST", "/datasets", body)
        self._await_preparation(dataset)
        self._own_rows[dataset.id] = memory.tables.rows_to_keep(file, id)
        return self.dataset(dataset.id)

    @cached_property
    def _own_rows(self) -> dict[str, Any]:
        """A few rows of each DataFrame that this client added, for checking a model on them."""
        return {}

    def dataset(self, dataset: Dataset | str) -> Dataset:
        """Fetches a dataset's current state."""
        return self._http.call(Dataset, "GET", f"/datasets/{id_of(dataset)}")

    def datasets(self) -> Iterator[Dataset]:
        """Lists the project's datasets, newest first."""
        return self._http.pages(Dataset, "/datasets")

    def set_population(
        self, dataset: Dataset | str, population: str, *, with_requests: bool | None = None
    ) -> Dataset:
        """Sets the population that a dataset's subjects belong to, and so which requests apply.

        `with_requests` is as in `contracts.people.DatasetUpdate`.
        """
        body = {"population": population, "with_requests": with_requests}
        return self._http.send(Dataset, "PATCH", f"/datasets/{id_of(dataset)}", body)

    def delete_dataset(self, dataset: Dataset | str, *, files: bool = False) -> None:
        """Deletes a dataset and, with `files`, its uploads that nothing else uses."""
        self._http.read("DELETE", f"/datasets/{id_of(dataset)}", files=files or None)

    def _uploaded_data(
        self, source: FileSource | InMemory, split: str, options: dict[str, Any]
    ) -> tuple[File, dict[str, Any]]:
        """Uploads data, and returns the file with the read options that the data implies."""
        if not memory.is_in_memory(source):
            return self._uploaded_path(source), {}
        with tempfile.TemporaryDirectory() as scratch:
            path, implied = memory.save(source, split, options, Path(scratch))
            return self.upload(path), implied

    def _uploaded_path(self, source: FileSource) -> File:
        if isinstance(source, File) or not Path(source).is_dir():
            return self._uploaded(source)
        folder = Path(source).resolve()
        paths = list(_visible_files(folder))
        with tempfile.TemporaryDirectory() as scratch:
            packed = Path(scratch, f"{folder.name}.zip")
            # Not compressed: pictures already are.
            with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
                for done, path in enumerate(paths):
                    archive.write(path, path.relative_to(folder))
                    self._on_progress(f"packing {folder.name}", done / len(paths))
            return self.upload(packed)


def _visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Lists the files below a folder, except hidden ones.

    It follows symbolic links, because splits are often made of them, and skips links that loop.
    """
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        paths = sorted(Path(entry) for entry in entries if not entry.name.startswith("."))
    for path in paths:
        if path.is_dir():
            yield from _visible_files(path, (*above, real))
        else:
            yield path
