"""Checks input arrays and copies them, a chunk at a time, into the dataset's one input file."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearnd.contracts.datasets import InputArray
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import EXACT_IN_FLOAT32, Hashes
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.npz import StoredArray
from unlearnd.data.writing import append_inputs, inputs_file

_MOST_CHANNELS = 4


@dataclass(frozen=True)
class WrittenInputs:
    """Describes the inputs that were written: their shape, kind and each row's hash."""

    shape_for_model: list[int]
    pictures: bool
    fingerprints: Hashes
    arrays: list[InputArray] = field(default_factory=list)


def _check_alike(arrays: list[StoredArray], fewest_axes: int = 2) -> None:
    first = arrays[0]
    for array in arrays:
        if not array.dtype.hasobject and array.dtype.kind not in "fiub":
            raise InvalidInput(f"{array.name} has type {array.dtype}. Inputs must be numbers.")
        if len(array.shape) < fewest_axes or 0 in array.shape:
            raise InvalidInput(
                f"{array.name} has shape {array.shape}. It needs one or more values for each "
                "row; for a single feature use .reshape(-1, 1)."
            )
        if array.shape[1:] != first.shape[1:]:
            raise InvalidInput(
                f"Rows of {array.name} have shape {array.shape[1:]}, but those of {first.name} "
                f"{first.shape[1:]}. Give all splits the same shape."
            )
        if (array.dtype == np.uint8) != (first.dtype == np.uint8):
            raise InvalidInput(
                f"{first.name} is {first.dtype} and {array.name} is {array.dtype}, so only one "
                "would be scaled as pictures. Give all splits the same type."
            )


def _as_nhwc(chunk: NDArray[Any], name: str) -> NDArray[Any]:
    if chunk.ndim == 3:
        return chunk[..., None]
    if chunk.ndim == 4 and chunk.shape[3] <= _MOST_CHANNELS:
        return chunk
    if chunk.ndim == 4 and chunk.shape[1] <= _MOST_CHANNELS:
        return chunk.transpose(0, 2, 3, 1)
    raise InvalidInput(
        f"{name} is uint8, which means pictures, but its rows have shape {chunk.shape[1:]}. "
        "Reshape pictures to NHW or NHWC; save other values as float32."
    )


def _check_finite(chunk: NDArray[Any], name: str, first_row: int) -> None:
    with np.errstate(over="ignore"):
        finite = np.isfinite(chunk.astype(np.float32, copy=False))
    if not finite.all():
        rows = first_row + np.flatnonzero(~finite.reshape(len(chunk), -1).all(axis=1))
        raise InvalidInput(
            f"{name} holds NaN, infinity or values beyond float32, in rows {some(rows.tolist())}. "
            "Fill them in as you did for training."
        )


def write_inputs(arrays: list[StoredArray], context: IngestContext) -> WrittenInputs:
    """Check the splits' input arrays and write them as one file, with pictures as NHWC."""
    _check_alike(arrays)
    first = arrays[0]
    pictures = bool(first.dtype == np.uint8)
    row_shape = first.shape[1:]
    if pictures:
        row_shape = _as_nhwc(np.empty((0, *row_shape)), first.name).shape[1:]
    dtype = np.result_type(*(array.dtype for array in arrays)).newbyteorder("=")
    if dtype.kind != "f" and not pictures:
        dtype = np.dtype(np.int64)
    elif dtype.itemsize > 8:
        dtype = np.dtype(np.float64)
    rows = sum(array.shape[0] for array in arrays)

    fingerprints = []
    with inputs_file(context.folder, dtype, (rows, *row_shape)) as file:
        for array in arrays:
            done = 0
            for chunk in array.chunks():
                if chunk.dtype.kind == "f":
                    _check_finite(chunk, array.name, done)
                stored = _as_nhwc(chunk, array.name) if pictures else chunk
                fingerprints.append(append_inputs(stored.astype(dtype, copy=False), file))
                done += len(chunk)
    shape = [row_shape[2], *row_shape[:2]] if pictures else list(row_shape)
    return WrittenInputs(shape, pictures, np.concatenate(fingerprints))


def write_side_by_side(
    inputs: dict[str, list[StoredArray]], context: IngestContext
) -> WrittenInputs:
    """Write several inputs, each given as its splits' arrays, flattened into one row.

    The rows are int64 if all inputs are integers, and else float32, as a model gets them.
    """
    listed = []
    for name, arrays in inputs.items():
        _check_alike(arrays, fewest_axes=1)
        integers = all(array.dtype.kind != "f" for array in arrays)
        listed.append(InputArray(name=name, shape=list(arrays[0].shape[1:]), integers=integers))
    dtype = np.dtype(np.int64 if all(array.integers for array in listed) else np.float32)
    splits = list(zip(*inputs.values(), strict=True))
    rows = sum(split[0].shape[0] for split in splits)
    width = sum(math.prod(array.shape) for array in listed)

    fingerprints = []
    with inputs_file(context.folder, dtype, (rows, width)) as file:
        for split in splits:
            step = min(array.rows_a_chunk for array in split)
            for number, chunks in enumerate(zip(*(a.chunks(step) for a in split), strict=True)):
                for array, chunk in zip(split, chunks, strict=True):
                    _check_storable(chunk, array.name, number * step, dtype)
                stored = np.hstack([c.reshape(len(c), -1).astype(dtype) for c in chunks])
                fingerprints.append(append_inputs(stored, file))
    context.warnings.extend(
        f"{name} is uint8, but one of several inputs is not scaled as pictures are. A model gets "
        "its integers; save it as the floats that the model was trained on."
        for name, arrays in inputs.items()
        if arrays[0].dtype == np.uint8 and len(arrays[0].shape) > 2
    )
    return WrittenInputs([width], False, np.concatenate(fingerprints), listed)


def _check_storable(chunk: NDArray[Any], name: str, first_row: int, dtype: np.dtype[Any]) -> None:
    if chunk.dtype.kind == "f":
        _check_finite(chunk, name, first_row)
        return
    largest = EXACT_IN_FLOAT32 if dtype.kind == "f" else np.iinfo(np.int64).max
    if max(int(chunk.max()), -int(chunk.min())) > largest:
        raise InvalidInput(
            f"{name} holds integers beyond {largest}, which would lose digits beside the other "
            "inputs. Number its values from 0 or, if they are amounts, save it as float32."
        )
