"""Reads and writes archives of a `save_pretrained` folder. Nothing is unpacked to disk."""

import json
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.ingest.archives import DiskBudget
from unlearnd.engine.models.checkpoints.entries import Weights
from unlearnd.engine.models.checkpoints.stored import write_weights

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
HOLDS_AN_ADAPTER = (
    "holds a LoRA or other adapter, which would be left out of the model. Merge it first: "
    "`model.merge_and_unload().save_pretrained(folder)`, into an empty folder. Or upload the "
    "adapter's own folder as the checkpoint, with its base as `training.init`."
)
# In the order in which `from_pretrained` looks for them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_OF_AN_ADAPTER = (ADAPTER_WEIGHTS, "adapter_model.bin")
_SHARD = re.compile(r"(model|pytorch_model)-\d+-of-(\d+)\.(safetensors|bin)")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, NotImplementedError)

Opener = Callable[[], IO[bytes] | None]


def is_saved_folder(path: Path) -> bool:
    """Tells whether a file is a zip or tar archive that holds a model's or an adapter's config."""
    with archive_members(path) as members:
        return any(name.name in (CONFIG, ADAPTER_CONFIG) for name in members)


def is_adapter(path: Path) -> bool:
    """Tells whether a saved folder is a PEFT adapter's. Refuses one beside a whole model."""
    with _files(path) as files:
        has_a_model = any(name in _WEIGHTS or _SHARD.fullmatch(name) for name in files)
        if ADAPTER_CONFIG in files and has_a_model:
            raise InvalidInput(f"Beside a whole model, the folder {HOLDS_AN_ADAPTER}")
        return ADAPTER_CONFIG in files


def refuse_adapter(path: Path, what: str = "The folder") -> None:
    """Raises `InvalidInput` if a saved folder is, or holds, a PEFT adapter."""
    if is_adapter(path):
        raise InvalidInput(f"{what} {HOLDS_AN_ADAPTER}")


@contextmanager
def archive_members(path: Path) -> Iterator[dict[PurePosixPath, Opener]]:
    def visible(name: str) -> PurePosixPath | None:
        member = PurePosixPath(name.replace("\\", "/"))
        return None if "__MACOSX" in member.parts or member.name.startswith(".") else member

    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    try:
        if is_zip and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                listed = [m for m in zipped.infolist() if not (m.is_dir() or m.flag_bits & 1)]
                yield {n: partial(zipped.open, m) for m in listed if (n := visible(m.filename))}
        elif not is_zip and tarfile.is_tarfile(path):
            with tarfile.open(path) as tarred:
                files = [member for member in tarred if member.isfile()]
                yield {n: partial(tarred.extractfile, m) for m in files if (n := visible(m.name))}
        else:
            yield {}
    except _DAMAGE as error:
        raise InvalidInput("The archive is truncated or damaged. Upload it again.") from error


def check_tar_size(path: Path, most_bytes: int) -> None:
    """Refuses a tar archive that unpacks to more than `most_bytes`.

    It stops at the first header past the limit, before decompressing that member.
    """
    size = 0
    with suppress(*_DAMAGE), tarfile.open(path) as archive:
        for member in archive:
            DiskBudget(path.parent, most_bytes).check(size := size + member.size, "the file")


@contextmanager
def _files(path: Path) -> Iterator[dict[str, Opener]]:
    """Lists the files beside the archive's uppermost config.json.

    Deeper ones are ignored, because a Trainer keeps its checkpoints in subfolders.
    """
    with archive_members(path) as members:
        folders = sorted({name.parent for name in members if name.name in (CONFIG, ADAPTER_CONFIG)})
        uppermost = [f for f in folders if len(f.parts) == min(len(f.parts) for f in folders)]
        if len(uppermost) != 1:
            raise InvalidInput(
                f"The archive holds {len(uppermost)} saved models ({some(map(str, uppermost))}). "
                "Pack the one folder that save_pretrained wrote."
            )
        yield {name.name: opener for name, opener in members.items() if name.parent == uppermost[0]}


def _content(opener: Opener) -> bytes:
    file = opener()
    assert file is not None  # only regular files are listed
    with file:
        return file.read()


def read_files(path: Path, wanted: Callable[[str], object]) -> dict[str, bytes]:
    """Reads the `wanted` files of a saved folder."""
    with _files(path) as files:
        return {name: _content(opener) for name, opener in files.items() if wanted(name)}


def read_weight_files(path: Path) -> dict[str, bytes]:
    """Reads the files that `from_pretrained` would, and none that an earlier save left behind."""
    with _files(path) as files:
        explicit = _entry(files, CONFIG, "transformers_weights")
        usual = (*_WEIGHTS, *(_OF_AN_ADAPTER if ADAPTER_CONFIG in files else ()))
        chosen = str(explicit) if explicit else next(filter(files.__contains__, usual), None)
        if chosen is None:
            names = _shards_without_an_index(files)
        elif chosen.endswith(".index.json") and chosen in files:
            shards = _entry(files, chosen, "weight_map")
            if not (shards and isinstance(shards, dict)):
                raise InvalidInput(f"The folder's {chosen} lists no shards. Save the model again.")
            names = set(map(str, shards.values()))
        else:
            names = {chosen}
        if lacking := sorted(names - files.keys()):
            raise InvalidInput(
                f"The folder lacks the weights or shards {some(lacking)}. Copy all of it; if it is "
                "from a cache, pack the files and not their links."
            )
        return {name: _content(opener) for name, opener in files.items() if name in names}


def _entry(files: Mapping[str, Opener], name: str, key: str) -> object:
    """Gives an entry of a JSON file; `None` if there is none, or the file is no JSON object."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        return json.loads(_content(files[name]))[key]
    return None


def _shards_without_an_index(names: Iterable[str]) -> set[str]:
    """Gives the shards, if their names leave no doubt that they are those of one save."""
    found = [match for match in map(_SHARD.fullmatch, names) if match]
    shards = [match for match in found if match[3] == "safetensors"] or found
    if not shards:
        raise InvalidInput(
            "The folder has neither model.safetensors nor pytorch_model.bin. Save the whole model, "
            "or its adapter, with save_pretrained."
        )
    if {int(match[2]) for match in shards} != {len(shards)}:
        raise InvalidInput(
            f"The shards {some(sorted(match[0] for match in shards))} are not those of one whole "
            "save, and no index says which are the model. Save it again, into an empty folder."
        )
    return {match[0] for match in shards}


def write_folder(
    target: Path | IO[bytes],
    files: Mapping[str, bytes],
    weights: Weights,
    weights_name: str | None = None,
) -> None:
    """Zips the files and the weights, without dates, so the same model gives the same bytes."""

    def entry(name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(name)
        info.external_attr = 0o100644 << 16
        return info

    with zipfile.ZipFile(target, "w") as archive:
        for name in sorted(files):
            archive.writestr(entry(name), files[name])
        with archive.open(entry(weights_name or _WEIGHTS[0]), "w", force_zip64=True) as member:
            write_weights(weights, member)
