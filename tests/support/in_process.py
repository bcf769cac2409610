"""The real API, store and handlers, with the child's work done here to be watched or disturbed."""

import tempfile
from functools import cache
from pathlib import Path

from fastapi.testclient import TestClient

from tests.support import samples
from tests.support.seeding import seed_secret
from tests.support.server import API_KEY
from unlearnd.engine.models.memo import remembering
from unlearnd.settings import Settings
from unlearnd.store import Store, data_folder
from unlearnd.store.db.database import Database
from unlearnd_service.app import create_app
from unlearnd_worker import compute
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.child import Stages
from unlearnd_worker.supervisor import Supervisor


@cache
def migrated_database():
    """The bytes of an empty SQLite database. Writing them is quicker than the migrations."""
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder, "db"))
        database.migrate()
        database.engine.dispose()
        return Path(folder, "db").read_bytes()


class _Unheard:
    def send(self, progress):
        pass


class InProcess:
    def __init__(self, folder, monkeypatch, **settings):
        self.folder, self.settings = folder, Settings(data_dir=folder / "service", **settings)
        if not (file := data_folder(self.settings) / "unlearnd.sqlite3").exists():
            file.write_bytes(migrated_database())
        self.store = Store.open(self.settings)
        self.store.database.migrate()
        app = create_app(self.settings, self.store, lambda lane: None, API_KEY)
        seed_secret(self.store.database)
        self.http = TestClient(app, headers={"Authorization": f"Bearer {API_KEY}"})
        self.supervisor = Supervisor(self.store, self.settings, "test")

        def here(attempt, payload, _):
            device = settings.get("device", "cpu")
            stages = Stages(_Unheard())
            with remembering(attempt.memo):
                return compute.execute(payload, attempt.output, device, stages, attempt._deadline)

        monkeypatch.setattr(Attempt, "compute", here)

    def send(self, url, **body):
        return self.http.post(url, json=body).raise_for_status().headers["Location"]

    def finish(self, location):
        while self.supervisor.run_next("prepare") or self.supervisor.run_next("compute"):
            pass
        return self.http.get(location).json()

    def run(self, url, **body):
        return self.finish(self.send(url, **body))

    def add_dataset(self, arrays, **options):
        content = samples.save(self.folder, arrays).read_bytes()
        file = self.http.post("/files", content=content).json()
        return self.run("/datasets", name="d", file=file["id"], **options)["id"]

    def add_model(self, dataset, training=samples.RECIPE):
        body = {"dataset": dataset, "architecture": samples.MLP, "training": training}
        return self.run("/models", name="m", **body)["id"]
