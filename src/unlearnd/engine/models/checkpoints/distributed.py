"""Reads what Accelerate, FSDP and DeepSpeed save: a zipped folder, or the part of one process."""

import io
import json
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from torch import Tensor

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.engine.models.checkpoints.entries import HOW_TO_SAVE, Weights

_GATHER = (
    "Save the gathered weights: `accelerator.get_state_dict(model)`, FSDP's full state dict, or "
    "what DeepSpeed's zero_to_fp32.py writes. The folder of torch.distributed.checkpoint works too."
)
ONE_SHARD = f"The checkpoint holds one process's shard of the weights, as FSDP keeps it. {_GATHER}"
_METADATA = ".metadata"
_WEIGHTS = re.compile(
    r"(pytorch_)?model\w*\.(safetensors|bin)(\.index\.json)?|\w*mp_rank_\d+_model_states\.pt"
)
_OF_ONE_PROCESS = re.compile(r"zero_pp_rank_.*|.*_rank\d+\.bin")
_FLAT_PARAMETER = re.compile(r"(.*\.)?_?flat_param(_\d+)?")

Load = Callable[[IO[bytes]], Any]
"""Safely loads a safetensors or torch file."""


def is_zipped_folder(path: Path) -> bool:
    """Tells whether a file is a zip archive that torch did not write."""
    with path.open("rb") as file:
        if file.read(2) != b"PK" or not zipfile.is_zipfile(file):
            return False
    with _opened(path) as archive:
        names = {PurePosixPath(name).name for name in archive.namelist()}
    return names.isdisjoint(("data.pkl", "archive_format", "serialized_exported_program.json"))


def read_zipped_folder(path: Path, load: Load) -> object:
    """Gives what the folder's one set of weights was saved as, with its shards put together."""
    with _opened(path) as archive:
        found = _weights_among([PurePosixPath(name) for name in archive.namelist()])

        def beside(name: str) -> bytes:
            return archive.read(str(found.with_name(name)))

        if found.name == _METADATA:
            return _assembled(beside, load)
        if found.suffix != ".json":
            return load(io.BytesIO(beside(found.name)))
        file_of = json.loads(beside(found.name))["weight_map"]
        shards = {name: load(io.BytesIO(beside(name))) for name in set(file_of.values())}
        return {key: shards[name][key] for key, name in file_of.items()}


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (InvalidInput, MemoryError):
        raise
    except Exception as error:  # a damaged index can raise nearly anything
        raise InvalidInput(
            f"The checkpoint is truncated or damaged, or lacks a shard ({str(error)[:200]}). "
            "Upload it again, with the files of every process."
        ) from error


def _weights_among(paths: list[PurePosixPath]) -> PurePosixPath:
    found = [
        path
        for path in paths
        if _WEIGHTS.fullmatch(path.name)
        or (path.name == _METADATA and not path.parent.name.startswith("optim"))
    ]
    whole = [path for path in found if not _OF_ONE_PROCESS.fullmatch(path.name)]
    if found and not whole:
        raise InvalidInput(
            f"The folder holds a shard for each process, as DeepSpeed's ZeRO-3 or FSDP keep them. "
            f"{_GATHER}"
        )
    if not whole:
        raise InvalidInput(
            "The checkpoint is an archive, but not torch's, and no folder that save_pretrained, "
            f"Accelerate or torch.distributed.checkpoint wrote. {HOW_TO_SAVE}"
        )
    if len(whole) > 1:
        names = (str(path.parent if path.name == _METADATA else path) for path in whole)
        raise InvalidInput(
            f"The folder holds several sets of weights: {some(names)}. Upload the one that you use."
        )
    return whole[0]


class _Record:
    """Stands for every class in a pickle, and only keeps the attributes."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _RecordsOnly(pickle.Unpickler):
    """Imports nothing that a pickle names. torch's own reader would run whatever it asks for."""

    def find_class(self, module: str, name: str) -> type:
        return tuple if (module, name) == ("torch", "Size") else type(name, (_Record,), {})


def _assembled(read: Callable[[str], bytes], load: Load) -> dict[str, Any]:
    """Puts the tensors of a torch.distributed.checkpoint together, without the optimiser's."""
    metadata = _RecordsOnly(io.BytesIO(read(_METADATA))).load()
    paths = {
        key: tuple(map(str, (metadata.planner_data or {}).get(key, [key])))
        for key, entry in metadata.state_dict_metadata.items()
        if hasattr(entry, "chunks")
    }
    chunks: dict[str, dict[tuple[int, ...], Tensor]] = {
        key: {} for key, path in paths.items() if not any("optim" in name for name in path[:-1])
    }
    stored = [
        (index, place) for index, place in metadata.storage_data.items() if index.fqn in chunks
    ]
    for file in {place.relative_path for _, place in stored}:
        content = read(file)
        for index, place in (each for each in stored if each[1].relative_path == file):
            piece = io.BytesIO(content[place.offset : place.offset + place.length])
            chunks[index.fqn][index.offset] = load(piece)
    saved: dict[str, Any] = {}
    for key, own in chunks.items():
        *outer, last = paths[key]
        inside = saved
        for name in outer:
            inside = inside.setdefault(name, {})
        inside[last] = _joined(key, metadata.state_dict_metadata[key].size, own)
    return saved


def _joined(key: str, shape: tuple[int, ...], chunks: dict[tuple[int, ...], Tensor]) -> Tensor:
    if sum(chunk.numel() for chunk in chunks.values()) != math.prod(shape):
        raise ValueError(f"the parts of {key} do not add up")
    whole = next(iter(chunks.values())).new_zeros(shape)
    for offsets, chunk in chunks.items():
        if chunk.numel():
            spans = zip(offsets, chunk.shape, strict=True)
            whole[tuple(slice(start, start + size) for start, size in spans)] = chunk
    return whole


def whole_tensors(weights: Weights) -> Weights:
    """Gives the weights as plain tensors. It refuses shards, and placeholders without values."""
    local = {key: getattr(tensor, "_local_tensor", tensor) for key, tensor in weights.items()}
    if any(local[k].shape != t.shape or _FLAT_PARAMETER.fullmatch(k) for k, t in weights.items()):
        raise InvalidInput(ONE_SHARD)
    empty = [key for key, tensor in local.items() if tensor.shape == (0,)]
    # A module may keep an empty tensor of its own, to know its device.
    if len(empty) == len(local) or any(re.search(r"(weight|bias)\w*$", key) for key in empty):
        raise InvalidInput(
            f"The checkpoint has no values for {some(empty, 3)}, only empty placeholders. "
            f"DeepSpeed's ZeRO-3 and FSDP leave those for weights that are sharded. {_GATHER}"
        )
    return local


def refuse_flattened(given: Weights, wanted: Weights) -> None:
    """Refuses a checkpoint that has vectors wherever its shapes are not the network's."""
    odd = [key for key, tensor in given.items() if tensor.shape != wanted[key].shape]
    if all(given[key].ndim == 1 for key in odd) and any(wanted[key].ndim > 1 for key in odd):
        raise InvalidInput(
            f"The checkpoint has flat vectors for {some(odd, 3)}. FSDP and DeepSpeed's ZeRO-3 "
            f"leave those for weights that are sharded. {_GATHER}"
        )
