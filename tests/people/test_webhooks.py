"""Webhooks, against receivers on loopback, verified by the specification's own library."""

import asyncio
import json
import runpy
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest
from sqlalchemy import select, update
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.people import Office
from tests.support.receivers import Receiver, SocksProxy, self_signed
from tests.support.server import until
from unlearnd.store.db import tables, webhooks
from unlearnd.store.db.database import clock
from unlearnd.store.db.tables import Delivery
from unlearnd_service.background.deliveries import Courier, _client
from unlearnd_service.background.reconciler import Reconciler


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def office(tmp_path, monkeypatch, receiver):
    return Office(tmp_path, monkeypatch, webhook_hosts=f" 127.0.0.1:{receiver.server_port},")


def deliver(office):
    """One round of the courier. What it puts off stays put off."""
    courier = Courier(office.http.app.state.service)

    async def round():
        async with _client() as http:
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


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (lambda: "120", 120),
        (lambda: format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True), 3600),
        (lambda: "9" * 400, 86_400),
        (lambda: "soon", None),
    ],
)
def test_retry_after_pauses_all_of_a_webhook_s_events(office, receiver, header, seconds):
    receiver.statuses, receiver.headers = [429], {"Retry-After": header()}
    office.post("/webhooks", url=receiver.url)
    for _ in range(2):
        office.post("/requests", subjects=["nobody"])
        make_due(office)
        deliver(office)

    assert len(receiver.calls) == (1 if seconds else 3)
    with office.store.database.write() as session:
        left = session.scalar(select(tables.Webhook.paused_until - clock(session)))
        assert left == pytest.approx(seconds, abs=60)
        session.execute(update(tables.Webhook).values(paused_until=1))
    deliver(office)
    assert len(receiver.calls) == 3


@pytest.mark.parametrize("through_socks", [False, True])
def test_https_needs_a_trusted_certificate(tmp_path, monkeypatch, through_socks):
    office = Office(tmp_path, monkeypatch, webhook_hosts="127.0.0.1")
    certificate = self_signed(tmp_path)
    with Receiver(certificate) as receiver, SocksProxy(receiver) as proxy:
        if through_socks:
            monkeypatch.setenv("ALL_PROXY", proxy.url)
        hook = office.post("/webhooks", url=receiver.url)
        office.post("/requests", subjects=["nobody"])
        deliver(office)
        assert "TLS certificate" in office.get(f"/webhooks/{hook['id']}")["last_error"]
        assert receiver.calls == []

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        make_due(office)
        with office.http:
            until(lambda: not office.get(f"/webhooks/{hook['id']}")["waiting"])

    ((_, headers, body),) = receiver.calls
    assert Webhook(hook["secret"]).verify(body, headers)["type"] == "request.needs_attention"
    assert proxy.connections == 2 * through_socks


@pytest.mark.parametrize("variable", ["ALL_PROXY", "SSL_CERT_FILE"])
def test_an_unusable_environment_shows_on_the_webhook(office, receiver, monkeypatch, variable):
    monkeypatch.setenv(variable, f"socks4://user:word@127.0.0.1:{receiver.server_port}")
    url = f"/webhooks/{office.post('/webhooks', url=receiver.url)['id']}"
    office.post("/requests", subjects=["nobody"])
    with office.http:
        said = until(lambda: office.get(url)["last_error"])
    assert (variable in said, "word" in said, receiver.calls) == (True, False, [])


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
