"""`unlearnd api` and `unlearnd worker`: the two parts of `serve`, as separate processes."""

import logging
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from unlearnd import logs
from unlearnd.cli.server import listening
from unlearnd.contracts.errors import InvalidInput, Unavailable
from unlearnd.core.catch_up import catch_up
from unlearnd.core.evidence import signing
from unlearnd.settings import Settings
from unlearnd.store import Store, data_folder, tombstones
from unlearnd.store.db.tables import Lane
from unlearnd_service.app import create_app
from unlearnd_worker import broker

log = logging.getLogger(__name__)

_ALIVE_FILE = "worker-alive"
_CHORE_SECONDS = 2.0


def _open(settings: Settings) -> tuple[Store, str]:
    """Sets up logging and SIGTERM, and returns the shared store and the broker's URL.

    The three URLs are required: by default each process would have its own database and store.
    """
    shared = ("database_url", "broker_url", "store_url")
    if missing := [f"UNLEARND_{name.upper()}" for name in shared if not getattr(settings, name)]:
        raise InvalidInput(
            f"Set {', '.join(missing)}, alike for the API and all workers. "
            "To run everything in one process, use `unlearnd serve`."
        )
    logs.configure(settings.log_format or "json")
    listening.exit_on_sigterm()
    return Store.open(settings), str(settings.broker_url)


def run_api(settings: Settings, host: str, port: int) -> None:
    """Runs the API without a worker. It notifies workers of new jobs through the broker."""
    store, broker_url = _open(settings)
    app = create_app(settings, store, broker.Notifier(broker_url).notify, settings.first_key)
    with listening.listen(host, port) as listener:
        listening.announce(host, listener)
        listening.run(app, listener)


def run_worker(settings: Settings, lanes: Sequence[Lane]) -> None:
    """Runs the jobs of the given lanes, and cleans up local files, until a signal stops it."""
    from unlearnd_worker.poller import Poller  # needs more than the extra [api] has

    store, broker_url = _open(settings)
    _wait_until_ready(store, settings)
    name = f"{socket.gethostname()}:{os.getpid()}"
    alive = data_folder(settings) / _ALIVE_FILE
    poller = Poller(store, settings, name, lanes, broker.Notifier(broker_url).notify)
    with poller.running():
        broker.listen(broker_url, name, poller.notify)
        log.info("worker %s is ready", name, extra={"device": settings.device, "lanes": lanes})
        while True:
            with suppress(OSError):  # the jobs report a full disk
                store.artifacts.tidy()
                alive.touch()
            with suppress(OSError, Unavailable, SQLAlchemyError):  # the lanes report an outage
                tombstones.drop_copies(store)
            time.sleep(_CHORE_SECONDS)


def _wait_until_ready(store: Store, settings: Settings) -> None:
    while True:
        try:
            store.database.check_schema()
            store.artifacts.check()
            tombstones.drop_copies(store)
            catch_up(store)
            signing.signer(store, settings.signing_key_file)
            return
        except Unavailable as error:
            log.warning("%s", logs.outage(error))
            time.sleep(_CHORE_SECONDS)
