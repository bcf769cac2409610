"""Runs each job's payload in a new process, the only one that opens users' files and runs torch.

Children are forked from a server process that has imported torch and done nothing else. A job
then starts in milliseconds, where the imports take seconds, and no thread pool crosses the fork.
"""

import errno
import importlib
import logging
import multiprocessing
import os
import signal
import threading
import time
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from unlearnd.contracts.errors import UnlearndError
from unlearnd.contracts.resources import Progress
from unlearnd.engine.models.memo import Memo, remembering
from unlearnd.logs import traceback_without_messages
from unlearnd_worker.machine import DISK_FULL, WHAT_TAKES_MEMORY
from unlearnd_worker.payloads.device import ProbeDevice

log = logging.getLogger(__name__)

_COMPUTE = "unlearnd_worker.compute"
_PROBE_SECONDS = 120
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "unlearnd_worker.preload", "unlearnd.cli"])


@dataclass(frozen=True)
class Done:
    """The child's message that its payload was executed, with the result."""

    result: object
    memo: Memo = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Refused:
    """The child's message that the job failed, and that another attempt would fail too."""

    reason: str
    trace: str | None = None


@dataclass(frozen=True)
class Died:
    """Reports that the child exited without a result."""

    cause: str


def warm_up(device: str) -> None:
    """Starts the fork server, and refuses a named GPU on which every job would fail."""
    forkserver.ensure_running()
    if device.startswith("cuda:") and isinstance(found := _probe(device, required=True), Refused):
        raise UnlearndError(f"{found.reason} Or use --device cpu.")


@cache
def _automatic_device() -> str:
    """Chooses the first GPU if it computes. Only the first job asks, so that no start waits."""
    found = _probe("cuda:0", required=False)
    if isinstance(found, Refused):
        log.warning("%s Until the worker is restarted, it uses the CPU.", found.reason)
    return "cuda:0" if found == Done(True) else "cpu"


def _probe(device: str, *, required: bool) -> Done | Refused:
    """Runs kernels on a GPU, in a child that is started as a job's is."""
    child, check = Child(ProbeDevice(required), Path(), device), "Check it with `nvidia-smi`."
    try:
        while isinstance(message := child.next_message(_PROBE_SECONDS), Progress):
            pass
    finally:
        child.stop()
    if message is None:
        return Refused(f"{device} gave no answer in {_PROBE_SECONDS} seconds. {check}")
    if isinstance(message, Died):
        return Refused(f"A trial of {device} failed: {message.cause}. {check}")
    return message


class Child:
    """The supervisor's handle on a process that executes one payload."""

    def __init__(
        self,
        payload: object,
        output: Path,
        device: str,
        seconds: float | None = None,
        memo: Memo | None = None,
    ) -> None:
        """`seconds` is the time that the job has left once the process runs."""
        device = _automatic_device() if device == "auto" else device
        self._messages, sender = _context.Pipe(duplex=False)
        arguments = (payload, output, device, sender, seconds, memo or {})
        self._process = _context.Process(target=_main, args=arguments)
        self._process.start()
        sender.close()

    def next_message(self, timeout: float) -> Progress | Done | Refused | Died | None:
        """Returns the child's next message, or None if none comes within `timeout` seconds."""
        if not self._messages.poll(timeout):
            return None
        try:
            message: Progress | Done | Refused = self._messages.recv()
        except (EOFError, OSError):
            self._process.join(timeout=5)
            code = self._process.exitcode or 0
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            return Died(f"its process {how}")
        return message

    def private_memory(self) -> int:
        """Returns the child's resident bytes, without mapped files, which the system can drop."""
        try:
            memory = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))

    def stop(self) -> None:
        """Kills the process, and waits for it to exit."""
        self._process.kill()
        self._process.join()
        self._messages.close()


class Stages:
    """Sends progress to the supervisor, a few times a second."""

    def __init__(self, sender: Connection) -> None:
        self._sender = sender
        self.begin("starting")

    def begin(self, stage: str) -> None:
        """Starts a new stage, with its progress at zero."""
        self._stage, self._began = stage, time.monotonic()
        self._sent = self._began
        self._sender.send(Progress(stage=stage, fraction=0))

    def __call__(self, fraction: float) -> None:
        """Reports the fraction of the stage that is done, with an estimate of the time left."""
        now = time.monotonic()
        if now - self._sent >= 0.2 and fraction > 0:
            self._sent = now
            eta = round((now - self._began) * (1 - fraction) / fraction, 1)
            self._sender.send(Progress(stage=self._stage, fraction=fraction, eta_seconds=eta))


def refusal(error: Exception) -> Refused:
    """Turns an exception into the job's error, with a trace for the log if it was unexpected."""
    if isinstance(error, UnlearndError):
        return Refused(str(error))
    # Libraries wrap these in errors of their own.
    said = " ".join(str(link) for link in (error, error.__cause__, error.__context__))
    no_space = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if no_space or os.strerror(errno.ENOSPC) in said:
        return Refused(DISK_FULL)
    if "CUDA error: out of memory" in said or "_STATUS_ALLOC_FAILED" in said:
        return Refused(
            f"The job ran out of GPU memory. {WHAT_TAKES_MEMORY}, or use a larger device."
        )
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        return Refused(f"The job ran out of memory. {WHAT_TAKES_MEMORY}, or use a larger worker.")
    # An unforeseen message may quote users' data, so the log gets only the place.
    return Refused(
        f"The job met an unexpected {type(error).__name__}: {str(error)[:500]}",
        trace=traceback_without_messages(error),
    )


def _exit_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os._exit(1)


def _main(
    payload: object,
    output: Path,
    device: str,
    sender: Connection,
    seconds: float | None,
    memo: Memo,
) -> None:
    deadline = None if seconds is None else time.monotonic() + seconds
    for group_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(group_signal, signal.SIG_IGN)  # the supervisor decides what they mean
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    try:
        compute = importlib.import_module(_COMPUTE)  # by name: the supervisor must not load torch
        with remembering(memo):
            result = compute.execute(payload, output, device, Stages(sender), deadline)
        sender.send(Done(result, memo))
    except Exception as error:
        sender.send(refusal(error))
