import math

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support import samples
from tests.support.samples import MLP, QUICK, RECIPE


def trial(client, model, rule, algorithm=QUICK):
    return client.wait(client.unlearn(model, rule, algorithm=algorithm, promote=False))


def test_baselines_are_trained_once_and_serve_every_job_with_their_key(client, model, checkpoint):
    assert client.wait(client.add_baselines(model, {"classes": [1]}, count=2)).status == "succeeded"
    two = {baseline.id for baseline in client.baselines(model)}
    client.wait(client.add_baselines(model, {"where": "label == 1"}, count=3))
    stored = list(client.baselines(model))
    assert (len(two), len(stored), len({baseline.sha256 for baseline in stored})) == (2, 3, 3)
    assert two < {baseline.id for baseline in stored}
    assert min(baseline.seed for baseline in stored) >= 2**31

    twin = client.add_model(checkpoint, model.dataset, architecture=MLP, training=RECIPE)
    report = client.report(trial(client, twin, {"ids": range(1, 400, 4)}))
    assert report.evidence.baselines == 3
    mean = np.mean([baseline.accuracy.retain_test for baseline in stored])
    assert report.accuracy.baseline.retain_test == pytest.approx(mean)
    assert report.seconds.retrain == pytest.approx(np.mean([b.seconds for b in stored]))

    assert client.report(trial(client, twin, {"classes": [2]})).score is None
    client.update_model(twin, training=RECIPE | {"lr": 0.02})
    assert client.report(trial(client, twin, {"classes": [1]})).score is None


def test_the_score_against_a_registered_baseline_is_the_thesis_formula(client, model, tmp_path):
    rule = {"classes": [1]}
    own = client.download(trial(client, model, rule, "retrain"), tmp_path / "own.safetensors")
    client.wait(client.add_baselines(model, rule, checkpoint=own))
    job = trial(client, model, rule, {"name": "boundary_shrink", "lr": 0.001})
    result = client.download(job, tmp_path / "result.safetensors")

    arrays = samples.blobs()

    def probabilities(path, x):
        net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
        net.load_state_dict(safetensors.torch.load_file(path))
        return net(torch.from_numpy(x)).softmax(1).detach().numpy()

    forgotten = arrays["x_train"][arrays["y_train"] == 1]
    distances = np.linalg.norm(
        probabilities(result, forgotten) - probabilities(own, forgotten), axis=1
    )
    forgetting = 1 - distances.mean() / math.sqrt(2)
    ours, theirs = (
        (probabilities(path, arrays["x_test"]).argmax(1) == arrays["y_test"]).mean()
        for path in (result, own)
    )
    score = client.report(job).score
    assert (score.forgetting, score.utility, score.metric) == pytest.approx(
        (forgetting, ours / theirs, forgetting * ours / theirs), rel=1e-4
    )
    assert [baseline.source for baseline in client.baselines(model)] == ["registered"]


def test_the_model_itself_is_no_baseline(client, model, checkpoint):
    job = client.wait(client.add_baselines(model, {"classes": [1]}, checkpoint=checkpoint))
    assert job.status == "failed"
    assert "version of the model itself" in job.error
    assert list(client.baselines(model)) == []


def test_cancelling_a_set_of_baselines_stops_all_of_them(client, model):
    client.update_model(model, training=RECIPE | {"epochs": 10_000_000})
    assert client.cancel(client.add_baselines(model, {"ids": [1]}, count=3)).status == "cancelled"
    after = client.unlearn(model, {"ids": [1]}, algorithm=QUICK)
    assert client.wait(after, timeout=60).status == "succeeded"
