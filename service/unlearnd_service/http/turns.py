"""Limits how many requests of one group of callers run at once, so that none crowds out others."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar

from unlearnd.contracts.errors import QueueFull

_held: ContextVar[ExitStack] = ContextVar("turn")


class Turns:
    """A queue for each group, of which the first `at_once` requests may go on."""

    def __init__(self, at_once: int, longest_wait: float) -> None:
        self._longest_wait = longest_wait
        self._queues: defaultdict[Hashable, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(at_once)
        )

    @asynccontextmanager
    async def take(self, group: Hashable) -> AsyncIterator[None]:
        """Waits for a turn, and holds it during the block. Raises `QueueFull` if none comes."""
        queue = self._queues[group]
        try:
            async with asyncio.timeout(self._longest_wait):
                await queue.acquire()
        except TimeoutError:
            raise QueueFull(
                f"The request waited {self._longest_wait:g} seconds behind others of its project, "
                "and was not begun. Send fewer at a time, or raise UNLEARND_MAX_REQUEST_SECONDS.",
                code="busy",
            ) from None
        with ExitStack() as held:
            held.callback(queue.release)
            held.callback(_held.reset, _held.set(held))
            yield


def end_turn() -> None:
    """Ends the current request's turn early, because it is about to wait and not to work."""
    if held := _held.get(None):
        held.close()
