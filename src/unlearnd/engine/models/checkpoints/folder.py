"""Reads and writes archives of a `save_pretrained` folder. Nothing is unpacked to disk."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.ingest.archives import DiskBudget

CONFIG = "config.json"
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, NotImplementedError)

Opener = Callable[[], IO[bytes] | None]


def is_saved_folder(path: Path) -> bool:
    """Tells whether a file is a zip or tar archive that holds a config.json."""
    with _members(path) as members:
        return any(name.name == CONFIG for name in members)


@contextmanager
def _members(path: Path) -> Iterator[dict[PurePosixPath, Opener]]:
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


def read_files(path: Path, wanted: Callable[[str], object]) -> dict[str, bytes]:
    """Reads the `wanted` files beside the archive's uppermost config.json.

    Deeper ones are ignored, because a Trainer keeps its checkpoints in subfolders.
    """
    with _members(path) as members:
        folders = [name.parent for name in members if name.name == CONFIG]
        uppermost = [f for f in folders if len(f.parts) == min(len(f.parts) for f in folders)]
        if len(uppermost) != 1:
            raise InvalidInput(
                f"The archive holds {len(uppermost)} saved models ({some(map(str, uppermost))}). "
                "Pack the one folder that save_pretrained wrote."
            )
        files = {}
        for name, opener in members.items():
            if name.parent == uppermost[0] and wanted(name.name) and (file := opener()):
                with file:
                    files[name.name] = file.read()
        return files


def write_folder(
    target: Path, files: Mapping[str, bytes], weights: Path, weights_name: str | None = None
) -> None:
    """Zips the files and the weights, without dates, so the same model gives the same bytes."""

    def entry(name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(name)
        info.external_attr = 0o100644 << 16
        return info

    with zipfile.ZipFile(target, "w") as archive:
        for name in sorted(files):
            archive.writestr(entry(name), files[name])
        with (
            weights.open("rb") as source,
            archive.open(entry(weights_name or weights.name), "w", force_zip64=True) as member,
        ):
            shutil.copyfileobj(source, member)


archive_members = _members
