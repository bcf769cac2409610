"""Stores artifacts in a folder that the API and all workers share."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from unlearnd.contracts.errors import Unavailable
from unlearnd.proof.canonical import file_digest
from unlearnd.store.artifacts.base import Artifacts, files_in, remove
from unlearnd.store.artifacts.errors import MISSING, Damaged, StoreRefused
from unlearnd.store.artifacts.manifest import Manifest


class FolderArtifacts(Artifacts):
    """Keeps each artifact in a folder under a root."""

    def __init__(self, root: Path, keep_seconds: float, manifest: Manifest) -> None:
        # Scratch is on the same file system, so that a rename is atomic.
        super().__init__(root / "scratch", keep_seconds, manifest)
        self._root = root

    def names(self, key: str) -> list[str]:
        """Lists the artifact's files, relative to its folder."""
        return files_in(self._root / key)

    def listing(self, folder: str) -> dict[str, float]:
        """Walks the folder, which other processes may be changing."""
        found = {}
        for parent, _, names in os.walk(self._root / folder):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    found[path.relative_to(self._root).as_posix()] = path.stat().st_mtime
        return found

    def check(self) -> None:
        """Raises `Unavailable` if the folder is missing or read-only."""
        if not os.access(self._scratch, os.W_OK):
            raise Unavailable(
                "The store's folder is missing or read-only. Check its mount and "
                "UNLEARND_STORE_URL."
            )

    def _put(self, key: str, folder: Path, names: Collection[str]) -> None:
        for name in set(files_in(folder)).difference(names):
            (folder / name).unlink()
        for path in (*folder.rglob("*"), folder):
            _sync(path)
        target = self._root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.names(key):  # a repair
            for name in names:
                (folder / name).replace(target / name)
            _sync(target)
        else:
            folder.rename(target)
        for parent in target.relative_to(self._root).parents:
            _sync(self._root / parent)

    def _folder_of(self, key: str) -> Path:
        return self._root / key

    def _fetch(self, key: str, name: str) -> Path:
        if not (path := self._root / key / name).is_file():
            self.check()  # on a disk that is not mounted, everything would seem gone
            raise Damaged(f"{key}/{name}", MISSING)
        return path

    def _stored_digest(self, key: str, name: str) -> str:
        return file_digest(self._fetch(key, name))

    def _destroy(self, key: str) -> None:
        self.check()
        try:
            remove(self._root / key)
        except PermissionError as error:
            raise StoreRefused(
                f"The store's folder refuses to delete {key}. Check its owner, mode and attributes."
            ) from error
        with suppress(FileNotFoundError):
            _sync((self._root / key).parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
