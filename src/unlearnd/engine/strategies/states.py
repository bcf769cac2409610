"""Finds and writes a strategy's saved states.

They are only a cache. A first training and a deletion are the same function of the rows that stay,
and a deletion is fast because it finds most of its work done.
"""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from unlearnd.data.arrays import Mask, pack
from unlearnd.engine.strategies.manifest import EarlierState, State
from unlearnd.proof.canonical import file_digest


def key_of(*parts: str | bytes) -> str:
    """Gives a state's key: a digest of everything that the state is computed from."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()


class States:
    """The states that one run may read, and those that it leaves for the next."""

    def __init__(self, saved: Iterable[EarlierState], folder: Path) -> None:
        """New states are written into `folder`, each in a file named after its slot."""
        self._saved, self._folder = {one.state.slot: one for one in saved}, folder
        self.current: dict[str, State] = {}
        """The states of this run's result, whether kept or written."""
        self.written: list[str] = []
        self.damaged: list[str] = []

    @property
    def earlier(self) -> list[State]:
        """The states that the run began with."""
        return [saved.state for saved in self._saved.values()]

    @contextmanager
    def draft(self) -> Iterator["States"]:
        """Gives the states of a training that is only tried. They are dropped unless taken."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            yield States(self._saved.values(), Path(folder))

    def take(self, draft: "States") -> None:
        """Makes a draft's states this run's, in place of any that it had."""
        for slot in self.written:
            self.path(slot).unlink()
        for slot in draft.written:
            draft.path(slot).rename(self.path(slot))
        self.current = draft.current
        self.written = draft.written
        self.damaged = draft.damaged

    def keep(self, slot: str, key: str, rows: Mask | None = None) -> bool:
        """Carries a state over to the next run unread, if it has this key and these `rows`."""
        saved = self._saved.get(slot)
        if saved and saved.state.key == key and (rows is None or saved.state.rows == pack(rows)):
            self.current[slot] = saved.state
        return slot in self.current

    def find(self, slot: str, key: str) -> Path | None:
        """Keeps a state and gives its file, if it has this key and matches its digest."""
        saved = self._saved.get(slot)
        if saved is None or saved.path is None or saved.state.key != key:
            return None
        if not saved.path.is_file() or not (
            saved.is_checked or file_digest(saved.path) == saved.state.sha256
        ):
            self.damaged.append(slot)
            return None
        self.current[slot] = saved.state
        return saved.path

    def tensors(self, slot: str, key: str) -> dict[str, Tensor] | None:
        """Works like `find`, and reads what `save` wrote."""
        path = self.find(slot, key)
        return None if path is None else safetensors.torch.load_file(path)

    def path(self, slot: str) -> Path:
        """Gives the file to write a new state into, before calling `add`."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / slot

    def add(
        self,
        slot: str,
        key: str,
        rows: Mask,
        seconds: float = 0,
        chain: str | None = None,
        *,
        by_row: bool = False,
    ) -> None:
        """Records a state that has been written."""
        sha256 = file_digest(self.path(slot))
        self.current[slot] = State(slot, key, sha256, pack(rows), seconds, chain, by_row)
        self.written.append(slot)

    def save(self, slot: str, tensors: Mapping[str, Tensor]) -> None:
        """Writes tensors into a slot's file."""
        plain = torch.contiguous_format
        copies = {name: t.to("cpu", copy=True, memory_format=plain) for name, t in tensors.items()}
        safetensors.torch.save_file(copies, self.path(slot))

    def charge(self, slot: str, seconds: float) -> None:
        """Adds to a new state's cost the time of work that must be redone if the state is lost."""
        if slot in self.written:
            state = self.current[slot]
            self.current[slot] = replace(state, seconds=state.seconds + seconds)
