"""Writes the pictures that a table holds: as files in a column, or as the values of pixels."""

import io
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unlearnd.contracts.datasets import ColumnInfo, ReadOptions
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Floats
from unlearnd.data.cells import cells_of
from unlearnd.data.dataset import stored_name
from unlearnd.data.ingest.archives import Member
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.keys import Place
from unlearnd.data.ingest.pictures.decoding import Pixels, Shape, read_header, write_pixels
from unlearnd.data.ingest.tables.parquet import stored_pictures
from unlearnd.data.ingest.tables.spool import Spool
from unlearnd.data.names import fold
from unlearnd.data.notations import POINT

_PIXEL_NAME = re.compile(r"(?i)(pixel|pix|px)[ _.]?\d+(_\d+)?|\d+x\d+")
_FEWEST_PIXELS = 16


def write_stored_pictures(spools: list[Spool], context: IngestContext) -> Pixels:
    """Decode the tables' column of picture files into the inputs."""
    headers = [read_header(member, context.disk, required=True) for member in _members(spools)]
    return write_pixels(_members(spools), list(filter(None, headers)), context)


def _members(spools: list[Spool]) -> Iterator[Member]:
    for spool in spools:
        if spool.raw.pictures is None:
            raise InvalidInput(f"There are no pictures in {spool.title}. Give all files the same.")
        kept = set(spool.lines.tolist())
        for row, content in enumerate(stored_pictures(spool.source, spool.raw.pictures), 1):
            if row not in kept:
                continue
            if content is None:
                raise InvalidInput(
                    f"There is no picture in {spool.at(row)}, at most its path. Upload the folder "
                    "of pictures with the table in it, or give the client the dataset in memory."
                )
            yield Member(spool.title, PurePosixPath(spool.at(row)), partial(io.BytesIO, content))


def pixels_hint(features: list[ColumnInfo]) -> list[str]:
    """Return a warning if a table's features are named like the pixels of a picture."""
    named = sum(bool(_PIXEL_NAME.fullmatch(feature.name)) for feature in features)
    if named < _FEWEST_PIXELS:
        return []
    side = math.isqrt(named)
    size = f'"picture_size": {side}' if side**2 == named else "`picture_size`"
    return [
        f"{named} columns are named like pixels, and reach a model as a flat row. For a model "
        f"that takes pictures, add the dataset again with {size}."
    ]


def pixel_columns(features: list[ColumnInfo]) -> list[ColumnInfo]:
    """Choose the features named like pixels, in the order of their numbers, or else all."""

    def numbers(feature: ColumnInfo) -> list[int]:
        return list(map(int, re.findall("[0-9]+", feature.name)))

    named = [feature for feature in features if _PIXEL_NAME.fullmatch(feature.name)]
    if named or all(feature.name.isdigit() for feature in features):
        return sorted(named or features, key=numbers)
    return [feature for feature in features if fold(feature.name) == "pixels"] or features


class PixelRows:
    """Turns a table's features into pictures: a column for each value, or one that lists them."""

    def __init__(self, features: list[ColumnInfo], first: pa.Array, options: ReadOptions) -> None:
        """`first` holds some values of the first feature."""
        assert options.picture_size is not None
        self._names = [stored_name(feature) for feature in features]
        self._listed = len(features) == 1 and features[0].type == "category"
        count = len(_split(first[:1])[0]) if self._listed else len(features)
        height, width = options.picture_size
        channels = options.channels or (3 if count == 3 * height * width else 1)
        self.shape: Shape = (height, width, channels)
        words = [] if self._listed else [f.name for f in features if f.type != "number"]
        if count != math.prod(self.shape) or words:
            others = words or [f.name for f in features if not _PIXEL_NAME.fullmatch(f.name)]
            such = f", such as {some(others, 5)}" if others else ""
            raise InvalidInput(
                f"`picture_size` makes the features pixels, and needs {math.prod(self.shape)} "
                f"numbers a row, but there are {count} values. Leave out `picture_size`, correct "
                f"it, or `ignore` columns that are no pixels{such}."
            )

    def read(self, batch: dict[str, pa.Array], place: Place) -> NDArray[np.uint8]:
        """Return the pixels of a batch's pictures, as one flat row each."""
        values = self._values([batch[name] for name in self._names], place)
        if (bad := ~((values >= 0) & (values <= 255) & (values == np.round(values)))).any():
            row, column = np.argwhere(bad)[0].tolist()
            raise InvalidInput(
                f"A pixel in {place(row)} is {values[row, column]:g}. With `picture_size`, each is "
                "a whole number from 0 to 255. Upload other values as an .npz file, in the shape "
                "that the model takes."
            )
        return values.astype(np.uint8)

    def _values(self, columns: list[pa.Array], place: Place) -> Floats:
        if not self._listed:
            return np.stack(list(map(cells_of, columns)), axis=1)
        lists, count = _split(columns[0]), math.prod(self.shape)
        lengths = np.asarray(pc.list_value_length(lists))
        if (odd := lengths != count).any():
            raise InvalidInput(
                f"The picture in {place(int(odd.argmax()))} has {lengths[odd][0]} values, not "
                f"{count}. Give every row a whole picture."
            )
        return POINT.read(lists.flatten()).reshape(-1, count)


def _split(cells: pa.Array) -> pa.Array:
    bare = pc.replace_substring_regex(cells.fill_null(""), r'[][\\",;]', " ")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(bare))
