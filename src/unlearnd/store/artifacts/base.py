"""Stores uploads, prepared datasets and checkpoints. An artifact is a folder that never changes.

Each file's digest is recorded as it is stored, and no file is handed out that does not have it.
"""

import os
import re
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from unlearnd.proof.canonical import file_digest
from unlearnd.settings import LEAST_KEEP_SECONDS
from unlearnd.store import space
from unlearnd.store.artifacts.errors import CHANGED, MISSING, Damaged
from unlearnd.store.artifacts.hashing import RecentDigests
from unlearnd.store.artifacts.manifest import Manifest

CHECKPOINT_PREFIX = "model."
"""Begins the name of each file that holds an artifact's weights, whatever the format."""
WEIGHTS_FILE = "model.safetensors"
FOLDER_FILE = "model.zip"
"""A Hugging Face model's folder, or all the files of an `opaque` model, which has no other."""
OUTPUTS_FILE = "outputs.npz"
"""The engine's cache of a model's outputs, beside its weights."""
_OF_AN_ATTEMPT = re.compile(r"(job_\w+)-(\d+)-")


class Artifacts(ABC):
    """A store of immutable folders by key, with local scratch space to build them in.

    Whatever reads a file raises `Damaged` if it is missing or changed.
    """

    cache_name: str | None = None
    """This process's name in the `caches` table, if it keeps local copies of what it reads."""

    def __init__(self, scratch: Path, keep_seconds: float, manifest: Manifest) -> None:
        self._scratch, self._keep_seconds, self.manifest = scratch, keep_seconds, manifest
        self._scratch.mkdir(parents=True, exist_ok=True)
        self._open_since: dict[Path, float] = {}
        self._recent = RecentDigests()

    def put(self, key: str, folder: Path, digests: Mapping[str, str] | None = None) -> None:
        """Stores a scratch folder. When this returns, it survives a power cut.

        `digests` saves reading the files, where the caller has hashed them all.
        """
        if self.names(key):  # after a restore, a job's attempt may find what it stored before
            self.destroy(key)
        self.manifest.record(key, digests or {n: file_digest(folder / n) for n in files_in(folder)})
        self._put(key, folder)

    def local(self, key: str, *, afresh: bool = False) -> Path:
        """Returns the artifact as a folder on this machine, for reading."""
        if not (names := list(self.manifest.of(key)) or self.names(key)):
            self.check()
            raise Damaged(key, MISSING)
        for name in names:
            self.checked(key, name, afresh=afresh)
        return self._folder_of(key)

    def file(self, key: str, name: str) -> Path:
        """Returns one file of `local(key)`, without fetching the others."""
        return self.checked(key, name)[0]

    def checked(self, key: str, name: str, *, afresh: bool = False) -> tuple[Path, str]:
        """Returns a file with its SHA-256. `afresh` trusts no recent check of it."""
        path = self._fetch(key, name)
        if not afresh and (sha256 := self._recent.get(path)):
            return path, sha256
        expected = self.manifest.get(key, name)
        sha256 = self._recent.check(path, expected)
        if sha256 is None and self.cache_name:  # perhaps only the copy is damaged
            path.unlink(missing_ok=True)
            sha256 = self._recent.check(self._fetch(key, name), expected)
        if sha256 is None:
            raise Damaged(f"{key}/{name}", CHANGED)
        return path, sha256

    def fetch_cache(self, key: str, name: str) -> None:
        """Fetches a file that can be computed again. One that is not known to be intact goes."""
        if self.manifest.get(key, name):
            with suppress(Damaged):
                self.file(key, name)
                return
            self.manifest.forget(f"{key}/{name}")
        remove(self._folder_of(key) / name)

    def verify(self, key: str, name: str) -> bool:
        """Reads a file in the store itself, never a copy. Returns False if it has no digest."""
        if (expected := self.manifest.get(key, name)) is None:
            self.drop_copy(f"{key}/{name}")
            self.checked(key, name, afresh=True)
        elif self._stored_digest(key, name) != expected:
            raise Damaged(f"{key}/{name}", CHANGED)
        return expected is not None

    def expected_names(self, key: str) -> list[str]:
        """Lists the files that an artifact has, and those that it should have."""
        return sorted({*self.manifest.of(key), *self.names(key)})

    def checkpoints_on_record(self, key: str) -> dict[str, str]:
        """Returns the SHA-256 with which each of an artifact's checkpoint files was stored."""
        digests = self.manifest.of(key)
        return {name: digests[name] for name in digests if name.startswith(CHECKPOINT_PREFIX)}

    def intact_checkpoints(self, key: str) -> dict[str, str]:
        """Works like `checkpoints_on_record`, but raises `Damaged` unless the files still match."""
        return {name: self.checked(key, name)[1] for name in self.checkpoints_on_record(key)}

    def destroy(self, key: str) -> None:
        """Destroys an artifact, a folder of them, or one file. Raises if anything stays."""
        self._destroy(key)
        self.manifest.forget(key)

    def check_room(self) -> None:
        """Raises `Unavailable` if the disk that takes this process's files is full."""
        space.require_room(self._scratch, "the data folder" if self.cache_name else "the store")

    @abstractmethod
    def names(self, key: str) -> list[str]:
        """Lists the files of an artifact. The list is empty if it is gone."""

    @abstractmethod
    def listing(self, folder: str) -> dict[str, float]:
        """Returns the key of every file under a folder, with the Unix time of its writing."""

    @abstractmethod
    def _put(self, key: str, folder: Path) -> None: ...

    @abstractmethod
    def _folder_of(self, key: str) -> Path: ...

    @abstractmethod
    def _fetch(self, key: str, name: str) -> Path: ...

    @abstractmethod
    def _stored_digest(self, key: str, name: str) -> str: ...

    @abstractmethod
    def _destroy(self, key: str) -> None: ...

    def copied(self) -> list[str]:
        """Lists every key whose destruction would affect one of this machine's copies."""
        return []

    def drop_copy(self, key: str) -> None:  # noqa: B027
        """Removes this machine's copy of a key, and leaves the store itself unchanged."""

    @abstractmethod
    def check(self) -> None:
        """Raises `Unavailable` if the store cannot be used now."""

    @contextmanager
    def scratch(self, prefix: str | None = None) -> Iterator[Path]:
        """Yields an empty folder, which is removed afterwards unless `put` moved it."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch, prefix=prefix))
        self._open_since[folder] = time.monotonic()
        try:
            yield folder
        finally:
            del self._open_since[folder]
            shutil.rmtree(folder, ignore_errors=True)

    def scratch_of_attempts(self) -> dict[Path, tuple[str, int]]:
        """Returns the scratch folders that are named after an attempt, with its job and number."""
        named = ((path, _OF_AN_ATTEMPT.match(path.name)) for path in self._scratch.glob("job_*"))
        return {path: (match[1], int(match[2])) for path, match in named if match}

    def clear_scratch(self) -> None:
        """Removes all scratch folders. Safe only if no other process uses the store."""
        for leftover in self._scratch.iterdir():
            shutil.rmtree(leftover, ignore_errors=True)

    def tidy(self) -> None:
        """Removes scratch folders of killed processes. Every process calls it every few seconds."""
        self._sweep(self._scratch, in_use=list(self._open_since))

    def clear_abandoned(self) -> None:
        """Works like `tidy`, with the shortest retention that is safe for a live process."""
        self._sweep(self._scratch, list(self._open_since), LEAST_KEEP_SECONDS)

    def _sweep(self, parent: Path, in_use: list[Path], seconds: float | None = None) -> None:
        """Touches the folders in use, and removes those that nobody has touched for `seconds`.

        Modification times stand in for locks, which fail on some shared disks.
        """
        for folder in in_use:
            with suppress(FileNotFoundError):
                os.utime(folder)
        for folder in parent.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - folder.stat().st_mtime > (seconds or self._keep_seconds):
                    shutil.rmtree(folder, ignore_errors=True)


def files_in(folder: Path) -> list[str]:
    """Lists the files at any depth of a folder, relative to it."""
    return [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()]


def remove(path: Path) -> None:
    """Removes a file or a folder, even while another process is removing it too."""
    while path.exists():
        with suppress(FileNotFoundError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def checkpoints_in(folder: Path) -> dict[str, str]:
    """Returns the SHA-256 of each checkpoint file in a folder, by name. For new files only."""
    return {p.name: file_digest(p) for p in folder.glob(f"{CHECKPOINT_PREFIX}*")}
