"""Copies rows to a GPU without making the host wait for it, and waits where it must."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.data.arrays import Index

_SHARE_OF_FREE_MEMORY = 0.4
_BYTES_A_COPY = 2**26


def to_device(values: Tensor, device: str) -> Tensor:
    """Copies a tensor to the device; to a GPU asynchronously, so the host can prepare a batch."""
    if not device.startswith("cuda"):
        return values.to(device)
    return values.pin_memory().to(device, non_blocking=True)


def wait_for(device: str) -> None:
    """Waits until a GPU has done its queued work. Before that, a clock times only the queueing."""
    if device.startswith("cuda"):
        torch.cuda.synchronize(device)


def _free_bytes(device: str) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.startswith("cuda") else 0


class DeviceCache:
    """Serves inputs on a device, and keeps them all there after one dataset's worth of reads.

    If they would take too much of the free memory, it goes on copying each batch.
    """

    def __init__(self, inputs: NDArray[Any], device: str) -> None:
        self.inputs, self._device = inputs, device
        self._resident: Tensor | None = None
        self._rows_to_go: float = len(inputs)

    def take(self, rows: Index) -> Tensor:
        """Gives the rows' inputs on the device."""
        self._rows_to_go -= len(rows)
        if self._rows_to_go < 0:
            self._resident, self._rows_to_go = self._moved(), math.inf
        if self._resident is None:
            return to_device(torch.from_numpy(self.inputs[rows]), self._device)
        return self._resident[to_device(torch.from_numpy(rows), self._device)]

    def _moved(self) -> Tensor | None:
        first = torch.from_numpy(self.inputs[np.arange(1)])
        if first.nbytes * len(self.inputs) > _SHARE_OF_FREE_MEMORY * _free_bytes(self._device):
            return None
        resident = torch.empty(self.inputs.shape, dtype=first.dtype, device=self._device)
        step = max(1, _BYTES_A_COPY // first.nbytes)
        for start in range(0, len(resident), step):
            rows = np.arange(start, min(start + step, len(resident)))
            resident[start : start + step] = torch.from_numpy(self.inputs[rows])
        return resident
