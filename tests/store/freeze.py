"""Freezes data folders at the present schema, for all later releases to open.

Run once after adding a migration: python -m tests.store.freeze
"""

import json
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from alembic.script import ScriptDirectory

import unlearnd_migrations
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


def fill_the_queue(server, folder):
    """Leaves requests, batches and a purge, and jobs of many kinds behind an endless one."""
    server.client.add_webhook("http://127.0.0.1/hook")  # in a project where nothing happens
    secret = server.http.post("/projects", json={"name": "frozen"}).json()["secret"]
    client = AdminClient(server.url, secret)

    def add_model(strategy, population):
        arrays = strategies.people(train=200, test=200)
        return strategies.add_model(client, folder, strategy, arrays=arrays, population=population)

    def hold_the_queue():
        job = client.unlearn(idle, {"subjects": ["p0"]}, algorithm=samples.ENDLESS, promote=False)
        until(lambda: client.job(job).status == "running")
        return job.id

    def forget(model, person, **options):
        return client.unlearn(model, {"subjects": [person]}, reference=person, **options).id

    def ask(person, **options):
        options |= {"reference": person, "policy": "exact", "population": "patients"}
        return client.add_request([person], **options).id

    def one_of_each_job(first):
        p = [f"p{first + n}" for n in range(7)]
        grid, sizes = {"finetune": {"lr": [0.001, 0.01]}}, {"repeats": 2, "baselines": 1}
        return {
            "batch": [forget(plain, person, policy="exact") for person in p[:2]],
            "deletion": forget(plain, p[2], algorithm="retrain", seed=3),
            "trial": forget(plain, p[3], algorithm=samples.QUICK, promote=False),
            "audit": client.audit(plain, {"subjects": [p[4]]}, weights, reference=p[4]).id,
            "baselines": client.add_baselines(plain, {"subjects": [p[5]]}, count=1).id,
            "experiment": client.compare(plain, {"subjects": p[5:]}, grid, **sizes).id,
            "recipe": client.check_recipe(plain).id,
        }

    idle, plain = add_model("plain", "others"), add_model("plain", "customers")
    bound = [add_model(strategy, "patients").id for strategy in STRATEGIES.values()]
    weights = client.upload(client.download(plain, folder / "weights.safetensors"))

    endless = hold_the_queue()
    ended = one_of_each_job(10)
    withdrawn = client.cancel_request(ask("p3")).id
    client.cancel(endless)
    assert client.wait(ended["recipe"]).status == "succeeded"
    assert client.wait(ended["experiment"]).status == "succeeded"
    purged = client.wait_for_request(ask("p1", purge=True))
    done = client.wait_for_request(ask("p2"))
    assert (purged.status, done.status) == ("done", "done")
    bound.append(add_model("plain", "patients").id)  # it inherits both requests

    contents = {"key": secret, "plain": plain.id, "bound": bound, "ended": ended}
    contents["endless"] = hold_the_queue()
    contents["queued"] = one_of_each_job(20) | {"purge": client.purge(plain, dry_run=True).id}
    contents["requests"] = {
        "withdrawn": withdrawn,
        "purged": purged.id,
        "done": done.id,
        "open": ask("p4"),
    }
    return contents


def train_two_weeks(client, folder, datasets):
    """Returns a model of the second dataset, which is fine-tuned from one of the first."""
    first = client.add_model(None, datasets[0], architecture=samples.MLP, training=samples.RECIPE)
    init = client.upload(client.download(first, folder / f"{first.id}.safetensors"))
    recipe = samples.RECIPE | {"epochs": 2, "init": init.id}
    return client.add_model(None, datasets[1], architecture=samples.MLP, training=recipe)


def start_warm(server, folder):
    """Leaves a request that is done, for someone in both models of a warm start."""
    secret = server.http.post("/projects", json={"name": "frozen"}).json()["secret"]
    client = AdminClient(server.url, secret)
    datasets = [
        client.add_dataset(samples.save(folder, samples.blobs(train=rows, test=200))).id
        for rows in (200, 240)
    ]
    model = train_two_weeks(client, folder, datasets)
    request = client.wait_for_request(client.add_request("p1"))
    assert request.status == "done"
    contents = {"key": secret, "datasets": datasets, "model": model.id, "request": request.id}
    return contents | {"signed": client.certificate(request).payload}


def share_pieces(server, folder):
    """Leaves two versions that are large enough to be stored in pieces, and share most of them."""
    secret = server.http.post("/projects", json={"name": "frozen"}).json()["secret"]
    client = AdminClient(server.url, secret)
    arrays = strategies.people(train=80, test=40, features=100)
    dataset = client.add_dataset(samples.save(folder, arrays))
    recipe = strategies.recipe({"name": "layered", "core": 0}, epochs=1)
    network = {"name": "mlp", "hidden": [700]}
    model = client.add_model(None, dataset, architecture=network, training=recipe)
    job = client.wait(client.unlearn(model, {"subjects": ["p1"]}, max_utility_loss=0.5))
    assert client.report(job).strategy.status == "kept"
    return {"key": secret, "model": model.id, "job": job.id}


SCENES = {
    "": live_a_little,
    "-queue": fill_the_queue,
    "-warm": start_warm,
    "-pieces": share_pieces,
}


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def freeze(scene, archive):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "data"
        with Server(folder, webhook_hosts="127.0.0.1") as server:
            contents = scene(server, Path(temporary))
        with closing(sqlite3.connect(folder / "unlearnd.sqlite3", isolation_level=None)) as db:
            queued = db.execute("SELECT id FROM jobs WHERE status = 'queued'").fetchall()
            assert queued or scene in (start_warm, share_pieces)
            # A worker's name includes this machine's.
            db.executescript("UPDATE jobs SET worker = 'serve' WHERE worker IS NOT NULL; VACUUM")
        (folder / "contents.json").write_text(json.dumps(contents))
        with tarfile.open(archive, "x:xz") as frozen:
            frozen.add(folder, "data", filter=anonymous)


def main():
    revision = ScriptDirectory(unlearnd_migrations.__path__[0]).get_current_head()
    for suffix, scene in SCENES.items():
        if not (archive := FROZEN / f"{revision}{suffix}.tar.xz").exists():
            freeze(scene, archive)


if __name__ == "__main__":
    main()
