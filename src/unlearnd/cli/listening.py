"""The HTTP server that `serve` and `api` share."""

import signal
import socket
import sys

import uvicorn
from fastapi import FastAPI

from unlearnd.contracts.errors import UnlearndError


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UnlearndError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, each reply on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def announce(host: str, listener: socket.socket) -> None:
    print(f"Listening on http://{host}:{listener.getsockname()[1]}", flush=True)


def exit_on_sigterm() -> None:
    """As an exception, so that a running job is handed back on the way out."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def run(app: FastAPI, listener: socket.socket) -> None:
    """Returns or raises after a signal, which uvicorn repeats once it has stopped."""
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", access_log=False, timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run([listener])
