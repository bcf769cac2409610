"""Real `unlearnd api` and `unlearnd worker` processes. Each has a data folder of its own."""

import json
import socket
from tempfile import gettempdir

import httpx
import psutil
from sqlalchemy import text

from tests.support import launcher
from tests.support.backing import free_port
from tests.support.seeding import seed_secret
from tests.support.server import API_KEY, clean_environment, until
from unlearnd.client.admin import AdminClient
from unlearnd.store.db.database import Database


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


class Part:
    def __init__(self, folder, arguments, environment):
        self.data_dir, self.log = folder, folder.with_suffix(".log")
        self._command = arguments
        self._environment = {"UNLEARND_DATA_DIR": str(folder)} | environment

    def launch(self, *, fork=True):
        self.skip_log()
        self.process = launcher.start(
            self._command, self._environment, self.log, self.log, fork=fork
        )
        return self

    def skip_log(self):
        """Lets `await_line` see only what comes next."""
        self._log_start = len(self.log.read_text()) if self.log.exists() else 0

    def await_line(self, words):
        def said():
            assert self.process.poll() is None, self.log.read_text()
            return words in self.log.read_text()[self._log_start :]

        until(said)
        return self

    def records(self):
        lines = self.log.read_text().splitlines()
        return [json.loads(line) for line in lines if not line.startswith("Listening on")]

    def stop(self, *, kill=False):
        (self.process.kill if kill else self.process.terminate)()
        return self.process.wait(timeout=60)


class Api(Part):
    def __init__(self, folder, environment, arguments=("api",)):
        port = free_port()
        super().__init__(folder, [*arguments, "--port", str(port)], environment)
        self.url = f"http://127.0.0.1:{port}"
        self.client = AdminClient(self.url, API_KEY)
        self.http = httpx.Client(base_url=self.url, headers=bearer(API_KEY), timeout=90)

    def ready(self):
        return self.await_line("Listening on")


class Worker(Part):
    def ready(self):
        return self.await_line("listening to the broker")

    @property
    def name(self):
        return f"{socket.gethostname()}:{self.process.pid}"

    def children(self):
        """The processes of its running jobs."""
        helpers = psutil.Process(self.process.pid).children()
        return [child for helper in helpers for child in helper.children()]


class Cluster:
    def __init__(
        self, folder, database_url, broker_url, store_url, aws=None, temporary=None, **settings
    ):
        self.folder, self.store_url, self.parts = folder, store_url, []
        self._temporary = temporary
        self.database = Database(database_url)
        shared = {"database_url": database_url, "broker_url": broker_url, "store_url": store_url}
        self._settings, self._aws = shared | {"api_key": API_KEY} | settings, aws or {}

    def environment(self, **settings):
        return (
            clean_environment(**(self._settings | settings))
            | self._aws
            | {"TMPDIR": str(self._temporary or gettempdir())}
        )

    def add_api(self, **settings):
        folder = self.folder / f"api-{len(self.parts)}"
        api = Api(folder, self.environment(**settings))
        api.database = self.database
        return self.add(api)

    def add_worker(self, *arguments, **settings):
        folder, command = self.folder / f"worker-{len(self.parts)}", ["worker", "--device", "cpu"]
        return self.add(Worker(folder, [*command, *arguments], self.environment(**settings)))

    def add(self, part):
        self.parts.append(part)
        return part.launch()

    def ready(self):
        for part in self.parts:
            part.ready()
        seed_secret(self.database)
        return self

    def query(self, sql, **values):
        with self.database.read() as session:
            return session.execute(text(sql), values).all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for part in self.parts:
            part.stop(kill=True)
        self.database.engine.dispose()
