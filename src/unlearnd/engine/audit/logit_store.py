"""Holds a model's logits in memory or, once they are many, in a file."""

import tempfile
import weakref
from typing import IO

import numpy as np
import torch
from torch import Tensor

from unlearnd.data.arrays import Index

MOST_IN_MEMORY = 2**22


class LogitStore:
    """Rows of logits, in the order of adding. The file is unlinked, so a crash leaves nothing."""

    def __init__(self, width: int) -> None:
        self.width, self.rows = width, 0
        self._in_memory = torch.empty(0, width)
        self._file: IO[bytes] | None = None

    def append(self, logits: Tensor) -> None:
        """Adds rows after the present ones."""
        self.rows += len(logits)
        if self._file is None:
            self._in_memory = logits = torch.cat([self._in_memory, logits.float()])
            if logits.numel() <= MOST_IN_MEMORY:
                return
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the store
            self._in_memory = torch.empty(0, self.width)
            weakref.finalize(self, self._file.close)
        self._file.seek(0, 2)
        self._file.write(logits.float().contiguous().numpy().data)
        self._file.flush()

    def take(self, places: Index) -> Tensor:
        """Gives a copy of the rows at `places`."""
        if self._file is None:
            return self._in_memory[torch.from_numpy(places)]
        # Mapped anew each time, so that the pages that were read do not stay in the process.
        mapped = np.memmap(self._file, np.float32, "r", shape=(self.rows, self.width))
        return torch.from_numpy(np.asarray(mapped)[places])
