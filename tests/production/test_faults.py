"""The fault run: real deletions on two workers, while each part in turn is killed.

Workers never look for a job unasked here, so each recovery has to come through Celery.
"""

import hashlib
from collections import Counter

import pytest

from tests.support import backing, faults, people, samples
from tests.support.cluster import Cluster
from tests.support.launcher import unlearnd
from tests.support.projects import Project
from tests.support.server import clean_environment, until

# Long enough for a fault to land in the middle.
RECIPE = samples.RECIPE | {"epochs": 120}


class Run(faults.Run):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.dataset = self.client.add_dataset(samples.save(self.cluster.folder, samples.blobs()))
        self.models = [self.add_model(), self.add_model()]

    def add_model(self):
        model = self.client.add_model(
            None, self.dataset, architecture=samples.MLP, training=samples.RECIPE
        )
        return self.client.update_model(model, training=RECIPE)

    def submit(self):
        row = len(self.jobs)
        job = self.client.unlearn(self.models[row % 2], {"ids": [row]}, algorithm="retrain")
        self.jobs.append(job)


@pytest.fixture(scope="module")
def run(tmp_path_factory, skip_if_missing):
    folder = tmp_path_factory.mktemp("faults")
    with (
        skip_if_missing(),
        backing.Postgres() as postgres,
        backing.Redis() as redis,
        backing.Minio() as s3,
    ):
        where = (postgres.new_database(), redis.url, s3.new_store(), s3.environment)
        with Cluster(folder, *where, lease_seconds=4, poll_seconds=3600) as cluster:
            cluster.database.migrate()
            yield Run(cluster, postgres, redis, s3)


def test_no_job_is_lost_and_none_is_published_twice(run, tmp_path):
    for fault in faults.FAULTS:
        hit = fault(run)
        job = run.client.wait(run.jobs[-1], timeout=120)
        assert hit in (None, (job.id, job.attempts)), fault.__name__

    client = run.client
    jobs = [client.job(job) for job in run.jobs]
    assert len(jobs) == len(faults.FAULTS)
    assert {job.id for job in client.jobs() if job.kind == "unlearn"} == {job.id for job in jobs}
    assert {(job.status, job.deletion) for job in jobs} == {("succeeded", "applied")}
    entries = run.cluster.query("SELECT target FROM audit_log WHERE action = 'job.succeeded'")
    published = Counter(target for (target,) in entries)
    assert [published[job.id] for job in jobs] == [1] * len(jobs)

    for model in run.models:
        versions = client.model(model).versions
        own = [job for job in jobs if job.model == model.id]
        assert [version.job for version in versions[1:]] == [job.id for job in own]
        for before, after, job in zip(versions[:-1], versions[1:], own, strict=True):
            content = client.download(job, tmp_path / "model.safetensors").read_bytes()
            assert hashlib.sha256(content).hexdigest() == after.sha256
            assert client.report(job).provenance.input_sha256 == before.sha256
    names = run.s3.names(run.cluster.store_url)
    stored = [name for name in names if name.endswith(".safetensors")]
    assert len(stored) == len(jobs) + len(run.models), "no attempt leaves a second checkpoint"


def test_a_job_that_always_kills_its_child_fails_after_three_attempts(run):
    client, model = run.client, run.add_model()
    row = len(run.jobs)  # a new model never sees the rows that earlier jobs removed
    job = client.unlearn(model, {"ids": [row]}, algorithm=samples.ENDLESS)
    for attempt in (1, 2, 3):
        until(lambda attempt=attempt: client.job(job).attempts == attempt)
        run.catch()[1].kill()

    failed = client.wait(job, timeout=60)

    assert (failed.status, failed.attempts, failed.deletion) == ("failed", 3, "pending")
    assert "killed by signal 9" in failed.error
    assert "unlearnd_failed_deletions 1.0" in run.api.http.get("/metrics").text
    after = client.wait(client.unlearn(model, {"ids": [row + 1]}, algorithm="retrain"), timeout=60)
    assert (after.status, client.job(job).deletion) == ("succeeded", "applied")


def test_a_request_over_three_models_is_certified_although_a_worker_is_killed(run, tmp_path):
    with Project(run.api, "people") as project:
        client = project.client
        files = (samples.save(tmp_path, people.blobs(seed=n), f"{n}.npz") for n in range(2))
        first, second = map(client.add_dataset, files)
        design = {"architecture": samples.MLP, "training": RECIPE}
        models = [client.add_model(None, data, **design) for data in (first, first, second)]

        request = client.add_request("p1", reference="DSR-1", policy="exact", purge=True)
        worker, child, job = run.catch()
        worker.stop(kill=True)
        child.resume()
        worker.launch()
        request = client.wait_for_request(request, timeout=240)

        assert (request.status, request.guarantee, client.job(job).attempts) == ("done", "exact", 2)
        assert [(m.model, m.outcome) for m in request.models] == [(m.id, "removed") for m in models]
        assert [client.dataset(data).rows.train for data in (first, second)] == [156, 156]
        assert client.person("p1").outcome == "removed"
        assert client.verify_audit_log().intact
        (tmp_path / "signed.json").write_text(client.certificate(request).model_dump_json())
        (tmp_path / "key.pem").write_text(client.public_key())
        client.download(models[2], tmp_path / "model.pt")
    worker.ready()
    command = ("verify", "signed.json", "--key", "key.pem", "--checkpoint", "model.pt")
    verified = unlearnd(*command, environment=clean_environment(), cwd=tmp_path)
    assert (verified.returncode, "DSR-1" in verified.stdout) == (0, True), verified.stderr
