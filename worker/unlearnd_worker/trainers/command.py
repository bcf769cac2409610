"""The supervisor's handle on a trainer's running command."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from unlearnd.contracts.resources import Progress
from unlearnd.trainer_file import TrainerEntry
from unlearnd_worker.trainers import guard

_LOG_BYTES = 2**14
_PROGRESS_FILE = "progress"
_CENSUS_SECONDS = 1.0
# A list of what to withhold would miss the secrets that a deployment keeps under its own names.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|LD_LIBRARY_PATH|PYTHONPATH|VIRTUAL_ENV"
    r"|CONDA_PREFIX|(CUDA|NVIDIA)_VISIBLE_DEVICES|CUDA_(HOME|DEVICE_ORDER)|(NCCL|GLOO)_\w+"
    r"|(OMP|MKL|OPENBLAS)_NUM_THREADS|TORCH_DISABLE_NATIVE_JIT"
)
_OVERWRITTEN = re.compile(r"^.*\r(?=[^\r\n])", re.MULTILINE)
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Command:
    """Runs a trainer's command below a `guard`, and keeps the end of what it prints."""

    def __init__(
        self, trainer: TrainerEntry, folder: Path, scratch: Path, attempt: str, stage: str
    ) -> None:
        """`folder` is the job's, and lies in `scratch`.

        If the command is abandoned, that goes, with each folder beside it whose name begins with
        `attempt`. Those hold copies of the model's weights.
        """
        inherited = {name: v for name, v in os.environ.items() if _INHERITED.fullmatch(name)}
        path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        usual = inherited | {"PATH": path, "PYTHONUNBUFFERED": "1"}
        order = {
            "command": trainer.command,
            "environment": usual | trainer.environment | {"UNLEARND_JOB": str(folder)},
            "directory": str(folder),
            "scratch": str(scratch),
            "attempt": attempt,
        }
        self._folder = folder
        self._began = self._counted = time.monotonic()
        self._progress = Progress(stage=stage, fraction=0)
        self._printed = b""
        self._processes: list[psutil.Process] = []
        self._guard = subprocess.Popen(
            [sys.executable, "-P", guard.__file__],
            env=inherited,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # it must survive a kill of the worker's process group
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        assert self._guard.stdin is not None
        self._guard.stdin.write(json.dumps(order).encode() + b"\n")
        self._guard.stdin.flush()

    def wait(self, timeout: float) -> int | None:
        """Returns the exit code, or None if the command does not end within `timeout` seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._guard.wait(timeout)
        return None

    @property
    def log(self) -> str:
        """The end of the command's output, as a terminal would show it."""
        text = self._printed.decode(errors="replace")
        return _UNPRINTABLE.sub("", _OVERWRITTEN.sub("", text))

    def progress(self) -> Progress:
        """Returns the last share from 0 to 1 that the command wrote to its file `progress`."""
        with suppress(OSError, ValueError):
            file = os.open(self._folder / _PROGRESS_FILE, os.O_RDONLY | os.O_NONBLOCK)
            try:
                fraction = float(os.read(file, 64))
            finally:
                os.close(file)
            if 1e-6 < fraction <= 1 and fraction != self._progress.fraction:
                eta = round((time.monotonic() - self._began) * (1 - fraction) / fraction, 1)
                stage = self._progress.stage
                self._progress = Progress(stage=stage, fraction=fraction, eta_seconds=eta)
        return self._progress

    def uses_more_than(self, most: int) -> bool:
        """Tells whether its processes together hold over `most` bytes. It looks once a second."""
        if time.monotonic() - self._counted < _CENSUS_SECONDS:
            return False
        self._counted = time.monotonic()
        with suppress(psutil.Error):
            self._processes = guard.descendants(psutil.Process(self._guard.pid))
            # Forks share pages, which only the slow second measure counts once.
            usual = [process.memory_info() for process in self._processes]
            private = [each.rss - getattr(each, "shared", 0) for each in usual]
            if sum(private) > most:
                exact = (process.memory_full_info().uss for process in self._processes)
                return bool(sum(map(min, private, exact)) > most or max(private) > most)
        return False

    def stop(self) -> None:
        """Ends whatever is left of the command, and waits for that."""
        assert self._guard.stdin is not None
        with suppress(BrokenPipeError):
            self._guard.stdin.close()
        self.wait(10 * guard.GRACE_SECONDS)
        for process in self._processes:  # only if the guard itself was killed is one left
            with suppress(psutil.Error):
                process.kill()
        self._reader.join(timeout=1)

    def _read(self) -> None:
        assert self._guard.stdout is not None
        with self._guard.stdout as output:
            while chunk := os.read(output.fileno(), 2**16):
                self._printed = (self._printed + chunk)[-_LOG_BYTES:]
