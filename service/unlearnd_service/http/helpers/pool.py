"""Starts helper processes when they are first needed, and ends one that passes a limit."""

import asyncio
import multiprocessing
import subprocess
import sys
import time
import weakref

import psutil
from starlette.concurrency import run_in_threadpool
from starlette.types import Scope

from unlearnd.contracts.errors import Unavailable, UnlearndError
from unlearnd.settings import MIB, Settings
from unlearnd_service.http.helpers import messages
from unlearnd_service.http.roles import role_needed

MOST_HELPERS = 2

_WATCH_SECONDS = 0.02
_MOST_KEPT_BYTES = 256 * MIB  # a helper that holds more after a request is replaced
_SCOPE_KEYS = ("type", "method", "scheme", "path", "root_path", "query_string", "headers", "server")


class TooCostly(UnlearndError):
    """A request passed its limit of time or memory, and was stopped."""


class _Helper:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection, theirs = multiprocessing.Pipe()
        # Not `multiprocessing`'s: under `serve`, its fork server holds torch.
        command = [sys.executable, "-P", "-m", str(__package__), str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the API process, which ends its helpers
            )
        self.stop = weakref.finalize(self, _kill, self._process)
        self._connection.send(settings)

    @property
    def is_usable(self) -> bool:
        """Whether it lives, and has room for another request."""
        return self._process.poll() is None and self._memory() < _MOST_KEPT_BYTES

    def ask(self, scope: Scope, body: list[bytes]) -> tuple[messages.Answer, list[bytes]]:
        """Sends a request and returns its response. Raises `TooCostly` once it passes a limit."""
        plain = {key: scope[key] for key in _SCOPE_KEYS if key in scope}
        plain["state"] = {"caller": scope["state"]["caller"]}
        seconds = self._settings.max_request_seconds
        most = self._settings.max_request_memory_bytes
        if role_needed(scope["method"], scope["path"]) == "read":
            most //= 2
        messages.send(self._connection, plain, body)
        deadline = time.monotonic() + seconds
        while not self._connection.poll(_WATCH_SECONDS):
            if self._memory() > most:
                raise _past_limit(f"{most} bytes of memory", "MEMORY_BYTES")
            if time.monotonic() > deadline:
                raise _past_limit(f"{seconds:g} seconds", "SECONDS")
        return self._connection.recv(), messages.receive_body(self._connection)

    def _memory(self) -> int:
        try:
            memory = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _past_limit(limit: str, setting: str) -> TooCostly:
    return TooCostly(
        f"The request went past its limit of {limit}, and was stopped. Check that its long lists "
        f"hold what they should, ask for less at a time, or raise UNLEARND_MAX_REQUEST_{setting}."
    )


class Helpers:
    """The helpers of one API process. They take requests in the order of their arrival."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._free = asyncio.Semaphore(MOST_HELPERS)
        self._idle: list[_Helper] = []
        self._all: weakref.WeakSet[_Helper] = weakref.WeakSet()

    async def ask(self, scope: Scope, body: list[bytes]) -> tuple[messages.Answer, list[bytes]]:
        """Returns a helper's response. Raises `TooCostly`, or `Unavailable` if the helper dies."""
        async with self._free:
            idle = self._idle.pop() if self._idle else None
            return await run_in_threadpool(self._ask, idle, scope, body)

    def stop(self) -> None:
        """Ends every helper."""
        for helper in list(self._all):
            helper.stop()

    def _ask(
        self, helper: _Helper | None, scope: Scope, body: list[bytes]
    ) -> tuple[messages.Answer, list[bytes]]:
        is_kept = False
        try:
            if helper is None or not helper.is_usable:
                self._all.add(helper := _Helper(self._settings))
            response = helper.ask(scope, body)
            if is_kept := helper.is_usable:
                self._idle.append(helper)
            return response
        except (EOFError, OSError) as error:
            raise Unavailable(
                "The process that served this request died. Send it again; if that lasts, see "
                "the API's log and its free memory."
            ) from error
        finally:
            if helper and not is_kept:
                helper.stop()
