"""The client and the commands, against a service whose replies have gained fields and values."""

import json
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import httpx
import pytest
from pydantic import BaseModel, ValidationError
from typer.testing import CliRunner

from unlearnd.cli import app
from unlearnd.client import Client, UnlearndError
from unlearnd.client.replies import parse
from unlearnd.contracts.base import Reply
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.experiment_report import ExperimentReport
from unlearnd.contracts.keys import ApiKey
from unlearnd.contracts.people import Lookup, SubjectRequest
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.report import Report
from unlearnd.contracts.resources import File, Job, Model, Page, QueuedJob
from unlearnd.contracts.strategies import Sisa, StrategyUse
from unlearnd.contracts.webhooks import Webhook

pytestmark = pytest.mark.smoke

PLAIN = {
    str: "text",
    int: 1,
    float: 1.0,
    bool: False,
    datetime: "2026-01-02T03:04:05Z",
    date: "2026-01-02",
}


def later(kind):
    """Makes up JSON of a type, with a new value for each enum and a new field in each reply."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return "new" if len(arguments) > 1 else arguments[0]
    if origin in (Annotated, Union, UnionType):
        return later(next(each for each in arguments if each is not NoneType))
    if origin is dict:
        return {"name" if arguments[0] is str else str(later(arguments[0])): later(arguments[1])}
    if origin in (list, tuple):
        return [later(each) for each in arguments if each is not ...]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {name: later(field.annotation) for name, field in kind.model_fields.items()}
        return fields | ({"added": 1} if issubclass(kind, Reply) else {})
    return PLAIN.get(kind, "text")


def replies(base=Reply):
    for reply in base.__subclasses__():
        if reply.__module__.startswith("unlearnd.contracts") and "[" not in reply.__name__:
            yield reply
            yield from replies(reply)


@pytest.fixture
def answer(monkeypatch):
    """Answers each request with what the test has stored under the end of its path."""
    bodies = {}

    def handle(_, request):
        body = next(body for end, body in bodies.items() if request.url.path.endswith(end))
        return httpx.Response(200, json=body)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    monkeypatch.setenv("UNLEARND_API_KEY", "unused")
    monkeypatch.delenv("UNLEARND_URL", raising=False)
    return bodies


@pytest.mark.parametrize("reply", sorted(set(replies()), key=str), ids=lambda kind: kind.__name__)
def test_every_reply_keeps_new_fields_and_values(reply):
    parsed = parse(reply, json.dumps(later(reply)))
    assert type(parsed) is reply
    assert parsed.model_dump(mode="json") == later(reply)


def test_the_known_fields_keep_their_types_and_defaults():
    sent = later(Job)
    del sent["warnings"]
    job = parse(Job, json.dumps(sent))
    assert (job.created_at.year, job.progress.fraction, job.warnings) == (2026, 1.0, [])
    with pytest.raises(ValidationError, match="created_at"):
        parse(Job, json.dumps(sent | {"created_at": "soon"}))


def test_a_strategy_may_be_new_or_have_new_settings():
    def settings(**sent):
        return parse(StrategyUse, json.dumps(later(StrategyUse) | {"settings": sent})).settings

    sisa = settings(name="sisa", aggregate="new", added=1)
    assert (type(sisa), sisa.aggregate, sisa.shards) == (Sisa, "new", 10)
    assert settings(name="new", parts=3).model_dump() == {"name": "new", "parts": 3}


def test_the_contracts_themselves_take_only_the_known_values():
    parse(Job, json.dumps(later(Job)))
    with pytest.raises(ValidationError, match="status"):
        Job.model_validate(later(Job))
    assert "succeeded" in Job.model_json_schema()["properties"]["status"]["enum"]


def page(item):
    return later(Page[item]) | {"next_cursor": None}


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize(
    ("command", "bodies", "code"),
    [
        ("job 1", {"/1": later(Job), "/report": later(Report)}, 4),
        ("job 1", {"/1": later(Job) | {"status": "succeeded"}, "/report": later(Report)}, 4),
        ("job 1", {"/1": later(Job) | {"verdict": None}}, 4),
        ("report 1", {"/1": later(Job) | {"kind": "purge"}, "/report": later(PurgeReport)}, 0),
        (
            "report 1",
            {"/1": later(Job) | {"kind": "experiment"}, "/report": later(ExperimentReport)},
            0,
        ),
        ("request show 1 --wait", {"": later(SubjectRequest)}, 4),
        ("person 1", {"": later(Lookup)}, 0),
        ("lookup --subject 1", {"": later(Lookup)}, 0),
        ("dataset show 1", {"": later(Dataset)}, 0),
        ("model list", {"": page(Model)}, 0),
        ("files", {"": page(File)}, 0),
        ("key list", {"": page(ApiKey)}, 0),
        ("queue list", {"": page(QueuedJob)}, 0),
        ("webhook list", {"": page(Webhook)}, 0),
    ],
)
def test_a_command_shows_an_unknown_value_and_never_takes_it_for_success(
    answer, command, bodies, code, flags
):
    answer.update(bodies)
    result = CliRunner().invoke(app, [*command.split(), *flags], catch_exceptions=False)
    assert (result.exit_code, bool(result.stdout)) == (code, True)


def test_a_download_without_a_digest_is_not_saved(answer, tmp_path):
    answer["/checkpoint"] = "weights"
    with Client() as client, pytest.raises(UnlearndError, match="Repr-Digest"):
        client.download(parse(Job, json.dumps(later(Job))), tmp_path / "model.pt")
    assert list(tmp_path.iterdir()) == []
