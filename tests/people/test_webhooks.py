"""Webhooks, against receivers on loopback, verified by the specification's own library."""

import asyncio
import json
import runpy
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from sqlalchemy import update
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.people import Office
from tests.support.server import until
from unlearnd.store.db import webhooks
from unlearnd.store.db.tables import Delivery
from unlearnd_service.background.deliveries import Courier
from unlearnd_service.background.reconciler import Reconciler


class Receiver(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.calls, self.statuses = f"http://127.0.0.1:{self.server_port}/hook", [], []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.path, dict(self.headers), body))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def office(tmp_path, monkeypatch, receiver):
    return Office(tmp_path, monkeypatch, webhook_hosts=f" 127.0.0.1:{receiver.server_port},")


def deliver(office):
    """One round of the courier. What it puts off stays put off."""
    courier = Courier(office.http.app.state.service)

    async def round():
        async with httpx.AsyncClient() as http:
            for id in courier._due():
                await courier._drain(http, id)

    asyncio.run(round())


def make_due(office, **values):
    with office.store.database.write() as session:
        session.execute(update(Delivery).values(next_at=0, **values))


@pytest.mark.smoke
def test_every_event_is_signed_and_names_nobody(office, receiver):
    secret = office.post("/webhooks", url=receiver.url)["secret"]
    _, model = office.trained()
    done = office.ask("p31", reference="TICKET-7")
    stuck = office.ask("nobody", due_at=datetime.now(UTC).isoformat())
    for _ in range(2):
        Reconciler(office.http.app.state.service).reconcile()

    deliver(office)

    events = [Webhook(secret).verify(body, headers) for _, headers, body in receiver.calls]
    assert [(event["type"], event["data"]["id"]) for event in events[3:]] == [
        ("model.updated", model),
        ("job.finished", done["jobs"][0]),
        ("request.done", done["id"]),
        ("request.needs_attention", stuck["id"]),
        ("request.due", stuck["id"]),
    ]
    assert events[3]["data"]["sha256"] == office.get(f"/models/{model}")["versions"][1]["sha256"]
    assert not any(word in json.dumps(events) for word in ("p31", '"nobody"', "TICKET"))
    _, headers, body = receiver.calls[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)
    assert [(h["secret"], h["waiting"]) for h in office.get("/webhooks")["items"]] == [(None, 0)]


def test_the_running_service_retries_with_the_same_id_and_follows_no_redirect(office, receiver):
    receiver.statuses = [307]
    with office.http:
        hook = office.post("/webhooks", url=receiver.url, events=["request.needs_attention"])
        office.post("/requests", subjects=["nobody"])
        until(lambda: len(receiver.calls) == 2)

    (path, first, _), (again, second, body) = receiver.calls
    assert (path, again, first["webhook-id"]) == ("/hook", "/hook", second["webhook-id"])
    assert int(second["webhook-timestamp"]) > int(first["webhook-timestamp"])
    assert Webhook(hook["secret"]).verify(body, second)["data"]["codes"] == ["nobody_matched"]


def test_a_delivery_is_given_up_at_last_and_a_410_disables_the_webhook(office, receiver):
    receiver.statuses = [500, 500, 410]
    url = f"/webhooks/{office.post('/webhooks', url=receiver.url)['id']}"

    def after(*steps):
        for step in (*steps, deliver):
            step(office)
        return [office.get(url)[key] for key in ("waiting", "given_up", "disabled")]

    def event(office):
        office.post("/requests", subjects=["nobody"])

    assert after(event, lambda o: make_due(o, attempts=8)) == [1, 0, False]
    assert (after(), len(receiver.calls)) == ([1, 0, False], 1)
    assert office.metrics()["undelivered_webhooks"] == 1
    assert after(lambda o: make_due(o, attempts=webhooks.MOST_ATTEMPTS - 1)) == [0, 1, False]
    assert after(event, event) == [0, 3, True]
    assert after(event) == [0, 3, True]


def test_an_event_is_part_of_its_transaction(tmp_path, monkeypatch, receiver):
    office = Office(tmp_path, monkeypatch, webhook_hosts="127.0.0.1")
    hook = office.post("/webhooks", url=receiver.url)

    def fail():
        with office.store.database.write() as session:
            webhooks.emit(session, office.get("/whoami")["project"], "request.due", [{}])
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert office.get(f"/webhooks/{hook['id']}")["waiting"] == 0
    office.post("/requests", subjects=["nobody"])
    assert office.http.delete(f"/webhooks/{hook['id']}").status_code == 204
    deliver(office)
    assert receiver.calls == []


def test_only_listed_hosts_are_accepted_and_none_by_default(office, receiver, http):
    own = f"127.0.0.1:{receiver.server_port}"
    with Receiver() as unlisted:
        urls = [unlisted.url, f"ftp://{own}/", f"http://user:word@{own}/", own, "http://[", "\0"]
        replies = [office.http.post("/webhooks", json={"url": url}) for url in urls]
    by_default = http.post("/webhooks", json={"url": receiver.url})

    assert {reply.status_code for reply in (*replies, by_default)} == {422}
    assert by_default.json()["code"] == "webhook_host"
    assert receiver.calls == []


@pytest.mark.thorough
def test_the_example_of_two_months(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/two_months.py"))

    printed = capsys.readouterr().out
    for line in ("DSR-1: done attested", "DSR-2: done exact", "10O2: not_found", "certified one"):
        assert line in printed
