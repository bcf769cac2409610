"""Counts the rows that pass through a network: a measure of cost that needs no clock.

One row through one training step of the whole network is 1.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor

INFERENCE = 0.4
"""The work of one row without a gradient, its scoring included."""


@dataclass
class Meter:
    """Adds up the work of the passes that run while it is `counting`."""

    work: float = 0.0
    paused: bool = False
    forward: float = INFERENCE
    """What a row's forward pass counts as."""
    backward: float = 1 - INFERENCE

    def add(self, work: float) -> None:
        """Adds work, unless the meter is paused."""
        self.work += 0 if self.paused else work


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def counting(meter: Meter | None) -> Iterator[None]:
    """Counts a block's passes on `meter` or, with `None`, nowhere."""
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)


@contextmanager
def scaled(forward: float, backward: float) -> Iterator[None]:
    """Counts a block's passes as these shares of passes through the whole network."""
    meter = _meter.get() or Meter()
    whole = meter.forward, meter.backward
    meter.forward, meter.backward = whole[0] * forward, whole[1] * backward
    try:
        yield
    finally:
        meter.forward, meter.backward = whole


def count_pass(outputs: Tensor, rows: int) -> None:
    """Counts the forward pass that gave `outputs`, and each backward pass through them."""
    if (meter := _meter.get()) is None:
        return
    meter.add(meter.forward * rows)
    if outputs.requires_grad:
        outputs.register_hook(lambda _: meter.add(meter.backward * rows))


def count_replay(rows: int) -> None:
    """Counts a training step that a CUDA graph replays, which `count_pass` does not see."""
    if meter := _meter.get():
        meter.add((meter.forward + meter.backward) * rows)
