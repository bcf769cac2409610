"""Opens a checkpoint by its content. No code in it runs."""

import argparse
import pickletools
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput, some

Weights = dict[str, Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "weights")
_DEEPEST_WRAPPING = 5
_HOW_TO_SAVE = "Save it with torch.save(model.state_dict(), file) or as safetensors."


def read_checkpoint(path: Path) -> Weights:
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{":
        weights = _read_safetensors(path)
    elif start.startswith((b"PK", b"\x80")):
        weights = _unwrap(_read_torch(path))
    else:
        raise InvalidInput(
            "The checkpoint is neither safetensors nor a torch file. (ONNX cannot be used: its "
            f"export folds BatchNorm away.) {_HOW_TO_SAVE}"
        )
    _check_tensors(weights)
    return weights


def _read_safetensors(path: Path) -> Weights:
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise InvalidInput(
            f"The safetensors checkpoint is truncated or damaged ({error}). Upload it again."
        ) from error


def _harmless_extras() -> list[Any]:
    """What training scripts store beside the weights: their arguments, and numpy values."""
    scalar, array = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    number_types = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}
    return [
        *(argparse.Namespace, np.dtype, np.ndarray, scalar, array, *number_types),
        (scalar, "numpy.core.multiarray.scalar"),  # as numpy 1 names them
        (array, "numpy.core.multiarray._reconstruct"),
    ]


def _check_archive(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
        # torch does not verify checksums, and writes 0 where it was told to skip them.
        if all(m.CRC or not m.file_size for m in archive.infolist()) and archive.testzip():
            raise zipfile.BadZipFile
    if names & {"constants.pkl", "archive_format", "serialized_exported_program.json"}:
        raise InvalidInput(
            f"The checkpoint is TorchScript or .pt2, which run code when loaded. {_HOW_TO_SAVE}"
        )
    if "data.pkl" not in names:
        raise InvalidInput(f"The checkpoint is an archive, but not torch's. {_HOW_TO_SAVE}")


def _read_torch(path: Path) -> object:
    try:
        _check_archive(path)
        with (
            torch.serialization.safe_globals(_harmless_extras()),
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,  # given a path, torch would go by its suffix
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (InvalidInput, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        refused = re.search(r"GLOBAL (\S+)", str(error))
        if refused and _has_whole_pickles(path):
            raise InvalidInput(
                f"The checkpoint holds the Python object {refused[1]}, and loading that could "
                f"run code. {_HOW_TO_SAVE}"
            ) from error
        raise InvalidInput(
            f"The checkpoint is truncated, damaged or not a torch file. {_HOW_TO_SAVE}"
        ) from error


def _has_whole_pickles(path: Path) -> bool:
    """An old-format file that was cut off inside a name seems to ask for an unknown object."""
    if zipfile.is_zipfile(path):
        return True
    with path.open("rb") as file:
        try:
            for _ in range(4):  # three headers, then the object; `genops` only parses
                deque(pickletools.genops(file), maxlen=0)
        except ValueError:
            return False
    return True


def _unwrap(saved: object) -> Weights:
    for _ in range(_DEEPEST_WRAPPING):
        if not isinstance(saved, Mapping):
            break
        if _is_weights(saved):
            return {key: tensor.detach() for key, tensor in saved.items()}
        inner = [key for key in _WRAPPERS if isinstance(saved.get(key), Mapping)][:1]
        inner = inner or [key for key, value in saved.items() if _is_weights(value)]
        if len(inner) != 1:
            raise InvalidInput(
                f"The checkpoint has no single set of weights; it holds {some(saved)}. "
                + _HOW_TO_SAVE
            )
        saved = saved[inner[0]]
    raise InvalidInput(f"The checkpoint holds no named weights. {_HOW_TO_SAVE}")


def _is_weights(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in value.items())
    )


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
    if broken := [key for key, tensor in weights.items() if not tensor.float().isfinite().all()]:
        raise InvalidInput(
            f"The checkpoint has NaN or infinite values in: {', '.join(broken)}. "
            "Use one from before the training diverged."
        )


def same_weights(one: Weights, other: Weights) -> bool:
    """Whatever the keys and the file format, and to half precision."""

    def contents(weights: Weights) -> set[bytes]:
        return {t.half().numpy().tobytes() for t in weights.values() if t.ndim > 1}

    return contents(one) == contents(other)
