"""Stores uploads, prepared datasets and checkpoints. An artifact is a folder that never changes.

Each file's digest is recorded as it is stored, and no file is handed out that does not have it.
A large checkpoint is stored in pieces, which its formats and the model's other versions share.
"""

import os
import re
import secrets
import shutil
import tempfile
import time
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.content import Content, Extent
from unlearnd.proof.canonical import file_digest
from unlearnd.settings import LEAST_KEEP_SECONDS
from unlearnd.store import space
from unlearnd.store.artifacts import hollow
from unlearnd.store.artifacts.errors import CHANGED, MISSING, Damaged, StoreRefused
from unlearnd.store.artifacts.hashing import RecentDigests
from unlearnd.store.artifacts.manifest import Manifest
from unlearnd.store.artifacts.pieces import LEAST_BYTES, PIECES, cut, pieces_in

CHECKPOINT_PREFIX = "model."
"""Begins the name of each file that holds an artifact's weights, whatever the format."""
WEIGHTS_FILE = "model.safetensors"
FOLDER_FILE = "model.zip"
"""A Hugging Face model's folder, or all the files of an `opaque` model, which has no other."""
ENSEMBLE_MEMBER = "ensemble.safetensors"
"""An ensemble's weights in that folder. Under the usual name, `from_pretrained` would quietly give
an untrained model."""
OUTPUTS_FILE = "outputs.npz"
"""The engine's cache of a model's outputs, beside its weights."""
AT_ONCE = 4
"""How many of a checkpoint's pieces are read or written at a time."""
_OF_AN_ATTEMPT = re.compile(r"(job_\w+)-(\d+)-")
_joined_in: ContextVar[Path] = ContextVar("joined_in")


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

    def put(
        self,
        key: str,
        folder: Path,
        digests: Mapping[str, str] | None = None,
        *,
        model_id: str | None = None,
        private: bool = False,
    ) -> None:
        """Stores a scratch folder. When this returns, it survives a power cut.

        `digests` saves reading the files that the caller has hashed. With `model_id`, a checkpoint
        shares pieces with that model's others. Only `private` files keep their own mode.
        """
        if self.expected_names(key):  # after an outage or a restore, what was stored before
            self.destroy(key)
        names = hollow.names_in(folder, CHECKPOINT_PREFIX)
        checkpoints = {name: hollow.content_of(folder / name) for name in names}
        digests = {**(digests or {}), **checkpoints_in(folder, digests)}
        large = _to_cut(checkpoints) if model_id else {}
        if large:
            self._put_pieces(key, large, digests, f"{PIECES}/{model_id}")
        for name in checkpoints.keys() - {*large, *files_in(folder)}:
            checkpoints[name].write(folder / name)
        whole = {
            name: digests.get(name) or file_digest(folder / name)
            for name in files_in(folder)
            if name not in large and not hollow.is_a_part(name, CHECKPOINT_PREFIX)
        }
        if not private:  # some libraries write through a temporary file, which only its owner reads
            for name in whole:
                (folder / name).chmod(self._scratch.stat().st_mode & 0o666)
        self.manifest.record(key, whole)
        self._put(key, folder, whole)

    def _put_pieces(
        self, key: str, files: Mapping[str, Content], digests: Mapping[str, str], under: str
    ) -> None:
        """Stores the pieces of these files that the folder `under` does not hold intact."""
        with ThreadPoolExecutor(AT_ONCE) as threads:
            parts = cut(files, threads, self._recent.sha256)
        offered: dict[str, str] = {}
        for piece in self.manifest.with_digests(parts.pieces, under):
            if (sha256 := split(piece)[1]) not in offered and self._is_intact(*split(piece)):
                offered[sha256] = piece
        # A key is never used again, so that no tombstone can reach a later piece.
        own = f"{under}/{secrets.token_hex(8)}"
        if new := self.manifest.record_cut(key, digests, parts, offered.values(), own):
            with self.scratch() as folder:
                for sha256 in new:
                    parts.pieces[sha256].write(folder / sha256)
                self._put(own, folder, new)

    def local(self, key: str, *, afresh: bool = False) -> Path:
        """Returns an artifact without pieces as a folder on this machine, for reading."""
        if not (names := list(self.manifest.of(key)) or self.names(key)):
            self.check()
            raise Damaged(key, MISSING)
        for name in names:
            self.checked(key, name, afresh=afresh)
        return self._folder_of(key)

    def file(self, key: str, name: str) -> Path:
        """Returns one file of an artifact, without fetching the others.

        Only a block of `joining` can ask for one that is stored in pieces.
        """
        if not self.manifest.places(f"{key}/{name}"):
            return self.checked(key, name)[0]
        return _joined(key, name, lambda path: self.content(key, name)[0].write(path))

    def folder_settings(self, key: str) -> Path:
        """Works like `file` for a Hugging Face model's zip, and leaves out its whole weights."""

        def write(path: Path) -> None:
            content = self.content(key, FOLDER_FILE)[0]
            with zipfile.ZipFile(content.open()) as whole, zipfile.ZipFile(path, "w") as part:
                for member in whole.infolist():
                    if member.filename not in (WEIGHTS_FILE, ENSEMBLE_MEMBER):
                        part.writestr(member.filename, whole.read(member))

        return _joined(key, "settings.zip", write)

    @contextmanager
    def joining(self, prefix: str | None = None) -> Iterator[None]:
        """Lets `file` join pieces into files, which last until the end of the block."""
        with self.scratch(prefix) as folder:
            token = _joined_in.set(folder)
            try:
                yield
            finally:
                _joined_in.reset(token)

    def content(self, key: str, name: str) -> tuple[Content, str]:
        """Returns any file's bytes for reading, with their SHA-256, and joins nothing."""
        sha256 = self.manifest.get(key, name)
        if not (sha256 and (places := self.manifest.places(f"{key}/{name}"))):
            path, sha256 = self.checked(key, name)
            return Content.of(path), sha256
        pieces = list(dict.fromkeys(place.piece for place in places))
        with ThreadPoolExecutor(AT_ONCE) as pool:
            found = pool.map(lambda piece: self.checked(*split(piece))[0], pieces)
            paths = dict(zip(pieces, found, strict=True))
        return Content([Extent(paths[piece], at, size) for piece, at, size in places]), sha256

    def stored_as(self, key: str, name: str) -> list[tuple[str, str]]:
        """Returns the key and name of each piece of a file, or else its own."""
        pieces = dict.fromkeys(place.piece for place in self.manifest.places(f"{key}/{name}"))
        return list(map(split, pieces)) or [(key, name)]

    def checked(self, key: str, name: str, *, afresh: bool = False) -> tuple[Path, str]:
        """Returns a whole file or a piece, with its SHA-256. `afresh` trusts no recent check."""
        try:
            return self._checked(key, name, afresh)
        except FileNotFoundError as error:  # another process has just destroyed it
            raise Damaged(f"{key}/{name}", MISSING) from error

    def _checked(self, key: str, name: str, afresh: bool) -> tuple[Path, str]:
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

    def cache(self, key: str, name: str) -> Path | None:
        """Returns a file that can be computed again. One that is not known to be intact goes."""
        if self.manifest.get(key, name):
            with suppress(Damaged):
                return self.file(key, name)
            self.manifest.forget(f"{key}/{name}")
        remove(self._folder_of(key) / name)
        return None

    def verify(self, key: str, name: str) -> bool:
        """Reads a whole file or a piece in the store itself. Returns False if it has no digest."""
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
        return {name: self.content(key, name)[1] for name in self.checkpoints_on_record(key)}

    def destroy(self, key: str) -> None:
        """Destroys an artifact, a folder of them, or one file. Raises if anything stays.

        Its pieces go too, unless an artifact that stays has the same bytes.
        """
        refusals = []
        for each in (*(unused := self.manifest.release(key)), key):
            try:
                self._destroy(each)
            except StoreRefused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        for each in (*unused, key):
            self.manifest.forget(each)

    def restore_from(self, download: Path) -> list[str]:
        """Rewrites what is damaged of a checkpoint from its download, and returns those keys."""
        whole = Content.of(download)
        equal = self.manifest.with_digests([whole.sha256()])
        files = [file for file in equal if split(file)[1].startswith(CHECKPOINT_PREFIX)]
        if not files:
            raise InvalidInput(
                f"{download} is none of the stored checkpoints. Give the file as it was "
                "downloaded: for a folder, its zip."
            )
        restored = []
        for file in files:
            held = pieces_in(whole, self.manifest.places(file)) or {file: whole}
            for stored, content in held.items():
                key, name = split(stored)
                if self._is_intact(key, name) or content.sha256() != self.manifest.get(key, name):
                    continue
                with self.scratch() as folder:
                    content.write(folder / name)
                    self._put(key, folder, [name])
                restored.append(stored)
        return restored

    def _is_intact(self, key: str, name: str) -> bool:
        """Tells whether the store itself has a file as it was written. A copy cannot tell that."""
        try:
            return self.verify(key, name) if self.cache_name else bool(self.checked(key, name))
        except (Damaged, StoreRefused):
            return False

    def check_room(self) -> None:
        """Raises `Unavailable` if the disk that takes this process's files is full."""
        space.require_room(self._scratch, "the data folder" if self.cache_name else "the store")

    @abstractmethod
    def names(self, key: str) -> list[str]:
        """Lists the whole files of an artifact. The list is empty if it is gone."""

    @abstractmethod
    def listing(self, folder: str) -> dict[str, float]:
        """Returns the key of every file under a folder, with the Unix time of its writing."""

    @abstractmethod
    def _put(self, key: str, folder: Path, names: Collection[str]) -> None:
        """Stores these files of a scratch folder. After an outage, the folder is as it was."""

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


def split(file: str) -> tuple[str, str]:
    """Returns the key of a file's folder, and the file's name."""
    key, _, name = file.rpartition("/")
    return key, name


def files_in(folder: Path) -> list[str]:
    """Lists the files at any depth of a folder, relative to it."""
    return [p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()]


def remove(path: Path) -> None:
    """Removes a file or a folder, even while another process is removing it too."""
    while path.exists():
        with suppress(FileNotFoundError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def checkpoints_in(folder: Path, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the SHA-256 of each new checkpoint file in a folder, and reads no `known` one."""
    names, known = hollow.names_in(folder, CHECKPOINT_PREFIX), known or {}

    def sha256(name: str) -> str:
        return known.get(name) or hollow.content_of(folder / name).sha256()

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return dict(zip(names, pool.map(sha256, names), strict=True))


def _to_cut(checkpoints: Mapping[str, Content]) -> dict[str, Content]:
    """Returns the large checkpoint files. The format that every model has comes first."""
    names = sorted(checkpoints, key=lambda name: (name != WEIGHTS_FILE, name))
    return {name: checkpoints[name] for name in names if checkpoints[name].size >= LEAST_BYTES}


def _joined(key: str, name: str, write: Callable[[Path], None]) -> Path:
    """Returns a file in the folder of `Artifacts.joining`, which `write` makes if it is new."""
    if not (path := _joined_in.get() / key / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_name("partial"))
        partial.rename(path)
    return path
