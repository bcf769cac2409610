"""A method that does not suit a request is refused at once, with the reason."""

import numpy as np
import pytest
import torch

from tests.support import samples
from tests.support.prerequisites import BEYOND_A_PLAIN_MLP
from unlearnd.contracts.methods import ALGORITHMS


def refusals(http, model, forget):
    """For each method that is refused, why. A preview admits as a request does."""
    found = {}
    for name in ALGORITHMS.keys() - BEYOND_A_PLAIN_MLP:
        body = {"model": model.id, "forget": forget, "algorithm": {"name": name}}
        reply = http.post("/unlearn/preview", json=body)
        if reply.status_code != 200:
            reply = http.post("/unlearn", json=body)
            assert reply.status_code == 422
            found[name] = reply.json()["detail"]
    return found


@pytest.mark.smoke
def test_every_method_suits_a_class_and_all_but_distill_suit_rows(http, model):
    assert refusals(http, model, {"classes": [1]}) == {}
    found = refusals(http, model, {"ids": [0, 1]})
    assert found.keys() == {"distill"}
    assert "removes whole classes" in found["distill"]


@pytest.mark.parametrize(
    ("algorithm", "said"),
    [
        ({"name": "transpose"}, "this network has none"),
        ({"name": "amnesiac_subtract"}, "`training.strategy` `recorded`"),
        ({"name": "deltagrad"}, "`training.strategy` `recorded`"),
        ({"name": "ntk"}, "`training.decay_to_init`"),
        (
            {"name": "ssse", "max_bytes": 1000},
            f"({16 * 420**2:,} bytes) of memory, for 420 weights",
        ),
        ({"name": "finetune", "layers": ["fc"]}, "Use '0', '2', a part of one, or 'head'"),
    ],
    ids=str,
)
def test_what_a_model_lacks_is_named_at_once(client, http, model, algorithm, said):
    asked = {"model": model.id, "forget": {"classes": [1]}}
    grid = {key: [value] for key, value in algorithm.items() if key != "name"}
    for route, body in (
        ("/unlearn", {"algorithm": algorithm}),
        ("/experiments", {"methods": [{"name": algorithm["name"], "grid": grid}]}),
    ):
        reply = http.post(route, json=asked | body)
        assert reply.status_code == 422
        assert said in reply.json()["detail"]
    assert [job.kind for job in client.jobs(model)] == ["model"]


def test_relabelling_needs_another_class(http, model):
    assert refusals(http, model, {"where": "label > 0"}) == {}
    found = refusals(http, model, {"ids": [0, *(row for row in range(400) if row % 4)]})
    relabel = {"random_labels", "amnesiac", "salun", "boundary_shrink", "boundary_expand_shrink"}
    assert found.keys() == relabel
    assert all("another label" in reason for reason in found.values())


@pytest.fixture
def reader(client, tmp_path):
    arrays = samples.blobs(40, 40, features=3)
    for key in ("x_train", "x_test"):
        arrays[key] = np.abs(arrays[key]).astype(np.int64)
    layers = [
        {"type": "Embedding", "num_embeddings": 20, "embedding_dim": 2},
        {"type": "Flatten"},
        {"type": "Linear", "in_features": 6, "out_features": 4},
    ]
    dataset = client.add_dataset(samples.save(tmp_path, arrays))
    architecture = {"name": "sequential", "layers": layers}
    return client.add_model(None, dataset, architecture=architecture, training={"epochs": 1})


def test_tokens_have_no_gradient(http, reader):
    found = refusals(http, reader, {"classes": [1]})
    assert found.keys() == {"boundary_shrink", "boundary_expand_shrink"}
    assert all("reads tokens" in reason for reason in found.values())


def test_every_method_suits_a_live_module(client, http, dataset):
    module = torch.nn.Sequential(torch.nn.Linear(8, 4))
    model = client.add_model(module, dataset, training={"epochs": 1})
    assert refusals(http, model, {"classes": [1]}) == {}
