"""A costly request is answered by a helper process, as the API would have, or is stopped."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from sqlalchemy import update

from tests.support import samples
from tests.support.bad_requests import catalogue, many
from tests.support.cluster import bearer
from tests.support.server import Server, until
from unlearnd.contracts.errors import QueueFull
from unlearnd.settings import Settings
from unlearnd.store import open_database
from unlearnd.store.db.tables import Model
from unlearnd_service.http import turns

JSON = {"Content-Type": "application/json"}
MEMORY = 800_000_000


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
        server.database = open_database(Settings(data_dir=server.data_dir))
        server.helpers_at_first = helpers_of(server)
        yield server
        helpers = helpers_of(server)
    assert not any(helper.is_running() for helper in helpers)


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


def test_a_large_stored_value_is_read_by_a_helper_and_a_dead_helper_is_a_503(own):
    large = {"name": "plugin", "plugin": "p", "arguments": {"a": "x" * 600_000}}
    model = own.client.add_model(
        None, own.dataset, architecture=samples.MLP, training={"epochs": 1}
    )
    with own.database.write() as session:
        session.execute(update(Model).filter_by(id=model.id).values(architecture=large))
    assert own.client.model(model).architecture == large

    (helper,) = helpers_of(own)
    helper.suspend()
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(own.http.get, f"/models/{model.id}")
        with pytest.raises(TimeoutError):
            held.result(timeout=1)
        assert own.client.model(own.model).status == "ready", "others are served meanwhile"
        helper.send_signal(signal.SIGKILL)
        until(held.done)
    assert (held.result().status_code, held.result().json()["code"]) == (503, "unavailable")


def test_a_request_is_stopped_at_its_time_limit(tmp_path):
    with Server(tmp_path / "service", max_request_seconds=0.05) as server:  # less than its start
        refused = server.http.post("/lookup", content=padded({"subject": "p1"}), headers=JSON)
        assert (refused.status_code, refused.json()["code"]) == (413, "too_costly")
        assert "UNLEARND_MAX_REQUEST_SECONDS" in refused.json()["detail"]
        assert helpers_of(server) == []


@pytest.mark.parametrize("path", ["/requests", "/public-key"])
def test_a_query_is_capped(own, path):
    assert own.http.get(path, params={"status": ["open"] * 101}).status_code == 414


def test_a_party_waits_only_behind_itself_and_not_behind_a_request_that_waits():
    async def scene():
        queues = turns.Turns(at_once=1, longest_wait=0.05)

        async def is_served(party):
            try:
                async with queues.take(party):
                    return True
            except QueueFull:
                return False

        async with queues.take("a"):
            served = [await is_served("a"), await is_served("b")]
            turns.give_up()
            served.append(await is_served("a"))
        async with queues.take("a"):
            return [*served, await is_served("a")]

    assert asyncio.run(scene()) == [False, True, True, False]
