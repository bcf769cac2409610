"""Stops a training loop early if its pace cannot meet a time limit.

The estimate is a lower bound: it counts only the steps that this loop is sure to take, at the
fastest pace that it has shown.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WINDOW_SECONDS = 1.0
_FEWEST_WINDOWS = 5
_LEAST_MARGIN = 2.0
_DOUBT = 1 / 300
"""The safety factor is `_LEAST_MARGIN` plus this times the seconds left over those observed."""

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class TooSlow(Exception):
    """Raised by a loop that would end long after the deadline."""

    def __init__(self, steps: int, steps_a_second: float) -> None:
        super().__init__(steps, steps_a_second)
        self.steps, self.steps_a_second = steps, steps_a_second


@contextmanager
def until(deadline: float | None) -> Iterator[None]:
    """Sets the time, on the clock of `time.monotonic`, by which the block's loops must end."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


class Pace:
    """Times the steps of one loop."""

    def __init__(self, steps: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.sure_steps = steps
        """Early stopping cannot end the loop before this many steps."""
        self._clock, self._deadline = clock, _deadline.get()
        self._began = self._window_began = 0.0
        self._done_before_window = self._windows = 0
        self._best = 0.0

    def note(self, done: int) -> None:
        """Notes that `done` steps have ended, and raises `TooSlow` if the rest cannot in time."""
        if self._deadline is None:
            return
        now = self._clock()
        if not self._done_before_window:  # the first step also loads and compiles
            self._began = now
        elif (seconds := now - self._window_began) >= _WINDOW_SECONDS:
            self._best = max(self._best, (done - self._done_before_window) / seconds)
            self._windows += 1
        else:
            return
        self._window_began, self._done_before_window = now, done
        if self._windows < _FEWEST_WINDOWS:
            return
        left = max(self._deadline - now, 0)
        # The machine may be busy for a while, so a short watch needs a wide margin.
        margin = _LEAST_MARGIN + _DOUBT * left / (now - self._began)
        if (self.sure_steps - done) / self._best > margin * left:
            raise TooSlow(self.sure_steps, self._best)
