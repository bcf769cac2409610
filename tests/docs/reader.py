"""Follows a page of the manual as a person would: in one folder, one shell and one interpreter."""

import json
import os
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from unittest import mock

from tests.support import launcher

DEFAULT_URL = "http://127.0.0.1:8000"


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Reader(ExitStack):
    """Acts in `project`, on `server`. What a page takes for granted goes into its fields."""

    def __init__(self, server, project, folder):
        super().__init__()
        self.server = server
        self.project = project
        self.client = project.client
        self.folder = folder
        self.names = {"__name__": "__main__", "client": self.client}
        self.replacements = {}  # texts in the blocks, such as addresses
        self.before = {}  # by a text: what to call before a block that has it
        self.exit_codes = {}  # by a command's argument: the codes that it may end with
        self.placeholders = {  # by a command's argument: what to call for its value
            "DATASET_ID": lambda: next(self.client.datasets()).id,
            "MODEL_ID": lambda: next(self.client.models()).id,
            "JOB_ID": lambda: next(self.client.jobs()).id,
        }
        self.printed = ""  # by all commands so far

    def __enter__(self):
        self.enter_context(chdir(self.folder))
        programs = self._install_command()
        path = os.pathsep.join(map(str, [programs, Path(sys.executable).parent]))
        environment = self.project.environment() | {
            "PATH": f"{path}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": str(self.folder),
            "READER_PORT": str(self._listen()),
        }
        self.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        self.enter_context(mock.patch.object(tempfile, "tempdir", str(self.folder)))
        self.connect_to(self.server.url)
        return self

    def connect_to(self, url):
        """Makes `url` stand for the default address, where another service may be listening."""
        os.environ["UNLEARND_URL"] = url
        self.replacements[DEFAULT_URL] = url

    def run(self, block):
        code = block.code
        for text, replacement in self.replacements.items():
            code = code.replace(text, replacement)
        for text, prepare in self.before.items():
            if text in code:
                prepare()
        if block.language == "python":
            exec(compile("\n" * block.line + code, block.page, "exec"), self.names)
        else:
            self.shell(code)

    def shell(self, code):
        """Runs lines up to the first that fails, and keeps their variables for later blocks."""
        log = self.folder / "shell.log"
        script = f"set -aeo pipefail\n{code}\nenv -0 > shell.env"
        with log.open("w") as output:
            shell = subprocess.Popen(
                ["bash", "-c", script], stdout=output, stderr=output, start_new_session=True
            )
        self.callback(_end_group, shell)
        assert shell.wait(timeout=240) == 0, f"{code}\n{log.read_text()}"
        variables = Path("shell.env").read_text().split("\0")[:-1]
        os.environ.update(variable.split("=", 1) for variable in variables)

    def _install_command(self):
        command = self.folder / ".venv/bin/unlearnd"
        command.parent.mkdir(parents=True)
        script = Path(__file__).with_name("command.py")
        command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" "$@"\n')
        command.chmod(0o755)
        return command.parent

    def _listen(self):
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                reply = answer(**json.loads(self.rfile.readline()))
                with suppress(ConnectionError):  # a command in the background has been ended
                    self.wfile.write(json.dumps(reply).encode())

        listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        return self.enter_context(serving(listener)).server_address[1]

    def _answer(self, arguments, environment):
        allowed = [codes for word, codes in self.exit_codes.items() if word in arguments]
        arguments = [self.placeholders[a]() if a in self.placeholders else a for a in arguments]
        if arguments[0] == "serve":
            arguments += ["--port", environment["UNLEARND_URL"].rpartition(":")[2]]
        outputs = Path(tempfile.mkdtemp())
        stdout = outputs / "stdout"
        stderr = outputs / "stderr"
        process = launcher.start(arguments, environment, stdout, stderr, cwd=self.folder)
        self.callback(process.terminate)
        code = process.wait(timeout=600)
        self.printed += stdout.read_text() + stderr.read_text()
        return {
            "stdout": stdout.read_text(),
            "stderr": f"{stderr.read_text()}[{' '.join(arguments)}: exit code {code}]\n",
            "code": 0 if code in next(iter(allowed), {0}) else code or 1,
        }


def _end_group(shell):
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()
