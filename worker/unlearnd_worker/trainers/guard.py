"""A program that runs one command, and sees to it that none of its processes outlives its job.

It reads the command from its standard input. When that input ends, because the worker has stopped
the job or has died, it ends the command and destroys the attempt's folders. Signalling the process
group would not do: torchrun, for one, gives each of its workers a session of its own.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

GRACE_SECONDS = 3.0
"""From SIGTERM to SIGKILL, so that a command can cancel work that it has handed to a cluster."""
NOT_STARTED = 127
_PR_SET_CHILD_SUBREAPER = 36


def descendants(process: psutil.Process) -> list[psutil.Process]:
    """Lists the live processes below one."""
    found = []
    with suppress(psutil.Error):
        for each in process.children(recursive=True):
            with suppress(psutil.Error):
                found += [] if each.status() == psutil.STATUS_ZOMBIE else [each]
    return found


def _end_descendants() -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    is_first = True
    while left := descendants(psutil.Process()):
        for process in left:
            with suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif is_first:  # those that start later may be doing the cancelling
                    process.terminate()
        is_first = False
        time.sleep(0.02)


def _make_removable(folder: Path) -> None:
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)


def main() -> int:
    """Runs the command, and returns its exit code, or 128 and the signal that ended it."""
    order = json.loads(sys.stdin.buffer.readline())
    if sys.platform == "linux":  # orphans then stay below this process
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)  # the worker decides what it means
    try:
        command = subprocess.Popen(
            order["command"],
            env=order["environment"],
            cwd=order["directory"],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        print(f"The command cannot be started: {error}")
        return NOT_STARTED
    abandoned = threading.Event()
    ended = threading.Event()

    def watch_worker() -> None:
        os.read(sys.stdin.fileno(), 1)
        abandoned.set()
        ended.set()

    def watch_command() -> None:
        command.wait()
        ended.set()

    for watch in (watch_worker, watch_command):
        threading.Thread(target=watch, daemon=True).start()
    ended.wait()
    _end_descendants()
    code = command.wait()
    _make_removable(scratch := Path(order["scratch"]))
    if abandoned.is_set():
        for folder in scratch.parent.glob(order["attempt"] + "*"):
            shutil.rmtree(folder, ignore_errors=True)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
