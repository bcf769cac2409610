"""Starts `unlearnd` commands by forking a process that has already imported the package.

A new interpreter spends seconds on imports, and a worker's fork server as many again on torch.
A forked command is still a process of its own, with its own environment, signals, exit code and
children. With `--thorough`, every command starts in a new interpreter.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing import forkserver, resource_tracker, util
from pathlib import Path
from unittest import mock

_PRELOADED = [
    "unlearnd.cli.server.local",
    "unlearnd.cli.server.parts",
    "unlearnd.store.artifacts.s3",
    "sqlalchemy.dialects.postgresql.psycopg",
    "psycopg",
    "unlearnd_worker.preload",
]

forking = False  # the pytest plugin turns it on
_lock = threading.Lock()


def start(arguments, environment, stdout, stderr, *, cwd=None, fork=True):
    """Starts a command that appends its output to two files, and returns its process.

    A test of what a command imports must pass `fork=False`.
    """
    arguments = [str(argument) for argument in arguments]
    Path(stdout).touch()
    Path(stderr).touch()
    if fork and forking and _python_settings(environment) == _PYTHON_SETTINGS:
        paths = {"stdout": str(stdout), "stderr": str(stderr), "cwd": str(cwd or Path.cwd())}
        return _Forked(arguments, _ask(arguments=arguments, environment=environment, **paths))
    with Path(stdout).open("a") as out, Path(stderr).open("a") as err:
        command = [sys.executable, "-m", "unlearnd", *arguments]
        return subprocess.Popen(command, env=environment, stdout=out, stderr=err, cwd=cwd)


def unlearnd(*arguments, environment, cwd=None, timeout=240):
    """Runs a command to its end, like `subprocess.run` with captured text."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = start(arguments, environment, stdout, stderr, cwd=cwd)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, stdout.read_text(), stderr.read_text())


def _python_settings(environment):
    """Only a new interpreter reads these, such as PYTHONPATH."""
    return {name: value for name, value in environment.items() if name.startswith("PYTHON")}


_PYTHON_SETTINGS = _python_settings(os.environ)


class _Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, pid):
        self.args, self.pid, self.returncode = arguments, pid, None

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _template():
    """The process that is forked. It ends when its input does."""
    process = subprocess.Popen(
        [sys.executable, "-c", "from tests.support.launcher import _main; _main()"],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(process.communicate)
    return process


def _ask(**request):
    with _lock:
        template = _template()
        print(json.dumps(request), file=template.stdin, flush=True)
        answer = template.stdout.readline()
    assert answer, "the launcher has died: see its captured stderr"
    return json.loads(answer)


def _main():
    exit_code = 1

    @atexit.register  # first, so that it runs last
    def exit_at_once():
        """Skips unloading the modules, which takes longer than most commands."""
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code)

    gc.disable()
    for name in _PRELOADED:
        import_module(name)
    gc.freeze()  # or each fork's first collection would copy every page
    gc.enable()
    while line := sys.stdin.readline():
        request = json.loads(line)
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif not (answer := os.fork()):
            exit_code = _run(**request)
            return
        print(json.dumps(answer), flush=True)


def _run(arguments, environment, stdout, stderr, cwd):
    for descriptor, (path, mode) in enumerate([(os.devnull, "r"), (stdout, "a"), (stderr, "a")]):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    sys.path[0] = cwd  # as `python -m` has it
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # cached from the template's TMPDIR
    if arguments[0] in ("serve", "worker"):
        # Now, while there is no thread, lock or connection to inherit. The worker finds it running.
        resource_tracker.ensure_running()
        with mock.patch.object(util, "spawnv_passfds", _fork_instead_of_spawning):
            forkserver.ensure_running()
    sys.argv[1:] = arguments
    try:
        runpy.run_module("unlearnd", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0


def _fork_instead_of_spawning(_python, arguments, passed):
    """Runs the code of a `python -c` command in a fork, which keeps only the passed descriptors."""
    if pid := os.fork():
        return pid
    try:
        for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()}:
            if descriptor > 2 and descriptor not in passed:
                with suppress(OSError):  # the listing's own is closed already
                    os.close(descriptor)
        exec(arguments[arguments.index("-c") + 1], {})
    finally:
        os._exit(0)
