"""Bad input gets a problem+json, or a rejection, that names the cause."""

import re

import httpx
import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support import samples
from tests.support.samples import MLP, RECIPE
from unlearnd.client import Rejected

pytestmark = pytest.mark.smoke


def assert_problem(reply, status, cause):
    assert (reply.status_code, reply.headers["content-type"]) == (
        status,
        "application/problem+json",
    )
    assert reply.json()["status"] == status
    assert re.search(cause, reply.json()["detail"]), reply.json()["detail"]


@pytest.fixture(scope="module")
def bare(shared_project, checkpoint, tmp_path_factory):
    """A model without a recipe."""
    client = shared_project.client
    dataset = client.add_dataset(samples.save(tmp_path_factory.mktemp("bare"), samples.blobs()))
    return client.add_model(checkpoint, dataset, architecture=MLP)


@pytest.mark.parametrize("url", ["/unlearn", "/unlearn/preview"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"forget": {}}, "exactly one of"),
        ({"forget": {"ids": [1], "classes": [1]}}, "exactly one of"),
        ({"forget": {"ids": []}}, "list of ids is empty"),
        ({"forget": {"ids": [1.5]}}, "forget.ids.0: must be a text or a whole number"),
        ({"forget": {"ids": [4000]}}, "no rows for the ids '4000'"),
        ({"forget": {"classes": [0, 1, 2, 3]}}, "selects every training row"),
        ({"forget": {"where": "label >= 0"}}, "selects every training row"),
        ({"forget": {"where": "x0 > 1e9"}}, "matches no row"),
        ({"forgot": 1}, "forgot: unknown field"),
        ({"seed": -1}, "seed: "),
        ({"reference": "a\0b"}, "reference: holds a control character"),
        ({"algorithm": {"name": "magic"}}, "unknown name; use one of .*'retrain'"),
        ({"algorithm": {"name": "finetune", "epoch": 1}}, "epoch: unknown field"),
        ({"algorithm": {"name": "retrain"}}, "needs the recipe.*PATCH"),
        ({"algorithm": {"name": "distill"}}, "removes whole classes"),
        ({"algorithm": {"name": "auto", "budget": {}}}, "either fraction or seconds"),
        ({"policy": "exact"}, "needs the recipe"),
        ({"policy": "exact", "algorithm": {"name": "finetune"}}, "retraining only"),
        ({"policy": "exact", "algorithm": {"name": "auto", "fallback": "none"}}, "retraining only"),
    ],
)
def test_a_bad_request_is_refused_at_once(client, http, bare, url, change, cause):
    reply = http.post(url, json={"model": bare.id, "forget": {"ids": [1]}} | change)
    assert_problem(reply, 422, cause)
    assert len(list(client.jobs(bare))) == 1


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ('"forget": {"ids": [1]}, "algorithm": {"name": "finetune", "lr": NaN}}', "lr: .*finite"),
        ('"forget": {"ids": [NaN]}}', "whole number"),
        ('"forget": {"ids": ["\\ud800"]}}', "forget.ids.0"),
        ('"forget": {"where": "\\ud800"}}', "forget.where"),
        ('"forget": {"ids": [1]', "not valid JSON"),
    ],
)
def test_what_json_should_not_hold_is_a_422(http, bare, rest, cause):
    body = f'{{"model": "{bare.id}", {rest}'
    reply = http.post("/unlearn", content=body, headers={"Content-Type": "application/json"})
    assert_problem(reply, 422, cause)


def test_a_validation_error_does_not_repeat_personal_data(http, bare):
    reply = http.post("/unlearn", json={"model": bare.id, "forget": {"subjects": "private"}})
    assert (reply.status_code, "private" in reply.text) == (422, False)


def test_mistakes_with_curl_are_named(http):
    assert_problem(http.post("/unlearn", data={"model": "m"}), 422, "Content-Type")
    assert_problem(http.post("/files", files={"file": b"x"}), 422, "--data-binary")
    assert_problem(http.post("/files"), 422, "body is empty")
    assert_problem(http.get("/jobs/job_0"), 404, "no job with the id job_0")
    assert_problem(http.get("/jobs/job_0", params={"wait": 61}), 422, "wait: ")
    assert_problem(http.get("/nowhere"), 404, "Not Found")


def test_the_key_is_checked_before_the_body(server):
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        reply = httpx.post(f"{server.url}/unlearn", content="{", headers=headers)
        assert_problem(reply, 401, "Authorization: Bearer")
    for public in ("livez", "openapi.json"):
        assert httpx.get(f"{server.url}/{public}").status_code == 200


def test_a_bad_dataset_is_rejected_with_its_cause(client, http, tmp_path):
    path = samples.save(tmp_path, samples.blobs())
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(Rejected, match="truncated"):
        client.add_dataset(path)
    rejected = next(client.datasets())
    assert (rejected.status, "truncated" in rejected.error) == ("rejected", True)
    body = {"name": "m", "dataset": rejected.id, "architecture": MLP, "training": RECIPE}
    assert_problem(http.post("/models", json=body), 409, "rejected.*truncated")


def test_a_bad_model_is_rejected_and_its_files_can_be_used_again(
    client, dataset, checkpoint, tmp_path
):
    file = client.upload(checkpoint)
    with pytest.raises(Rejected, match=r"0.weight is \[32, 8\], not \[9, 8\].*2.weight is"):
        client.add_model(file, dataset, architecture={"name": "mlp", "hidden": [9]})
    with pytest.raises(Rejected, match="labels beyond the model's outputs"):
        client.add_model(file, dataset, architecture=MLP | {"num_classes": 3})
    with pytest.raises(Rejected, match="not torch's"):
        client.add_model(samples.save(tmp_path, {"x": np.ones(1)}), dataset, architecture=MLP)
    weights = safetensors.torch.load_file(checkpoint)
    torch.save(weights | {"2.bias": weights["2.bias"] * torch.nan}, tmp_path / "nan.pt")
    with pytest.raises(Rejected, match=r"NaN.*2\.bias"):
        client.add_model(tmp_path / "nan.pt", dataset, architecture=MLP)
    with pytest.raises(Rejected, match="diverged"):
        client.add_model(
            None, dataset, architecture=MLP, training=RECIPE | {"optimizer": "sgd", "lr": 1e20}
        )
    assert client.add_model(file, dataset, architecture=MLP).warnings == []


def test_wrong_preprocessing_shows_at_once(client, dataset, checkpoint):
    model = client.add_model(checkpoint, dataset, architecture=MLP, input={"mean": 500})
    assert model.accuracy.test < 0.3
    assert "Check `input`" in model.warnings[0]


def test_retraining_cannot_start_from_the_model_itself(client, http, bare, checkpoint, tmp_path):
    recipe = RECIPE | {"init": client.upload(checkpoint).id}
    assert_problem(http.patch(f"/models/{bare.id}", json={"training": recipe}), 422, "own weights")

    torch.save(safetensors.torch.load_file(checkpoint), tmp_path / "resaved.pt")
    recipe = RECIPE | {"init": client.upload(tmp_path / "resaved.pt").id}
    with pytest.raises(Rejected, match="own weights"):
        client.add_model(checkpoint, bare.dataset, architecture=MLP, training=recipe)


def test_rows_that_an_upload_may_have_seen_are_never_held_out(client, http, checkpoint, tmp_path):
    dataset = client.add_dataset(samples.save(tmp_path, samples.blobs(test=0)), holdout=True)
    file = client.upload(checkpoint)
    body = {"name": "m", "dataset": dataset.id, "architecture": MLP, "checkpoint": file.id}
    assert_problem(http.post("/models", json=body), 422, "without `holdout`")
