"""Runs a service in a process of its own, for `Client.local`."""

import os
import secrets
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from unlearnd.contracts.errors import UnlearndError

_SECONDS_TO_STOP = 30


def require_extra(extra: str, *modules: str, needed_by: str = "This command") -> None:
    """Raises an error that names the extra to install, if one of the modules is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UnlearndError(
            f"{needed_by} needs {', '.join(missing)}. Install unlearnd with its extra [{extra}]."
        )


class LocalService:
    """A service on this machine's loopback. It ends with `stop`, or else with this process."""

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        port: int = 0,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        require_extra("server", "fastapi", "torch", needed_by="A local service")
        # The caller's own settings may name a real database.
        environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("UNLEARND_")}
        environment |= {f"UNLEARND_{k.upper()}": str(v) for k, v in (settings or {}).items()}
        self.api_key = environment.setdefault("UNLEARND_API_KEY", secrets.token_urlsafe(32))
        folder = [] if data_dir is None else [str(Path(data_dir).resolve())]
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "unlearnd.cli.server.local", str(port), *folder],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # interrupting a notebook's cell must not stop it
            )
            self._stop = weakref.finalize(self, _stop, self.process)
            assert self.process.stdout is not None
            if not (greeting := self.process.stdout.readline()):
                self.stop()
                log.seek(0)
                raise UnlearndError(f"The local service did not start. {log.read()}".strip())
        self.url = greeting.split()[-1]

    def stop(self) -> None:
        """Stops the service, and waits until it has."""
        self._stop()


def _stop(process: "subprocess.Popen[str]") -> None:
    assert process.stdin is not None
    assert process.stdout is not None
    with suppress(OSError), process.stdin:  # it may have ended already
        process.stdin.write("\n")
    try:
        process.wait(_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    process.stdout.close()
