"""Packs, fingerprints and unpacks bundles: archives of whatever files a trainer wrote."""

import hashlib
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import safetensors.torch
import torch

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import TENSOR
from unlearnd.engine.models.checkpoints.fingerprints import fingerprint
from unlearnd.engine.models.checkpoints.folder import archive_members
from unlearnd.engine.models.checkpoints.reading import read_checkpoint

_NO_PART_OF_THE_MODEL = re.compile(
    r"metrics\.json|(.*/)?(checkpoint-\d+/.*|(optimizer|scheduler|rng_state\w*|training_args)\.\w+)"
)
_CODE = {".py", ".pyc", ".pyd", ".so", ".dll", ".dylib", ".sh", ".keras", ".h5"}
_PICKLES = {".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".dill"}


def is_bundle(path: Path) -> bool:
    """Tells whether a file is a zip or tar archive, and not one that torch saved."""
    with archive_members(path) as members:
        return bool(members) and not _is_torchs(list(members))


def _is_torchs(names: list[PurePosixPath]) -> bool:
    return len({name.parts[0] for name in names}) == 1 and any(
        name.parts[1:] == ("data.pkl",) and name.with_name("version") in names for name in names
    )


def files_of(bundle: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields each file's path and content. A folder that wraps all of them is taken off."""
    with archive_members(bundle) as members:
        if outside := [name for name in members if name.is_absolute() or ".." in name.parts]:
            raise InvalidInput(f"{str(outside[0])!r} points outside the archive. Pack it again.")
        is_wrapped = len({name.parts[0] for name in members}) == 1 and all(
            len(name.parts) > 1 for name in members
        )
        for name in sorted(members):
            if content := members[name]():
                with content:
                    yield "/".join(name.parts[is_wrapped:]), content


def pack(files: Mapping[str, Path | bytes], target: Path) -> None:
    """Zips files without their dates, so that the same files give the same bytes."""
    with zipfile.ZipFile(target, "w") as archive:
        for name, source in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            with archive.open(entry, "w", force_zip64=True) as member:
                if isinstance(source, bytes):
                    member.write(source)
                    continue
                with source.open("rb") as content:
                    shutil.copyfileobj(content, member)


def fingerprint_of_bundle(bundle: Path, scratch: Path) -> tuple[bytes, bool]:
    """Gives the fingerprint of the tensors in all of a bundle's files, and whether it has any.

    Without tensors each file counts as one. Only the largest is then a match by itself, since
    unrelated models may have equal settings.
    """
    tensors = b""
    files = []
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for name, content in files_of(bundle):
            if _NO_PART_OF_THE_MODEL.fullmatch(name):
                continue
            with (copy := Path(folder, "file")).open("w+b") as file:
                shutil.copyfileobj(content, file)
                size = file.tell()
                file.seek(0)
                files.append((size, hashlib.file_digest(file, "sha256").digest()[:8]))
            with suppress(InvalidInput):
                tensors += fingerprint(copy)
    if any(name.endswith(".distcp") for name, _ in files_of(bundle)):  # shards of each tensor
        with suppress(InvalidInput):
            tensors += fingerprint(bundle)
    if tensors:
        return tensors, True
    whole = [
        ([int.from_bytes(digest)] * 3, size if (size, digest) == max(files) else 0)
        for size, digest in files
    ]
    return np.array(whole, dtype=TENSOR).tobytes(), False


def save_plainly(checkpoint: Path, folder: Path, weights_key: str | None = None) -> Path:
    """Writes a checkpoint's weights alone to `model.safetensors` in a folder, and gives that."""
    weights = read_checkpoint(checkpoint, weights_key)
    copies = {key: tensor.contiguous().clone() for key, tensor in weights.items()}
    safetensors.torch.save_file(copies, target := folder / "model.safetensors", {"format": "pt"})
    return target


def unpack_safely(source: Path, folder: Path) -> None:
    """Writes uploaded weights into a folder, in forms whose loading runs none of their code.

    A checkpoint becomes `model.safetensors`. Of a bundle, torch's files are saved anew, and code
    and other pickles are left out.
    """
    if not is_bundle(source) or any(name.endswith(".distcp") for name, _ in files_of(source)):
        save_plainly(source, folder)
        return
    for name, content in files_of(source):
        if (target := folder / name).suffix.lower() in _CODE:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            shutil.copyfileobj(content, file)
        if _may_be_a_pickle(target):
            try:
                with warnings.catch_warnings(action="ignore"):
                    torch.save(torch.load(target, map_location="cpu", weights_only=True), target)
            except Exception:  # a foreign pickle can raise nearly anything
                target.unlink()


def _may_be_a_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(9)
    if path.suffix.lower() == ".safetensors" and start[8:] == b"{":
        return False
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".pkl") for name in archive.namelist())
    return path.suffix.lower() in _PICKLES or path.match("pytorch_*.bin") or start[:1] == b"\x80"
