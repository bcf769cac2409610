"""Uploads, prepared datasets and checkpoints. An artifact is a folder that never changes."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Artifacts:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._scratch = root / "scratch"  # on the same file system, so that a rename is atomic
        self._scratch.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder, removed afterwards unless `put` took it."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def clear_scratch(self) -> None:
        """Only for a process that knows itself to be the store's one user."""
        for leftover in self._scratch.iterdir():
            shutil.rmtree(leftover, ignore_errors=True)

    def put(self, key: str, folder: Path) -> None:
        """Moves a scratch folder into the store. When this returns, it survives a power cut."""
        for path in (*folder.iterdir(), folder):
            _sync(path)
        target = self._root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(target)
        for parent in target.relative_to(self._root).parents:
            _sync(self._root / parent)

    def local(self, key: str) -> Path:
        """The artifact as a folder on this machine, for reading."""
        return self._root / key

    def delete(self, key: str) -> None:
        shutil.rmtree(self._root / key, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
