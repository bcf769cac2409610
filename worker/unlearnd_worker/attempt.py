"""Runs one attempt at one job: renews its lease, and watches its child process."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Unavailable, UnlearndError
from unlearnd.contracts.resources import Progress
from unlearnd.core.models.replay import Excluded
from unlearnd.engine.models.memo import Memo
from unlearnd.proof.statement import Statement
from unlearnd.settings import Settings
from unlearnd.store import Store
from unlearnd.store.artifacts.base import checkpoints_in
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs
from unlearnd_worker import machine
from unlearnd_worker.child import Child, Died, Done, Refused
from unlearnd_worker.trainers.command import Command

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Publish = Callable[[Session, Job], Statement | None]
"""Stores a job's results, inside the transaction that marks it as succeeded. What it returns is
signed. For a batch it is called with each job, oldest first."""

_WATCH_SECONDS = 0.1
_LOG_SECONDS = 1.0
_LONGEST_HEARTBEAT_SECONDS = 0.5  # a heartbeat also reports progress and detects cancellation


class Interrupted(Exception):
    """Raised to requeue a job: its lease is lost, its plan is stale, or the worker is stopping."""


class ChildDied(Exception):
    """Raised when the child process dies without a result. Another attempt may succeed."""


class Attempt:
    """What a handler works with: the claimed job, its output folder and its child process."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        claim: jobs.Claim,
        output: Path,
        device: str,
        stopping: threading.Event,
        notify: jobs.Notify = lambda lane: None,
    ) -> None:
        self.store, self.settings, self.claim, self.notify = store, settings, claim, notify
        self.output, self._device, self._stopping = output, device, stopping
        self._progress = Progress(stage="starting", fraction=0)
        self.excluded = Excluded()
        """Whom the weights that this attempt trains from must lack."""
        self.hashed: dict[str, str] = {}
        """The SHA-256 of the files in the output that a child has hashed, by name."""
        self.memo: Memo = {}
        """What this worker's children have found out about the job's model."""
        self._output_is_stored = False
        self._lease_lost = threading.Event()
        self._deadline = time.monotonic() + settings.max_job_seconds

    @contextmanager
    def reading(self) -> Iterator[tuple[Session, Job]]:
        """Opens a read session, and yields it with the job."""
        with self.store.database.read() as session:
            yield session, jobs.of(session, self.claim)

    @contextmanager
    def leased(self) -> Iterator[None]:
        """Renews the job's lease from a background thread while the block runs."""
        ended = threading.Event()
        heartbeat = threading.Thread(target=self._renew_until, args=(ended,), daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            ended.set()
            heartbeat.join()

    def compute(self, payload: object, result_type: type[Result]) -> Result:
        """Executes a payload in a child process, within the job's limits, and returns its result.

        What the child writes becomes the job's artifact.
        """
        asked = time.monotonic()
        try:
            child = Child(payload, self.output, self._device, self._deadline - asked, self.memo)
        except (EOFError, ConnectionError) as error:
            raise self._death("its process could not be started") from error
        self._deadline += time.monotonic() - asked  # a worker's first job waits for torch to load
        try:
            while True:
                match child.next_message(_WATCH_SECONDS):
                    case Progress() as progress:
                        self._progress = progress
                    case Done(result, memo):
                        assert isinstance(result, result_type)
                        self.memo |= memo
                        return result
                    case Refused(_, str()) | Died() if machine.disk_is_full(self.output):
                        # On a full disk, a write to a mapped file ends in SIGBUS or any error.
                        raise UnlearndError(machine.DISK_FULL)
                    case Refused(reason, trace):
                        if trace:
                            log.error("job %s met an error\n%s", self.claim.job_id, trace)
                        raise UnlearndError(reason)
                    case Died(cause):
                        raise self._death(cause)
                self._enforce_limits(child)
        finally:
            child.stop()

    def follow(self, command: Command) -> int:
        """Waits for a trainer's command within the job's limits, and returns its exit code."""
        logged = None
        due = 0.0
        try:
            while (code := command.wait(_WATCH_SECONDS)) is None:
                self._progress = command.progress()
                if time.monotonic() > due and command.log != logged:
                    self._store_log(logged := command.log)
                    due = time.monotonic() + _LOG_SECONDS
                self._stop_if_due()
                if command.uses_more_than(self._most_memory):
                    raise UnlearndError(
                        f"The trainer went past the job's limit of {self._most_memory} bytes of "
                        "memory. Have it use less, or raise UNLEARND_MAX_JOB_MEMORY_BYTES."
                    )
        finally:
            command.stop()
            self._store_log(command.log)
        self._stop_if_due()  # a signal to stop the worker may have reached the command first
        return code

    def _store_log(self, text: str) -> None:
        with suppress(Unavailable, SQLAlchemyError), self.store.database.write() as session:
            jobs.note(session, self.claim, log=text)

    @cached_property
    def checkpoints(self) -> dict[str, str]:
        """The SHA-256 of each checkpoint file in the output. Ask only once they are all written."""
        return checkpoints_in(self.output, self.hashed)

    def store_output(self) -> None:
        """Stores the output folder as the attempt's artifact, unless that is done already."""
        if not self._output_is_stored:
            with self.reading() as (_, job):
                model_id = job.model_id
            self.store.artifacts.put(
                self.claim.artifact, self.output, self.checkpoints, model_id=model_id
            )
            self._output_is_stored = True

    def begin(self, stage: str) -> None:
        """Reports a stage of the handler's own work, and raises if the attempt must stop."""
        self._progress = Progress(stage=stage, fraction=0)
        self._stop_if_due()

    def _death(self, cause: str) -> Exception:
        """Returns the exception for a dead child.

        It is no crash while the worker stops, since that signal may reach the whole process group.
        """
        return Interrupted() if self._stopping.is_set() else ChildDied(cause)

    def _stop_if_due(self) -> None:
        if self._lease_lost.is_set() or self._stopping.is_set():
            raise Interrupted
        if time.monotonic() > self._deadline:
            raise UnlearndError(
                f"The job ran past its limit of {self.settings.max_job_seconds:g} seconds. "
                "Ask for less work, or raise UNLEARND_MAX_JOB_SECONDS."
            )

    @property
    def _most_memory(self) -> int:
        return self.settings.max_job_memory_bytes or machine.default_job_memory()

    def _enforce_limits(self, child: Child) -> None:
        self._stop_if_due()
        if child.private_memory() > (most := self._most_memory):
            raise UnlearndError(
                f"The job went past its limit of {most} bytes of memory, in the stage "
                f"`{self._progress.stage}`. {machine.WHAT_TAKES_MEMORY}, or raise "
                "UNLEARND_MAX_JOB_MEMORY_BYTES."
            )

    def _renew_until(self, ended: threading.Event) -> None:
        lease = self.settings.lease_seconds
        while not ended.wait(min(lease / 4, _LONGEST_HEARTBEAT_SECONDS)):
            try:
                with self.store.database.write() as session:
                    held = jobs.renew(session, self.claim, lease, self._progress.model_dump())
            except (Unavailable, SQLAlchemyError, OSError):
                # Keep working: if the lease runs out meanwhile, the fence rejects the result.
                log.warning("job %s could not renew its lease", self.claim.job_id)
                continue
            if not held:
                self._lease_lost.set()
                return
