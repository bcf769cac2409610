"""A costly request is answered by a helper process, as the API would have, or is stopped."""

import asyncio
import json
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
from sqlalchemy import update

from tests.support import samples
from tests.support.bad_requests import catalogue, many
from tests.support.cluster import bearer
from tests.support.own_project import OwnProject
from tests.support.server import API_KEY, Server, until
from unlearnd.contracts.errors import QueueFull
from unlearnd.settings import Settings
from unlearnd.store import open_database
from unlearnd.store.db import keys
from unlearnd.store.db.tables import Dataset, Job, Model, Project
from unlearnd_service.http import triage, turns
from unlearnd_service.http.costs import Costs

JSON = {"Content-Type": "application/json"}
MEMORY = 800_000_000
LARGE = {"name": "plugin", "plugin": "p", "arguments": {"a": "x" * 1_000_000}}


def helpers_of(server):
    children = psutil.Process(server.process.pid).children()
    alive = (child for child in children if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in alive if "unlearnd_service.http.helpers" in child.cmdline()]


def padded(body):
    return json.dumps(body) + " " * 20_000


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costly")
    with Server(folder / "service", max_request_memory_bytes=MEMORY, poll_seconds=3600) as server:
        server.dataset = server.client.add_dataset(samples.save(folder, samples.blobs()))
        server.model = server.client.add_model(
            None, server.dataset, architecture=samples.MLP, training={"epochs": 1}
        )
        rule = {"model": server.model.id, "forget": {"ids": [1]}}
        server.http.post("/unlearn/preview", json=rule).raise_for_status()
        for path in ("/jobs", "/audit-log/verify", "/metrics"):
            server.http.get(path).raise_for_status()
        server.helpers_at_first = helpers_of(server)
        yield server
        helpers = helpers_of(server)
    assert not any(helper.is_running() for helper in helpers)


@pytest.fixture(scope="module")
def large(own, tmp_path_factory):
    """A second project, whose model has a large stored value."""
    with OwnProject(own, "large", tmp_path_factory.mktemp("large")) as project:
        project.model = project.add_model()
        with own.database.write() as session:
            stored = update(Model).filter_by(id=project.model.id)
            session.execute(stored.values(architecture=LARGE))
        yield project


@pytest.fixture
def copy(own, large, tmp_path):
    """A copy of the database, whose large project must not count against the default one."""
    database = open_database(Settings(data_dir=tmp_path))
    source, target = (sqlite3.connect(d.engine.url.database) for d in (own.database, database))
    with closing(source), closing(target):
        source.backup(target)
    return database


def test_ordinary_requests_need_no_helper(own):
    assert own.helpers_at_first == []


@pytest.mark.parametrize("name", catalogue("m", "d"))
def test_a_bad_request_is_refused_in_few_words(own, name):
    bad = catalogue(own.model.id, own.dataset.id, size=10_000)[name]

    refused = own.http.post(bad.path, content=bad.body(), headers=JSON)

    assert refused.status_code in set(bad.statuses) - {413}
    assert len(refused.json()["detail"]) < 3000
    assert len(refused.json()["errors"]) <= 20


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"[" * 5000, "nested too deeply"), (b"9" * 5000, "many digits"), (b'"\xe9"', "UTF-8")],
    ids=["depth", "digits", "text"],
)
def test_a_body_that_is_too_much_for_the_parser_has_its_cause_named(own, body, cause):
    refused = own.http.post("/lookup", content=body, headers=JSON)
    assert (refused.status_code, cause in refused.json()["detail"]) == (400, True)


def test_a_helper_accepts_a_request_once_wakes_the_worker_and_is_counted(own):
    ids = [1, *(f"x{n}" for n in range(5000))]
    body = {"model": own.model.id, "forget": {"ids": ids}, "algorithm": samples.QUICK}
    body |= {"ignore_unmatched": True, "promote": False}

    first, again = (
        own.http.post("/unlearn", json=body, headers={"Idempotency-Key": "k"}) for _ in range(2)
    )

    assert (first.status_code, first.json()["not_found"]) == (202, 5000)
    assert (again.headers["Idempotent-Replayed"], again.json()["id"]) == (
        "true",
        first.json()["id"],
    )
    assert own.client.wait(first.json()["id"], timeout=120).status == "succeeded"
    assert 'count{method="POST",route="/unlearn",status="202"} 2.0' in own.http.get("/metrics").text


def test_a_long_reply_arrives_whole(own):
    ids = [f"nobody-{n}" for n in range(60_000)]
    refused = own.http.post(
        "/unlearn/preview", json={"model": own.model.id, "forget": {"ids": ids}}
    )
    assert refused.json()["unmatched"] == ids


def test_a_helper_keeps_to_the_callers_project(own):
    stranger = bearer(own.http.post("/projects", json={"name": "other"}).json()["secret"])
    body = padded({"model": own.model.id, "forget": {"ids": [1]}})

    answers = [
        own.http.post("/unlearn/preview", content=body, headers=JSON | key)
        for key in ({}, stranger)
    ]

    assert [answer.status_code for answer in answers] == [200, 404]


def test_a_request_is_stopped_at_its_memory_limit_and_the_api_process_stays_small(own):
    api = psutil.Process(own.process.pid)
    before = api.memory_info().rss

    refused = own.http.post("/lookup", content=many("[{}]", 6_000_000), headers=JSON)

    assert (refused.status_code, refused.json()["code"]) == (413, "too_costly")
    assert "UNLEARND_MAX_REQUEST_MEMORY_BYTES" in refused.json()["detail"]
    assert api.memory_info().rss - before < 100_000_000
    assert helpers_of(own) == []


def test_the_api_process_does_the_waiting_for_a_helper(own, large):
    def set_status(status):
        with own.database.write() as session:
            job = update(Job).filter_by(id=large.model.job)
            session.execute(job.values(status=status, lease_until=time.time() + 3600))

    set_status("running")
    assert large.get(f"/models/{large.model.id}", wait=0.05)["status"] == "preparing"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(large.get, f"/models/{large.model.id}", wait=60)
        with pytest.raises(TimeoutError):
            waiting.result(timeout=0.5)
        assert large.names("datasets") == ["loans"], "the project's turn with a helper is free"
        assert large.http.get(f"/models/{large.model.id}?wait=61").status_code == 422
        assert not waiting.done()
        set_status("succeeded")
        assert waiting.result(timeout=30)["status"] == "ready"


def test_a_large_stored_value_is_read_by_a_helper_and_a_dead_helper_is_a_503(own, large):
    assert large.client.model(large.model).architecture == LARGE

    (helper,) = helpers_of(own)
    helper.suspend()
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(large.http.get, f"/models/{large.model.id}")
        with pytest.raises(TimeoutError):
            held.result(timeout=1)
        assert own.client.model(own.model).status == "ready", "others are served meanwhile"
        assert large.client.job(large.model.job).status == "succeeded", "and so is polling"
        helper.send_signal(signal.SIGKILL)
        until(held.done)
    assert (held.result().status_code, held.result().json()["code"]) == (503, "unavailable")


def test_every_route_that_waits_is_waited_for_or_never_costly(own):
    paths = own.http.get("/openapi.json").json()["paths"]
    waiting = {
        path
        for path, methods in paths.items()
        for route in methods.values()
        if "wait" in {parameter["name"] for parameter in route.get("parameters", [])}
    }
    assert waiting == {f"/{noun}/{{id}}" for noun in ("jobs", *triage.AWAITABLE)}


def rows(count):
    def grow(session, project_id):
        own = update(Dataset).filter_by(project_id=project_id)
        session.execute(own.values(summary={"rows": {"train": count - 1, "val": 0, "test": 1}}))

    return grow


def log_entries(count):
    def grow(session, project_id):
        session.execute(update(Project).filter_by(id=project_id).values(log_length=count))

    return grow


def large_value(column, **more):
    def grow(session, project_id):
        own = update(column.class_).filter_by(project_id=project_id)
        session.execute(own.values({column.key: LARGE, **more}))

    return grow


ALWAYS = {"POST /experiments"}
NEVER = {"GET /jobs/job_1", "POST /jobs/job_1/cancel", "DELETE /keys/key_1", "GET /queue"}
POLLING = {"GET /datasets/dataset_1", "GET /models/model_1", "GET /requests/request_1"}
DELETING = {"POST /unlearn", "POST /requests"}
OTHERS = {
    "POST /unlearn/preview",
    "POST /lookup",
    "POST /baselines",
    "GET /jobs",
    "GET /jobs/job_1/report",
    "GET /audit-log/verify",
    "GET /metrics",
    "GET /a-route-of-the-future",
    "GET /a\nline-break",
}
EVERY = ALWAYS | NEVER | POLLING | DELETING | OTHERS


@pytest.mark.parametrize(
    ("grow", "costly"),
    [
        pytest.param(rows(100_000), set(), id="few rows"),
        pytest.param(rows(100_001), OTHERS | DELETING, id="many rows"),
        pytest.param(rows(5_000_001), OTHERS | DELETING | POLLING, id="very many rows"),
        pytest.param(log_entries(2000), set(), id="a short log"),
        pytest.param(log_entries(2001), OTHERS, id="a long log"),
        pytest.param(
            large_value(Job.stored_report, kind="experiment"), OTHERS, id="a large experiment"
        ),
        *(
            pytest.param(large_value(column), OTHERS | DELETING | POLLING, id=column.key)
            for column in (Model.architecture, Model.input, Model.training, Dataset.summary)
        ),
    ],
)
def test_a_route_is_costly_once_its_project_has_much_of_what_it_works_on(copy, grow, costly):
    with copy.write() as session:
        operator = keys.identify(session, API_KEY)
        grow(session, operator.project_id)
    costs = Costs(copy)
    caller = replace(operator, is_operator=False)

    assert {
        route for route in EVERY if costs.is_costly(caller, *route.split(" "))
    } == ALWAYS | costly
    assert not costs.is_costly(operator, "GET", "/metrics"), "a helper lacks the API's own figures"


def test_a_request_is_stopped_at_its_time_limit_whether_its_body_or_its_project_is_large(tmp_path):
    with Server(tmp_path / "service", max_request_seconds=0.05) as server:  # less than its start
        long_body = server.http.post("/lookup", content=padded({"subject": "p1"}), headers=JSON)
        assert server.http.get("/audit-log/verify").json()["intact"]
        with server.database.write() as session:
            session.execute(update(Project).values(log_length=2001))
        long_log = server.http.get("/audit-log/verify")

        for refused in (long_body, long_log):
            assert (refused.status_code, refused.json()["code"]) == (413, "too_costly")
            assert "UNLEARND_MAX_REQUEST_SECONDS" in refused.json()["detail"]
        assert helpers_of(server) == []


@pytest.mark.parametrize("path", ["/requests", "/public-key"])
def test_a_query_is_capped(own, path):
    assert own.http.get(path, params={"status": ["open"] * 101}).status_code == 414


def test_a_group_waits_only_behind_itself_and_not_behind_a_request_that_waits():
    async def scene():
        queues = turns.Turns(at_once=1, longest_wait=0.05)

        async def is_served(group):
            try:
                async with queues.take(group):
                    return True
            except QueueFull:
                return False

        async with queues.take("a"):
            served = [await is_served("a"), await is_served("b")]
            turns.end_turn()
            served.append(await is_served("a"))
        async with queues.take("a"):
            return [*served, await is_served("a")]

    assert asyncio.run(scene()) == [False, True, True, False]
