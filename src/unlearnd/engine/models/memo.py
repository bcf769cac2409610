"""Keeps what trials show of a kind of network, so that a worker's next job can skip them.

A trial runs an untrained network, and its result tells nothing of anybody's data. It may depend on
the machine and the libraries, so a memo is never stored. Values are pickled, because the process
that holds them between jobs imports no torch.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Memo = dict[str, bytes]
Found = TypeVar("Found")

_memo: ContextVar[Memo | None] = ContextVar("memo", default=None)


@contextmanager
def remembering(memo: Memo) -> Iterator[None]:
    """Lets `recall` read and add to `memo` during a block."""
    token = _memo.set(memo)
    try:
        yield
    finally:
        _memo.reset(token)


def recall(key: str, trial: Callable[[], Found]) -> Found:
    """Gives what `trial` gave under this key before, or else runs it."""
    if (memo := _memo.get()) is None:
        return trial()
    if key not in memo:
        memo[key] = pickle.dumps(trial())
    found: Found = pickle.loads(memo[key])
    return found
