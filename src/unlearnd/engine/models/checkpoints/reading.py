"""Reads a checkpoint, detecting its format from its content. No code in it runs."""

import importlib
import io
import pickletools
import re
import warnings
import zipfile
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import IO

import safetensors.torch
import torch
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.checkpoints import distributed
from unlearnd.engine.models.checkpoints.entries import HOW_TO_SAVE, sets_in, take
from unlearnd.engine.models.checkpoints.entries import Weights as Weights
from unlearnd.engine.models.checkpoints.extras import foreign_among, harmless_extras, unsafe_names
from unlearnd.engine.models.checkpoints.folder import is_saved_folder, read_weight_files

_OR_A_MODULE = "For a class of your own, pass the module to the Python client's add_model."


def read_checkpoint(path: Path, weights_key: str | None = None) -> Weights:
    """Reads the tensors of a safetensors file, a torch file or an archive of a saved folder.

    `weights_key` chooses among several sets of weights. Raises `InvalidInput` if the file is
    damaged, could run code, or holds tensors that cannot be used.
    """
    if is_saved_folder(path):
        weights = take(_read_folder(path), weights_key)[0]
    else:
        weights = take(_saved_in(path), weights_key)[0]
    weights = distributed.whole_tensors(weights)
    _check_tensors(weights)
    return weights


def map_checkpoint(path: Path) -> Weights:
    """Works like `read_checkpoint` for a file that will not change, and copies no safetensors."""
    if is_safetensors(path):
        with suppress(safetensors.SafetensorError, RuntimeError):  # the next read says why
            _check_tensors(weights := take(safetensors.torch.load_file(path), None)[0])
            return weights
    return read_checkpoint(path)


def is_safetensors(path: Path) -> bool:
    """Tells whether a file begins as safetensors do, whatever its name."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def sets_of_weights(path: Path) -> tuple[str | None, list[str]]:
    """Gives the entry of a file that `read_checkpoint` takes, and its other sets of weights."""
    if is_safetensors(path):
        return None, []
    saved = _saved_in(path)
    taken = take(saved, None)[1]
    return taken, [name for name, _ in sets_in(saved) if name != taken]


def _saved_in(path: Path) -> object:
    if distributed.is_zipped_folder(path):
        return distributed.read_zipped_folder(path, _load)
    with path.open("rb") as file:
        return _load(file)


def _read_folder(path: Path) -> Weights:
    shards = read_weight_files(path)
    read = (_read(io.BytesIO(shards.pop(name))) for name in sorted(shards))
    return {key: tensor for shard in read for key, tensor in shard.items()}


def _read(file: IO[bytes]) -> Weights:
    return take(_load(file), None)[0]


def _load(file: IO[bytes]) -> object:
    start = file.read(9)
    file.seek(0)
    if start[8:] == b"{":
        return _read_safetensors(file)
    if start.startswith((b"PK", b"\x80")):
        return _read_torch(file)
    raise InvalidInput(
        "The checkpoint is neither safetensors nor a torch file. (ONNX cannot be used: its export "
        f"folds BatchNorm away.) {HOW_TO_SAVE} {_OR_A_MODULE}"
    )


def _read_safetensors(file: IO[bytes]) -> Weights:
    try:
        return safetensors.torch.load(file.read())
    except (safetensors.SafetensorError, KeyError) as error:
        raise InvalidInput(
            f"The safetensors checkpoint is truncated or damaged ({error}). Upload it again."
        ) from error


def _check_archive(file: IO[bytes]) -> None:
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
        # torch does not verify checksums, and writes 0 where it was told to skip them.
        if all(m.CRC or not m.file_size for m in archive.infolist()) and archive.testzip():
            raise zipfile.BadZipFile
    if names & {"constants.pkl", "archive_format", "serialized_exported_program.json"}:
        raise InvalidInput(
            "The checkpoint is TorchScript or .pt2, which run code when loaded. "
            f"{HOW_TO_SAVE} {_OR_A_MODULE}"
        )
    if "data.pkl" not in names:
        raise InvalidInput(f"The checkpoint is an archive, but not torch's. {HOW_TO_SAVE}")


def _read_torch(file: IO[bytes]) -> object:
    foreign: list[str] = []
    try:
        _check_archive(file)
        named = unsafe_names(file)
        if any(name.endswith(".ShardedTensor") for name in named):
            raise InvalidInput(distributed.ONE_SHARD)
        if any(name.endswith(".DTensor") for name in named):
            importlib.import_module("torch.distributed.tensor")  # it declares its classes safe
        foreign = foreign_among(named)
        file.seek(0)
        with (
            torch.serialization.safe_globals(harmless_extras(foreign)),
            warnings.catch_warnings(action="ignore"),
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (InvalidInput, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        refused = re.findall(r"GLOBAL (\S+)", str(error)) or foreign
        if refused and _has_whole_pickles(file):
            raise InvalidInput(
                f"The checkpoint holds the Python object {refused[0]}, and loading that could "
                f"run code. {HOW_TO_SAVE} {_OR_A_MODULE}"
            ) from error
        raise InvalidInput(
            f"The checkpoint is truncated, damaged or not a torch file. {HOW_TO_SAVE}"
        ) from error


def _has_whole_pickles(file: IO[bytes]) -> bool:
    """Tells whether a torch file's pickles are complete.

    An old-format file that was cut off inside a name seems to ask for an unknown object.
    """
    if zipfile.is_zipfile(file):
        return True
    file.seek(0)
    try:
        for _ in range(4):  # three headers, then the object; `genops` only parses
            deque(pickletools.genops(file), maxlen=0)
    except ValueError:
        return False
    return True


def _check_tensors(weights: Weights) -> None:
    unusual = [
        key
        for key, tensor in weights.items()
        if tensor.layout != torch.strided
        or tensor.is_quantized
        or tensor.is_complex()
        or tensor.is_meta
        or tensor.is_nested
    ]
    if unusual:
        raise InvalidInput(
            f"The checkpoint has sparse, quantised, complex or empty tensors: {', '.join(unusual)}."
            " Save the dense floating-point model."
        )
    if broken := [key for key, tensor in weights.items() if not is_finite(tensor)]:
        raise InvalidInput(
            f"The checkpoint has NaN or infinite values in: {', '.join(broken)}. "
            "Use one from before the training diverged."
        )


def is_finite(tensor: Tensor) -> bool:
    """Tells whether all values are finite. A finite sum shows that several times faster."""
    values = tensor.float()
    return bool(values.sum().isfinite() or values.isfinite().all())


def same_weights(one: Weights, other: Weights) -> bool:
    """Tells whether two checkpoints hold the same matrices, to half precision, under any keys."""

    def contents(weights: Weights) -> set[bytes]:
        return {t.half().numpy().tobytes() for t in weights.values() if t.ndim > 1}

    return contents(one) == contents(other)
