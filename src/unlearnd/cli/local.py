"""`unlearnd serve`: the API and one worker in one process, on one data folder."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout

from unlearnd.contracts.errors import UnlearndError
from unlearnd.settings import Settings, load_settings
from unlearnd.store import Store, keys
from unlearnd_service.app import create_app
from unlearnd_worker.poller import Poller

KEY_FILE = "api-key"


def serve_locally(host: str, port: int, data_dir: Path | None) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    settings = load_settings(data_dir=data_dir)
    store = Store.open(settings)
    with _sole_use(settings.data_dir), _listen(host, port) as listener:
        store.database.migrate()
        if settings.store_url is None:
            store.artifacts.clear_scratch()
        with store.database.write() as session:
            keys.install_first_key(session, _first_key(settings))
        name = f"serve:{socket.gethostname()}:{settings.data_dir.resolve()}"
        poller = Poller(store, settings, name)
        app = create_app(settings, store, poller.ring)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)
        # uvicorn raises the signal again once it has stopped; the running job must be handed back.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with poller.running():
            print(f"Listening on http://{host}:{listener.getsockname()[1]}", flush=True)
            if settings.api_key is None:
                print(f"The API key is in {settings.data_dir / KEY_FILE}", flush=True)
            uvicorn.Server(config).run([listener])


@contextmanager
def _sole_use(data_dir: Path) -> Iterator[None]:
    lock = FileLock(data_dir / "serve.lock", timeout=2)
    try:
        lock.acquire()
    except Timeout as error:
        raise UnlearndError(
            f"Another `unlearnd serve` is using {data_dir}. Stop it, or choose another --data-dir."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _listen(host: str, port: int) -> socket.socket:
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


def _first_key(settings: Settings) -> str:
    if settings.api_key is not None:
        return settings.api_key.get_secret_value().strip()
    path = settings.data_dir / KEY_FILE
    if not path.exists() or not path.read_text().strip():
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(keys.new_secret() + "\n")
    return path.read_text().strip()
