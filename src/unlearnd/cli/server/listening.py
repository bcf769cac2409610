"""The HTTP server that `serve` and `api` share."""

import gc
import signal
import socket
import sys
from itertools import count

import uvicorn
from fastapi import FastAPI

from unlearnd.contracts.errors import UnlearndError

_MOST_FREEZES = 5


def listen(host: str, port: int) -> socket.socket:
    """Opens the listening socket, or raises an error that names the flags to change."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UnlearndError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, each reply on a keep-alive connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def announce(host: str, listener: socket.socket) -> None:
    """Prints the service's URL. Programs that start it on port 0 read the port from this line."""
    print(f"Listening on http://{host}:{listener.getsockname()[1]}", flush=True)


def exit_on_sigterm() -> None:
    """Makes SIGTERM raise `SystemExit`, so that clean-up returns a running job to the queue."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _keep_collections_short() -> None:
    """Hides long-lived objects from full garbage collections, which stop every thread.

    Those are made at start-up, and by the first requests. Cycles that are frozen with them are
    never freed, so only the first few collections freeze their survivors.
    """
    gc.freeze()
    collections = count()

    def freeze_survivors(phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == 2 and next(collections) < _MOST_FREEZES:
            gc.freeze()

    gc.callbacks.append(freeze_survivors)


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serves HTTP until a signal stops it.

    uvicorn raises the signal again once it has stopped, so this may return or raise.
    """
    # The event loop waits this long for each busy thread, several times a request: 5 ms by default.
    sys.setswitchinterval(0.0002)
    _keep_collections_short()
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", access_log=False, timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run([listener])
