"""1,000 requests in batches, on a plain model and both strategies, through 100 seeded faults."""

import random
import signal
import time
from collections import Counter
from itertools import count, cycle, pairwise

import pytest

from tests.support import backing, faults, launcher, samples, strategies
from tests.support.cluster import Cluster
from tests.support.server import until
from unlearnd.core.erasure.erasing import ERASED_ERROR
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement
from unlearnd_worker.machine import DISK_FULL

pytestmark = pytest.mark.thorough

ROUNDS, REQUESTS_A_FAULT, ROWS = 10, 10, 1000


class Run(faults.Run):
    def __init__(self, disk, *parts):
        super().__init__(*parts)
        self.disk, self.people, self.asked = disk, [], {}
        self.recipes = {"plain": samples.RECIPE | {"epochs": 6}} | {
            name: strategies.recipe(strategy) for name, strategy in strategies.STRATEGIES.items()
        }
        rows = samples.save(self.cluster.folder, strategies.people(train=ROWS, test=200))
        self.models = {
            name: self.train(name, self.client.add_dataset(rows)) for name in self.recipes
        }
        self._turns, self._purges = cycle(self.models.values()), count()

    def train(self, name, dataset):
        design = {"architecture": strategies.NETWORK, "training": self.recipes[name], "seed": 5}
        return self.client.add_model(None, dataset, **design)

    def ask(self, model):
        ids = self.asked.setdefault(model.id, [])
        ids.append(f"train{len(ids)}")
        self.jobs.append(self.client.unlearn(model, {"ids": ids[-1:]}, policy="exact"))

    def submit(self, halfway=lambda: None):
        """The workers stand still meanwhile, so that the requests are one batch."""
        self.model = next(self._turns)
        for worker in self.workers:
            worker.process.send_signal(signal.SIGSTOP)
        for number in range(REQUESTS_A_FAULT):
            if number == REQUESTS_A_FAULT // 2:
                halfway()
            self.ask(self.model)
        for worker in self.workers:
            worker.process.send_signal(signal.SIGCONT)

    def try_to_catch(self):
        if not (caught := super().try_to_catch()) and self.is_idle():  # the batch was too quick
            self.ask(self.model)
        return caught

    def is_idle(self):
        return not self.cluster.query(
            "SELECT 1 FROM jobs WHERE status IN ('queued', 'running') "
            "UNION SELECT 1 FROM requests WHERE status = 'open'"
        )

    def purge(self):
        """Every third is that of a person's request, over all three models."""
        if (number := next(self._purges)) % 3:
            self.client.purge(self.model)
        else:
            person = f"p{ROWS // 4 - 1 - number}"
            self.people.append(self.client.add_request(person, policy="exact", purge=True))


def disk_full(run):
    run.submit()
    _, child, job = run.catch()
    run.disk.fill()
    assert run.api.http.get("/readyz").json()["code"] == "disk_full"
    faults.resume(child)
    run.await_end(job)
    run.disk.free()


_AFTER_THE_COMMIT = cycle(["worker killed", "s3", "postgres", "disk full"])


def purge_hit_after_its_commit(run):
    run.submit(halfway=run.purge)
    committed = (
        "SELECT id, worker FROM jobs "
        "WHERE kind = 'purge' AND status = 'running' AND artifact IS NOT NULL"
    )
    [(purge, name)] = until(lambda: run.cluster.query(committed))
    (worker,) = (worker for worker in run.workers if worker.name == name)
    if (how := next(_AFTER_THE_COMMIT)) in ("s3", "postgres"):
        getattr(run, how).stop()
        time.sleep(2)
        getattr(run, how).start()
        return
    worker.stop(kill=True)
    if how == "disk full":  # so that the next attempt meets it
        run.disk.fill()
        until(lambda: run.client.job(purge).attempts > 1)
        time.sleep(1)
        run.disk.free()
    worker.launch().ready()


@pytest.fixture
def run(tmp_path, skip_if_missing, monkeypatch):
    monkeypatch.setattr(launcher, "forking", True)
    with (
        skip_if_missing(),
        backing.Postgres() as postgres,
        backing.Redis() as redis,
        backing.Minio() as s3,
        backing.SmallDisk(tmp_path / "disk", 64) as disk,
    ):
        for part in ("api-0", "worker-1", "worker-2"):
            (tmp_path / part).mkdir()
            for name in ("scratch", "copies"):
                (disk.path / part / name).mkdir(parents=True)
                (tmp_path / part / name).symlink_to(disk.path / part / name)
        where = (postgres.new_database(), redis.url, s3.new_store(), s3.environment)
        with Cluster(tmp_path, *where, lease_seconds=4, poll_seconds=3600) as cluster:
            cluster.database.migrate()
            yield Run(disk, cluster, postgres, redis, s3)


def test_none_is_lost_none_is_published_twice_and_every_purge_is_certified(run, tmp_path):
    plan, began = [*faults.FAULTS, disk_full, purge_hit_after_its_commit] * ROUNDS, time.monotonic()
    random.Random(0).shuffle(plan)
    for number, fault in enumerate(plan):
        print(
            f"{time.monotonic() - began:4.0f} s: fault {number + 1}, {fault.__name__}", flush=True
        )
        for part in run.cluster.parts:
            part.skip_log()
        fault(run)
        until(run.is_idle, 180)
        errors = run.cluster.query("SELECT error FROM jobs WHERE status = 'failed'")
        assert {error for (error,) in errors} <= {DISK_FULL, ERASED_ERROR}  # by a later purge
    for model in run.models.values():  # it takes along whatever a full disk has left pending
        run.ask(model)
    until(run.is_idle)
    print(f"{len(run.jobs)} requests and {len(plan)} faults in {time.monotonic() - began:.0f} s")

    check_the_outcome(run, tmp_path)


def check_the_outcome(run, tmp_path):
    client, listed = run.client, {job.id: job for job in run.client.jobs()}
    jobs = [listed[job.id] for job in run.jobs]
    assert len(jobs) >= 1000
    assert {job.deletion for job in jobs} == {"applied"}
    assert {client.request(request).status for request in run.people} == {"done"}
    logged = Counter(run.cluster.query("SELECT action, target FROM audit_log"))
    for job in listed.values():
        assert logged["job.succeeded", job.id] == (job.status == "succeeded")

    keys = envelope.keys_in(client.public_key().encode())
    purges = [job for job in listed.values() if job.kind == "purge"]
    assert [logged["purge.committed", purge.id] for purge in purges] == [1] * ROUNDS
    for purge in purges:
        signed = Statement.verified(client.certificate(purge), keys)
        assert signed.predicate["destroyed"]["datasets"]

    for name, model in run.models.items():
        preview = client.preview(model, {"ids": run.asked[model.id]})
        assert (preview.rows, preview.already_forgotten) == (0, len(run.asked[model.id]))
        sql = "SELECT job_id, sha256 FROM versions WHERE model_id = :id ORDER BY number"
        for (_, before), (job, after) in pairwise(run.cluster.query(sql, id=model.id)):
            provenance = client.report(job).provenance
            assert (provenance.input_sha256, provenance.output_sha256) == (before, after)
        if name in strategies.STRATEGIES:
            anew = run.train(name, model.dataset)
            assert strategies.head(client, model, tmp_path) == strategies.head(
                client, anew, tmp_path
            )
    assert client.verify_audit_log().intact
    checked = launcher.unlearnd("check-store", environment=run.cluster.environment(), cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout + checked.stderr

    print("runs:", len({job.batch_id or job.id for job in jobs}), "people:", len(run.people))
    print("by status:", dict(Counter(job.status for job in jobs)))
    print("by attempts:", dict(Counter(job.attempts for job in jobs)))
    print("purges by attempts:", dict(Counter(purge.attempts for purge in purges)))
