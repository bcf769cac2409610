"""The main job over HTTP."""

import hashlib
import io

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support import samples
from tests.support.prerequisites import BEYOND_A_PLAIN_MLP
from tests.support.samples import ENDLESS, QUICK
from tests.support.server import until
from unlearnd.contracts.methods import ALGORITHMS


@pytest.mark.smoke
def test_a_plain_torch_model_goes_in_and_a_plain_torch_model_comes_out(http, tmp_path):
    arrays = samples.blobs()
    x, y = torch.from_numpy(arrays["x_train"]), torch.from_numpy(arrays["y_train"])
    torch.manual_seed(0)
    net = nn.DataParallel(nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4)))
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net((x - 1) / 2), y).backward()
        optimizer.step()
    torch.save({"state_dict": net.state_dict()}, tmp_path / "net.pth")

    def accuracy(split, rows=lambda labels: labels >= 0):
        inputs, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
        predicted = net((torch.from_numpy(inputs) - 1) / 2).argmax(1).numpy()
        return pytest.approx((predicted == labels)[rows(labels)].mean())

    def upload(path):
        reply = http.post("/files", params={"name": path.name}, content=path.read_bytes())
        assert reply.status_code == 201
        assert reply.json()["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        return reply.json()["id"]

    def create(url, **body):
        reply = http.post(url, json=body)
        assert reply.status_code == 202, reply.text
        return http.get(reply.headers["Location"], params={"wait": 60}).json()

    dataset = create("/datasets", name="blobs", file=upload(samples.save(tmp_path, arrays)))
    assert (dataset["status"], dataset["rows"]) == ("ready", {"train": 400, "val": 0, "test": 400})
    layers = [
        {"type": "Linear", "in_features": 8, "out_features": 32},
        {"type": "ReLU", "inplace": True},
        {"type": "Linear", "in_features": 32, "out_features": 4},
    ]
    model = create(
        "/models",
        name="net",
        dataset=dataset["id"],
        checkpoint=upload(tmp_path / "net.pth"),
        architecture={"name": "sequential", "layers": layers},
        input={"mean": [1], "std": [2]},
    )
    assert model["accuracy"] == {"train": accuracy("train"), "val": None, "test": accuracy("test")}

    job = create("/unlearn", model=model["id"], forget={"classes": [2]}, reference="DSR-1")
    assert (job["status"], job["verdict"], job["version"]) == ("succeeded", "passed", 2)
    report = http.get(f"/jobs/{job['id']}/report").json()
    download = http.get(f"/jobs/{job['id']}/checkpoint").content
    net.load_state_dict(safetensors.torch.load(download), strict=True)
    assert report["accuracy"]["unlearned"] == {
        "retain": accuracy("train", lambda labels: labels != 2),
        "forget": accuracy("train", lambda labels: labels == 2),
        "retain_test": accuracy("test", lambda labels: labels != 2),
        "forget_test": accuracy("test", lambda labels: labels == 2),
    }
    assert report["accuracy"]["unlearned"]["forget_test"] <= 0.01
    assert (report["accuracy"]["baseline"], report["score"]) == (None, None)
    # The class is too easy for any attack to have power, so every layer is trained anew.
    assert (report["residual"], report["algorithm"]["layer"]) == (None, "0")
    assert (report["guarantee"], report["seconds"]["retrain"]) == ("exact", None)
    assert report["provenance"]["output_sha256"] == hashlib.sha256(download).hexdigest()
    assert http.get(f"/models/{model['id']}/checkpoint").content == download

    as_pt = http.get(f"/jobs/{job['id']}/checkpoint", params={"format": "pt"}).content
    torch.testing.assert_close(torch.load(io.BytesIO(as_pt), weights_only=True), net.state_dict())
    part = http.get(f"/jobs/{job['id']}/checkpoint", headers={"Range": "bytes=10-19"})
    assert (part.status_code, part.content) == (206, download[10:20])


@pytest.mark.smoke
def test_a_preview_counts_each_kind_of_rule_and_changes_nothing(client, model):
    arrays = samples.blobs()
    in_region = (arrays["x_train"][:, 0] > 0) & (arrays["y_train"] == 1)
    assert client.preview(model, {"classes": ["3"]}).by_class == {"3": 100}
    assert client.preview(model, {"ids": np.array([0, 4, 4, 5])}).by_class == {"0": 2, "1": 1}
    assert client.preview(model, {"where": "x0 > 0 and label == 1"}).rows == in_region.sum()
    people = client.preview(model, {"subjects": ["p0", "q0", "nobody"]}, ignore_unmatched=True)
    assert (people.rows, people.held_out_rows, people.unmatched) == (4, 4, ["nobody"])
    assert [job.kind for job in client.jobs(model)] == ["model"]


# tests/engine/test_every_method.py checks the bytes of each method without a service.
ALWAYS_RUN = {"auto", "retrain", "finetune", "boundary_shrink"}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ALWAYS_RUN else pytest.param(name, marks=pytest.mark.thorough)
        for name in ALGORITHMS
        if name not in BEYOND_A_PLAIN_MLP
    ],
)
def test_the_same_request_and_seed_give_the_same_bytes(client, model, name):
    short = {"fallback": "none", "epochs": 1, "threshold": 1, "max_retain_rows": 100}
    fields = ALGORITHMS[name].model_fields
    algorithm = {"name": name} | {k: v for k, v in short.items() if k in fields}
    trials = [
        client.unlearn(model, {"classes": [1]}, algorithm=algorithm, seed=3, promote=False)
        for _ in range(2)
    ]
    first, second = (client.report(client.wait(trial)) for trial in trials)
    assert first.provenance.output_sha256 == second.provenance.output_sha256
    assert first.provenance.output_sha256 != first.provenance.input_sha256
    assert None not in first.algorithm.values()
    assert client.model(model).head == 1


@pytest.mark.smoke
def test_algorithms_are_listed_with_their_parameters(client):
    listed = {algorithm.name: algorithm for algorithm in client.algorithms()}
    assert listed.keys() == ALGORITHMS.keys()
    assert listed["boundary_shrink"].parameters["properties"]["lr"]["default"] == 1e-5
    assert "recipe" in listed["retrain"].needs


@pytest.mark.smoke
def test_a_failed_verdict_keeps_the_head_and_guards_the_download(client, http, model):
    job = client.wait(client.unlearn(model, {"classes": [1]}, algorithm=QUICK))
    assert (job.status, job.verdict, job.version) == ("succeeded", "failed", None)
    assert "still recognised" in client.report(job).reason
    assert http.get(f"/jobs/{job.id}/checkpoint").status_code == 409
    assert http.get(f"/jobs/{job.id}/checkpoint", params={"force": True}).status_code == 200
    assert client.model(model).head == 1

    trial = client.wait(client.unlearn(model, {"classes": [1]}, algorithm=QUICK, promote=False))
    assert (trial.verdict, trial.deletion) == ("failed", None)
    assert http.get(f"/jobs/{trial.id}/checkpoint").status_code == 200


def test_a_run_that_diverges_publishes_nothing(server, client, http, model):
    algorithm = {"name": "finetune", "lr": 1e20}
    job = client.wait(client.unlearn(model, {"ids": [1]}, algorithm=algorithm))
    assert (job.status, job.verdict, job.attempts) == ("failed", None, 1)
    assert "diverged" in job.error
    for result in ("checkpoint?force=true", "report"):
        assert http.get(f"/jobs/{job.id}/{result}").status_code == 409
    assert client.model(model).head == 1
    assert not list((server.data_dir / "store/jobs" / job.id).rglob("*"))


def test_a_running_job_shows_progress_and_can_be_cancelled(
    client, http, model, checkpoint, dataset
):
    running = client.unlearn(model, {"ids": [1]}, algorithm=ENDLESS)
    queued = client.unlearn(model, {"ids": [2]}, algorithm=ENDLESS)
    progress = until(lambda: (p := client.job(running).progress).fraction > 0 and p)
    assert (progress.stage, progress.eta_seconds > 0) == ("unlearning", True)
    assert http.get(f"/jobs/{queued.id}", params={"wait": 0.1}).json()["status"] == "queued"
    assert http.get(f"/jobs/{running.id}/checkpoint").status_code == 409
    assert client.add_model(checkpoint, dataset, architecture=samples.MLP).status == "ready"

    for job in (queued, running, running):
        cancelled = client.cancel(job)
        assert (cancelled.status, cancelled.deletion) == ("cancelled", "withdrawn")
    after = client.wait(client.unlearn(model, {"ids": [3]}, algorithm=QUICK), timeout=60)
    assert client.report(after).forget.cumulative_rows == 1
    assert http.post(f"/jobs/{after.id}/cancel").status_code == 409


def test_one_row_is_forgotten_from_a_batch_norm_model(client, tmp_path):
    dataset = client.add_dataset(samples.save(tmp_path, samples.blobs(train=66)))
    architecture = samples.MLP | {"batch_norm": True}
    model = client.add_model(None, dataset, architecture=architecture, training=samples.RECIPE)
    for algorithm in ("retrain", "fanchuan", {"name": "auto", "fallback": "none"}):
        job = client.wait(client.unlearn(model, {"ids": [0]}, algorithm=algorithm, promote=False))
        assert job.status == "succeeded", job.error
        assert client.report(job).forget.rows == 1


def test_without_held_out_rows_figures_are_null_and_utility_says_where_it_was_measured(
    client, tmp_path
):
    dataset = client.add_dataset(samples.save(tmp_path, samples.blobs(test=0)))
    model = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
    report = client.report(client.wait(client.unlearn(model, {"ids": [0, 1]}, algorithm=QUICK)))
    assert (report.verdict, report.accuracy.unlearned.retain_test) == ("inconclusive", None)
    assert "no held-out rows" in report.reason
    assert "retained training rows" in report.checks[0].reason


@pytest.mark.smoke
def test_a_report_holds_no_names_or_ids(client, http, tmp_path):
    arrays = samples.blobs() | {"classes": np.array([f"marker{n}" for n in range(4)])}
    arrays |= {"subject_train": np.char.add("marker", arrays["subject_train"])}
    dataset = client.add_dataset(samples.save(tmp_path, arrays), name="marker")
    model = client.add_model(
        None, dataset, name="marker", architecture=samples.MLP, training=samples.RECIPE
    )
    for rule in ({"subjects": ["markerp1", "marker?"]}, {"classes": ["marker1"]}):
        job = client.unlearn(
            model, rule, algorithm=QUICK, reference="marker", ignore_unmatched=True
        )
        report = http.get(f"/jobs/{client.wait(job).id}/report")
        assert (report.status_code, "marker" in report.text) == (200, False)


@pytest.mark.smoke
def test_lists_are_paged_newest_first(client, http, model):
    sent = [client.unlearn(model, {"ids": [n]}, algorithm=QUICK).id for n in range(2)]
    first = http.get("/jobs", params={"model": model.id, "limit": 2}).json()
    rest = http.get("/jobs", params={"model": model.id, "cursor": first["next_cursor"]}).json()
    assert [job["id"] for job in first["items"] + rest["items"]] == [sent[1], sent[0], model.job]
    assert rest["next_cursor"] is None
