"""A real `unlearnd serve`, in a process of its own."""

import os
import time

import httpx

from tests.support import launcher
from tests.support.seeding import seed_secret
from unlearnd.client.admin import AdminClient
from unlearnd.store.db.database import Database

API_KEY = "a-key-for-tests-only-0123456789"


def clean_environment(**settings):
    # Most tests upload a model with a recipe, and a retraining would be a part of each.
    settings = {"recipe_check_seconds": 0} | settings
    kept = {k: v for k, v in os.environ.items() if not k.startswith("UNLEARND_")}
    return kept | {f"UNLEARND_{k.upper()}": str(v) for k, v in settings.items() if v is not None}


def until(condition, seconds=90):
    """The condition's first true value."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.1)  # asking takes time from the process that is waited for
    return value


class Server:
    def __init__(self, data_dir, **settings):
        self.data_dir = data_dir
        self.log = data_dir.with_name(f"{data_dir.name}.log")
        self._environment = clean_environment(**{"api_key": API_KEY, **settings})
        self._port = "0"
        self.database = Database(settings.get("database_url") or data_dir / "unlearnd.sqlite3")

    def start(self):
        """A second start takes the same port."""
        command = ["serve", "--port", self._port, "--data-dir", str(self.data_dir)]
        printed = self.log.with_suffix(".out")
        printed.unlink(missing_ok=True)
        self.process = launcher.start(command, self._environment, printed, self.log)

        def greeting():
            assert self.process.poll() is None, self.log.read_text()
            line, complete, _ = printed.read_text().partition("\n")
            return complete and line

        self.url = until(greeting).split()[-1]
        if self._port == "0":
            seed_secret(self.database)
        self._port = self.url.rpartition(":")[2]
        self.client = AdminClient(self.url, API_KEY)
        self.http = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=90
        )
        return self

    def stop(self, *, kill=False):
        self.client.close()
        self.http.close()
        (self.process.kill if kill else self.process.terminate)()
        self.process.wait(timeout=60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
