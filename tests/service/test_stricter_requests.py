"""A request runs again unless the earlier removal of its rows meets its policy."""

import base64
import json

import pytest
from sqlalchemy import delete, select

from tests.support import samples
from tests.support.in_process import InProcess
from unlearnd.core.catch_up import catch_up
from unlearnd.store.db.tables import Exposure, Job

CLASS, ROWS = {"classes": [0]}, {"ids": [1, 2]}
HIDE = {"policy": "outputs", "algorithm": {"name": "auto", "fallback": "none"}}


@pytest.fixture
def service(tmp_path, monkeypatch):
    service = InProcess(tmp_path, monkeypatch)
    recipe = samples.RECIPE | {"epochs": 5}
    service.model = service.add_model(service.add_dataset(samples.blobs()), recipe)
    return service


def forget(service, rule, **options):
    job = service.run("/unlearn", model=service.model, forget=rule, **options)
    assert job["status"] == "succeeded", job["error"]
    return service.http.get(f"/jobs/{job['id']}/report").json()


def policy_met(service, reference):
    (found,) = service.http.post("/lookup", json={"reference": reference}).json()["items"]
    return found["policy_met"]


def warnings(service):
    return service.http.get(f"/models/{service.model}").json()["warnings"]


def purge(service, **options):
    job = service.run(f"/models/{service.model}/purge", **options)
    return service.http.get(f"/jobs/{job['id']}/report").json()


def hidden_under_version_1(service):
    """As release 0686012 stored a default class removal."""
    report = forget(service, CLASS, reference="old", **HIDE)
    added = ("audit_version", "residual", "by_policy", "utility", "from_scratch", "removed_again")
    with service.store.database.write() as session:
        job = session.scalars(select(Job).filter_by(id=report["job"])).one()
        job.report = {k: v for k, v in report.items() if k not in added} | {"policy": "weights"}
        job.deletion.policy = "weights"
        session.execute(delete(Exposure).filter_by(model_id=service.model))
    catch_up(service.store)
    return report["job"]


def test_each_stricter_policy_runs_once_and_then_finds_nothing(service):
    first = forget(service, CLASS, reference="first", **HIDE)
    assert (first["verdict"], policy_met(service, "first")) == ("passed", "outputs")
    assert forget(service, CLASS, **HIDE)["verdict"] == "nothing_to_forget"
    for policy, rows in (("outputs", 0), ("weights", 100)):
        body = {"model": service.model, "forget": CLASS, "policy": policy}
        assert service.http.post("/unlearn/preview", json=body).json()["rows"] == rows

    again = forget(service, CLASS)
    assert (again["guarantee"], again["forget"]["rows"]) == ("exact", 100)
    assert (again["forget"]["already_forgotten"], again["forget"]["cumulative_rows"]) == (0, 100)
    assert (again["removed_again"][0], policy_met(service, "first")) == (first["job"], "exact")

    last = forget(service, CLASS, policy="exact")
    certificate = service.http.get(f"/jobs/{last['job']}/certificate").json()
    signed = json.loads(base64.b64decode(certificate["payload"]))["predicate"]
    assert (last["verdict"], signed["method"]) == ("nothing_to_forget", {"name": "none"})
    assert signed["audit_version"] == 3


@pytest.mark.parametrize("policy", ["outputs", "weights", "exact"])
def test_any_policy_runs_again_after_an_inconclusive_verdict(service, policy):
    first = forget(service, ROWS, algorithm=samples.QUICK, reference="first")
    assert (first["verdict"], policy_met(service, "first")) == ("inconclusive", None)
    again = forget(service, {"ids": [1]}, policy=policy)
    assert (again["verdict"], again["guarantee"], again["forget"]["rows"]) == ("passed", "exact", 1)
    assert policy_met(service, "first") == "exact"  # the retraining left the other row out too


def test_a_short_retraining_is_exact_but_no_reference_for_utility(service):
    short = forget(service, ROWS, algorithm={"name": "retrain", "fraction": 0.6}, policy="exact")
    assert (short["verdict"], short["guarantee"]) == ("passed", "exact")
    later = forget(service, {"ids": [3]}, algorithm=samples.QUICK)
    assert "utility_since_training" in [check["name"] for check in later["checks"]]


def test_a_class_that_version_1_passed_warns_until_it_is_sent_again(service):
    old = hidden_under_version_1(service)
    stored = service.http.get(f"/jobs/{old}/report").content
    (warning,) = warnings(service)
    assert (old in warning, "Send that request again" in warning) == (True, True)
    assert policy_met(service, "old") == "outputs"
    assert [skipped["id"] for skipped in purge(service, dry_run=True)["skipped"]] == [old]
    assert "audit version 1" in service.http.get(f"/jobs/{old}/report.html").text

    assert forget(service, CLASS)["verdict"] == "passed"
    assert purge(service)["skipped"] == warnings(service) == []
    assert service.http.get(f"/jobs/{old}/report").content == stored


def test_once_its_rows_are_purged_only_retraining_clears_the_warning(service):
    hidden_under_version_1(service)
    purge(service, accept_inconclusive=True)
    forget(service, ROWS, algorithm=samples.QUICK)
    (warning,) = warnings(service)
    assert "only retraining" in warning

    assert forget(service, {"ids": [3]}, policy="exact")["guarantee"] == "exact"
    assert warnings(service) == []


def test_a_models_metric_can_be_changed_and_a_threshold_needs_two_classes(service):
    url = f"/models/{service.model}"
    assert service.http.patch(url, json={"metric": "auc"}).json()["metric"] == "auc"
    assert forget(service, ROWS)["utility"]["metric"] == "auc"
    refused = service.http.patch(url, json={"threshold": 0.2})
    assert (refused.status_code, "two classes" in refused.json()["detail"]) == (422, True)
