import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import samples
from tests.support.cluster import bearer
from unlearnd.client import Client
from unlearnd.store.db import idempotency


@pytest.fixture
def keyed():
    return {"Idempotency-Key": str(uuid.uuid4())}


def trial(project, row=1):
    rule = {"model": project.model.id, "forget": {"ids": [row]}}
    return rule | {"algorithm": samples.QUICK, "promote": False}


def test_every_post_that_creates_does_so_once(cluster, project):
    rule = {"model": project.model.id, "forget": {"ids": [1]}}
    model = {"dataset": project.dataset.id, "architecture": samples.MLP, "training": samples.RECIPE}
    bodies = {
        "/files": "any bytes",
        "/datasets": {"name": "d", "file": project.file.id},
        "/models": {"name": "m"} | model,
        "/unlearn": trial(project),
        "/baselines": rule | {"count": 1},
        "/audits": rule | {"checkpoint": project.file.id},
        "/experiments": rule | {"methods": [{"name": "finetune"}], "repeats": 1, "baselines": 1},
        "/models/{id}/purge": {"dry_run": True},
        "/models/{id}/check-recipe": {},
        "/jobs/{id}/retry": {},
        "/requests": {"subjects": ["q0", "nobody"]},
        "/webhooks": {"url": project.url, "events": ["request.due"]},
        "/keys": {"name": "k", "role": "read"},
        "/projects": {"name": str(uuid.uuid4())},
    }
    paths = project.http.get("/openapi.json").json()["paths"]
    documented = {p for p in paths if "Idempotency-Key" in str(paths[p].get("post"))}
    assert documented == bodies.keys(), "a new route needs a case here"

    # Its person is held out, so it changes no model.
    ended = project.client.wait(project.client.unlearn(project.model, {"subjects": ["q1"]}))

    for path, body in bodies.items():
        http = cluster.apis[0].http if path == "/projects" else project.http
        keyed = {"Idempotency-Key": str(uuid.uuid4())}
        url = path.format(id=ended.id if path.startswith("/jobs") else project.model.id)
        first, again = (http.post(url, json=body, headers=keyed) for _ in range(2))

        assert again.status_code == first.status_code in (201, 202), path
        assert again.json()["id"] == first.json()["id"]
        assert again.json().keys() == first.json().keys()
        assert again.json().get("secret") is None
        assert again.json().get("not_found") == first.json().get("not_found")
        assert again.headers.get("location") == first.headers.get("location")
        assert again.headers["idempotent-replayed"] == "true"
        assert "idempotent-replayed" not in first.headers


@pytest.mark.parametrize("path", ["/unlearn", "/files"])
def test_twins_sent_at_once_to_two_apis_create_one_thing(cluster, project, s3, keyed, path):
    def send(n):
        headers = keyed | bearer(project.key.secret)
        return cluster.apis[n % 2].http.post(path, json=trial(project), headers=headers)

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(send, range(8)))

    assert len({answer.raise_for_status().json()["id"] for answer in answers}) == 1
    stored = {n.split("/")[1] for n in s3.names(cluster.store_url) if n.startswith("files/")}
    assert stored == {id for (id,) in cluster.query("SELECT id FROM files WHERE erased IS NULL")}


@pytest.mark.parametrize("path", ["/unlearn", "/files"])
def test_a_key_serves_one_request(project, keyed, path):
    project.http.post(path, json=trial(project, 1), headers=keyed).raise_for_status()

    other = project.http.post(path, json=trial(project, 2), headers=keyed)

    assert other.status_code == 422
    assert "used for a different request" in other.json()["detail"]


def test_a_refused_request_does_not_use_up_its_key(project, keyed):
    unknown = {"name": "d", "file": "file_unknown"}
    assert project.http.post("/datasets", json=unknown, headers=keyed).status_code == 404
    assert project.http.post("/unlearn", json=trial(project), headers=keyed).status_code == 202
    too_long = {"Idempotency-Key": "k" * 256}
    assert project.http.post("/unlearn", json=trial(project), headers=too_long).status_code == 422


def test_a_key_holds_within_its_project_until_it_expires(cluster, project, new_project, keyed):
    def upload(http):
        return http.post("/files", content=b"same", headers=keyed).json()["id"]

    def expire(seconds):
        with cluster.database.write() as session:
            idempotency.expire(session, seconds)

    first = upload(project.http)
    assert upload(new_project().http) != first
    expire(600)
    assert upload(project.http) == first
    expire(0)
    assert upload(project.http) != first


def test_the_client_repeats_a_request_whose_answer_was_lost(project, monkeypatch):
    handle, mishaps = httpx.HTTPTransport.handle_request, ["cut off", "bad gateway"]

    def unreliably(transport, request):
        response = handle(transport, request)
        if request.method != "POST" or not mishaps:
            return response
        response.close()
        if mishaps.pop() == "cut off":
            raise httpx.ReadError("cut off")
        return httpx.Response(502)

    before = {job.id for job in project.client.jobs()}
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", unreliably)
    with Client(project.url, project.key.secret) as client:
        job = client.unlearn(project.model, {"ids": [1]}, algorithm=samples.QUICK, promote=False)

    assert mishaps == []
    assert {job.id for job in project.client.jobs()} == before | {job.id}
