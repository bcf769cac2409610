"""`unlearnd serve`: the API and one worker in one process, on one data folder."""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from unlearnd import logs
from unlearnd.cli.server import listening
from unlearnd.contracts.errors import UnlearndError
from unlearnd.core.catch_up import catch_up
from unlearnd.core.evidence import signing
from unlearnd.settings import Settings, load_settings
from unlearnd.store import Store, data_folder
from unlearnd.store.db import keys
from unlearnd.store.queue import jobs
from unlearnd_service.app import create_app
from unlearnd_service.http import observer
from unlearnd_worker.poller import Poller

KEY_FILE = "api-key"


def serve_locally(host: str, port: int, data_dir: Path | None) -> None:
    """Migrates the database, then runs the API and one worker until a signal stops them."""
    settings = load_settings(data_dir=data_dir)
    logs.configure(settings.log_format or "text")
    if settings.log_format is None:
        observer.log.setLevel(logging.WARNING)  # a line for each poll would drown the terminal
    store = Store.open(settings)
    folder = data_folder(settings)
    with _lock_folder(folder), listening.listen(host, port) as listener:
        store.database.migrate()
        catch_up(store)
        if settings.signing_key_file:
            signing.signer(store, settings.signing_key_file)
        if settings.store_url is None:
            store.artifacts.clear_scratch()
        name = f"serve:{socket.gethostname()}:{folder}"
        with store.database.write() as session:
            jobs.requeue_left_by(session, name)  # we hold the lock, so the last `serve` has ended
        poller = Poller(store, settings, name)
        app = create_app(settings, store, poller.notify, _first_key(settings))
        listening.exit_on_sigterm()
        with poller.running():
            listening.announce(host, listener)
            if settings.api_key is None:
                print(f"The API key is in {settings.data_dir / KEY_FILE}", flush=True)
            listening.run(app, listener)


def _lock_folder(data_dir: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(data_dir / "serve.lock", timeout=2).acquire()
    except Timeout as error:
        raise UnlearndError(
            f"Another `unlearnd serve` is using {data_dir}. Stop it, or choose another --data-dir."
        ) from error


def _first_key(settings: Settings) -> str:
    if settings.first_key:
        return settings.first_key
    path = settings.data_dir / KEY_FILE
    if not path.exists() or not path.read_text().strip():
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(keys.new_secret() + "\n")
    return path.read_text().strip()


def _serve_for_parent(port: str, data_dir: str | None = None) -> None:
    """Serves for `Client.local`, until the parent process writes to standard input, or ends."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal.raise_signal(signal.SIGTERM)

    listening.exit_on_sigterm()
    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="unlearnd-") as temporary:
        try:
            serve_locally("127.0.0.1", int(port), Path(data_dir or temporary))
        except UnlearndError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    _serve_for_parent(*sys.argv[1:])
