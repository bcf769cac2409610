"""The strategy `recorded` and the methods that need more than a model, as users meet them."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support import samples, strategies
from tests.support.desk import Desk
from tests.support.in_process import InProcess
from tests.support.strategies import NETWORK, recipe
from unlearnd.client import ApiError, Rejected
from unlearnd.engine.strategies import recorded

PLAIN_SGD = {"optimizer": "sgd", "momentum": 0, "lr": 0.1}
WEIGHTS, STEPS = 9 * 32 + 33 * 16 + 17 * 4, 6 * 13
BYTES = 4 * (6 * 400 + (STEPS + 1) * WEIGHTS)
SLOTS = {"record-order", "record-weights", "record-gradients", "outputs"}
SHORT = {"repeats": 1, "baselines": 1, "retrained": 1}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Desk(tmp_path, monkeypatch, "recorded", PLAIN_SGD)


def refusal(desk, person, name):
    body = {"model": desk.model, "forget": {"subjects": [person]}, "algorithm": {"name": name}}
    reply = desk.http.post("/unlearn", json=body)
    assert (reply.status_code, reply.json()["code"]) == (422, "no_record")
    return reply.json()["detail"]


def published(desk, person, name, **options):
    report = desk.forget(person, algorithm={"name": name} | options)
    assert desk.http.get(f"/jobs/{report['job']}").json()["version"]
    return report


def test_the_size_is_stated_before_the_training_and_is_that_of_the_files(tmp_path, monkeypatch):
    service, stated, train = InProcess(tmp_path, monkeypatch), [], recorded._train

    def watched(*arguments):
        stated.append(service.http.get("/models").json()["items"][0]["record_bytes"])
        train(*arguments)

    monkeypatch.setattr(recorded, "_train", watched)
    body = {"dataset": service.add_dataset(strategies.people()), "architecture": NETWORK}
    service.run("/models", name="m", training=recipe("recorded"), **body)
    assert stated == [BYTES]
    files = list((tmp_path / "service").rglob("record-*"))
    assert sum(np.load(file).nbytes for file in files) == BYTES


def test_a_record_over_a_limit_is_refused_with_its_size(client, tmp_path, monkeypatch):
    with pytest.raises(Rejected, match=rf"\({BYTES:,} bytes\), for {STEPS} steps.*`max_bytes`"):
        strategies.add_model(client, tmp_path, {"name": "recorded", "max_bytes": BYTES - 1})

    model = strategies.add_model(client, tmp_path, {"name": "recorded", "max_bytes": BYTES})
    with pytest.raises(ApiError, match="UNLEARND_MAX_RECORD_BYTES") as refused:
        client.update_model(model, training=recipe("recorded", epochs=10**6))
    assert (refused.value.status, refused.value.code) == (422, "record_too_large")
    assert client.model(model).record_bytes == BYTES

    desk = Desk(tmp_path, monkeypatch, "recorded", max_record_bytes=BYTES - 1)
    assert "UNLEARND_MAX_RECORD_BYTES" in desk.http.get(f"/models/{desk.model}").json()["error"]
    assert desk.files() == set()


def test_auto_retrains_exactly_and_records_that(client, tmp_path):
    model = strategies.add_model(client, tmp_path, "recorded")
    report = client.report(client.wait(client.unlearn(model, {"subjects": ["p1"]})))
    assert (report.verdict, report.guarantee) == ("passed", "exact")
    assert (report.algorithm["name"], report.strategy.status) == ("recorded", "kept")
    expected = strategies.first_training(client, tmp_path, "recorded", ["p1"])
    assert strategies.head(client, model, tmp_path) == expected


@pytest.mark.parametrize("name", ["amnesiac_subtract", "deltagrad"])
def test_a_purge_destroys_the_record_that_holds_a_removed_person(desk, name):
    assert published(desk, "p1", name)["guarantee"] != "exact"
    assert set(desk.states()) == SLOTS
    assert set(desk.purge(accept_inconclusive=True)) == {f"{desk.model}/{slot}" for slot in SLOTS}
    assert (desk.files(), list(desk.folder.rglob("record-*"))) == (set(), [])
    assert "a purge" in refusal(desk, "p2", name)

    assert desk.forget("p2")["algorithm"]["name"] == "recorded"
    published(desk, "p3", name)


def test_a_record_without_the_person_outlives_their_purge(desk):
    def trial():
        report = desk.forget("p50", algorithm={"name": "deltagrad"}, promote=False)
        return report["provenance"]["output_sha256"]

    first = desk.files()
    desk.forget("p1")
    before = trial()
    assert desk.purge() == []
    assert not first & desk.files()
    assert len(list(desk.folder.rglob("record-*"))) == 3
    assert trial() == before, "the purge moved the rows that the record names"


def test_going_back_to_the_record_never_undoes_another_methods_removal(desk):
    published(desk, "p1", "deltagrad")
    assert "would undo what deltagrad removed" in refusal(desk, "p2", "amnesiac_subtract")
    published(desk, "p2", "deltagrad")
    published(desk, "p3", "finetune", epochs=1)
    assert "would undo what finetune removed in version 4" in refusal(desk, "p4", "deltagrad")


def test_a_record_is_of_one_recipe(desk):
    training = recipe("recorded") | PLAIN_SGD | {"lr": 0.05}
    desk.http.patch(f"/models/{desk.model}", json={"training": training}).raise_for_status()
    assert "not yet trained it by this recipe" in refusal(desk, "p1", "deltagrad")


def test_a_damaged_record_is_never_used(desk):
    state = desk.states()["record-weights"]
    path = desk.store.artifacts.file(state.artifact, state.slot)
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    body = {"forget": {"subjects": ["p1"]}, "algorithm": {"name": "amnesiac_subtract"}}
    job = desk.run("/unlearn", model=desk.model, **body)
    assert job["status"] == "failed"
    assert "lost or damaged" in job["error"]
    assert desk.forget("p1")["verdict"] == "passed"


def test_all_five_systems_run_in_one_experiment(client, http, tmp_path):
    torch.manual_seed(0)
    layers = nn.Unflatten(1, (2, 2, 2)), nn.Conv2d(2, 8, 2), nn.Tanh(), nn.Flatten()
    network, start = nn.Sequential(*layers, nn.Linear(8, 4)), tmp_path / "start.safetensors"
    safetensors.torch.save_file(network.state_dict(), start)
    dataset = client.add_dataset(samples.save(tmp_path, strategies.people(train=120, seed=3)))
    training = recipe("recorded", 20) | PLAIN_SGD | {"init": start, "decay_to_init": 0.01}
    model = client.add_model(None, dataset, architecture=network, training=training)

    methods = {name: {} for name in ("amnesiac_subtract", "deltagrad", "ntk", "ssse", "transpose")}
    methods["finetune"] = {"layers": [None, ["head"]]}
    job = client.wait(client.compare(model, {"subjects": ["p1", "p2"]}, methods, **SHORT))
    report = client.experiment_report(job)
    assert [row.error for row in report.results if row.error] == []
    assert {best.method for best in report.best} == set(methods)
    assert all(row.weight_change.mean > 0 for row in report.results[1:])
    whole, head = (row for row in report.results if row.method == "finetune")
    assert head.work.mean < whole.work.mean
    rivals = [row.same_cost_as for row in report.results if row.method == "short_retraining"]
    assert sorted(sum(rivals, [])) == sorted(methods)  # noqa: RUF017
    assert "At the cost of" in http.get(f"/jobs/{job.id}/report.html").text
