"""Pictures with a rotation tag, which a dataset holds both upright and as their files store them.

Some loaders follow the tag and others ignore it, so each model says which way it saw them. The
dataset's inputs are upright. A second file has those pictures that are different as stored, which
is all of them if the dataset then has another shape.
"""

import copy
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import AS_STORED_FILE, TAGGED_FILE, PreparedDataset


def tagged_rows(dataset: PreparedDataset) -> Mask:
    """Return the mask of the pictures whose tag turns or mirrors them."""
    if dataset.summary.stored_shape is None:
        return np.zeros(len(dataset), dtype=bool)
    return np.asarray(np.load(dataset.folder / TAGGED_FILE))


class _AsStored:
    """Acts as the array of a dataset's pictures, read without regard to their tags."""

    dtype = np.dtype(np.uint8)
    ndim = 4

    def __init__(self, dataset: PreparedDataset) -> None:
        summary, path = dataset.summary, dataset.folder / AS_STORED_FILE
        assert summary.stored_shape is not None
        channels, height, width = summary.stored_shape
        self.shape = (len(dataset), height, width, channels)
        self.differs = tagged_rows(dataset) | (summary.stored_shape != summary.input_shape)
        self._upright, self._places = dataset.inputs, np.cumsum(self.differs) - 1
        values = np.memmap(path, mode="r") if self.differs.any() else np.empty(0, np.uint8)
        self._stored = values.reshape(-1, height, width, channels)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Index) -> NDArray[np.uint8]:
        rows = np.atleast_1d(index)
        pictures, differs = np.empty((len(rows), *self.shape[1:]), np.uint8), self.differs[rows]
        pictures[differs] = self._stored[self._places[rows[differs]]]
        if not differs.all():
            pictures[~differs] = self._upright[rows[~differs]]
        return pictures.reshape(*np.shape(index), *self.shape[1:])


def as_stored(dataset: PreparedDataset) -> PreparedDataset:
    """Return a view of the dataset whose pictures are not turned by their tags."""
    if (shape := dataset.summary.stored_shape) is None:
        return dataset
    view = copy.copy(dataset)
    view.inputs = cast(NDArray[Any], _AsStored(dataset))
    view.summary = dataset.summary.model_copy(update={"input_shape": shape})
    return view


def copy_as_stored(dataset: PreparedDataset, keep: Mask, folder: Path) -> None:
    """Write the files of this module for a copy of the dataset that has only some rows."""
    if dataset.summary.stored_shape is None:
        return
    pictures = _AsStored(dataset)
    np.save(folder / TAGGED_FILE, tagged_rows(dataset)[keep])
    with (folder / AS_STORED_FILE).open("wb") as file:
        for row in np.flatnonzero(pictures.differs & keep):
            file.write(pictures[int(row)].tobytes())
