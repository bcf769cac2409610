"""A model's reply does not grow with its versions."""

import pytest
from sqlalchemy import select

from tests.support import samples
from tests.support.in_process import InProcess
from unlearnd.core.ledger import lineage
from unlearnd.store.db.tables import Deletion, Job, Version
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind


@pytest.fixture
def service(tmp_path, monkeypatch):
    service = InProcess(tmp_path, monkeypatch)
    service.model = service.add_model(service.add_dataset(samples.blobs()), {"epochs": 1})
    return service


def add_versions(service, up_to):
    with service.store.database.write() as session:
        head = lineage.head_of(session, service.model)
        project_id = session.scalar(select(Job.project_id))
        same = {
            name: getattr(head, name) for name in ("model_id", "artifact", "sha256", "accuracy")
        }
        done = {"model_id": service.model, "status": "succeeded", "request": {}, "selection": b""}
        for number in range(head.number + 1, up_to + 1):
            deletion = Deletion(policy="weights", state="applied")
            job = jobs.enqueue(session, project_id, JobKind.UNLEARN, deletion=deletion, **done)
            session.add(Version(number=number, job_id=job.id, **same))


def numbers(versions):
    return [version["version"] for version in versions]


def test_a_model_shows_its_first_and_latest_versions_and_the_route_pages_all(service, monkeypatch):
    url = f"/models/{service.model}"
    add_versions(service, 50)
    assert numbers(service.http.get(url).json()["versions"]) == [*range(1, 51)]

    add_versions(service, 120)
    monkeypatch.delattr(lineage, "lineage_of")  # which reads every request's rows
    for model in (service.http.get(url).json(), service.http.get("/models").json()["items"][0]):
        assert (model["head"], numbers(model["versions"])) == (120, [1, *range(72, 121)])

    first = service.http.get(f"{url}/versions").json()
    rest = service.http.get(f"{url}/versions", params={"cursor": first["next_cursor"]}).json()
    assert numbers(first["items"] + rest["items"]) == [*range(120, 0, -1)]
