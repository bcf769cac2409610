"""Freezes a data folder at the present schema, for all later releases to open.

Run once after adding a migration: python -m tests.store.freeze
"""

import json
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support import samples, strategies
from tests.support.server import Server, until
from tests.support.strategies import STRATEGIES
from unlearnd.client.admin import AdminClient

FROZEN = Path(__file__).parent / "frozen"


def live_a_little(server, folder):
    """Leaves one of everything, and a deletion that is still to be done."""
    secret = server.http.post("/projects", json={"name": "frozen"}).json()["secret"]
    client = AdminClient(server.url, secret)
    dataset = client.add_dataset(samples.save(folder, samples.blobs(train=200, test=200)))
    model = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
    client.wait(client.add_baselines(model, {"classes": [3]}, count=1))
    client.wait(client.add_baselines(model, None, count=2))
    done = client.wait(client.unlearn(model, {"classes": [3]}, algorithm="retrain"))
    client.add_dataset(samples.save(folder, samples.blobs(train=40, test=40)), follows=dataset.id)
    assert client.wait(client.purge(model)).status == "succeeded"
    contents = {"key": secret, "model": model.id, "done": done.id}
    contents["strategies"] = [
        strategies.add_model(client, folder, strategy).id for strategy in STRATEGIES.values()
    ]
    contents["recorded"] = strategies.add_model(client, folder, "recorded", epochs=2).id
    client.update_model(model, training=samples.RECIPE | {"epochs": 200})
    open_job = client.unlearn(model, {"subjects": ["p0"]}, algorithm="retrain")
    until(lambda: client.job(open_job).status == "running")
    return contents | {"open": open_job.id}


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "data"
        with Server(folder) as server:
            contents = live_a_little(server, Path(temporary))
        with closing(sqlite3.connect(folder / "unlearnd.sqlite3", isolation_level=None)) as db:
            (revision,) = db.execute("SELECT version_num FROM alembic_version").fetchone()
            assert db.execute("SELECT id FROM jobs WHERE status = 'queued'").fetchall()
            db.executescript("UPDATE jobs SET worker = 'serve'; VACUUM")  # it names this machine
        (folder / "contents.json").write_text(json.dumps(contents))
        FROZEN.mkdir(exist_ok=True)
        with tarfile.open(FROZEN / f"{revision}.tar.xz", "x:xz") as archive:
            archive.add(folder, "data", filter=anonymous)


if __name__ == "__main__":
    main()
