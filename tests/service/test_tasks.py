"""Regression and multi-label models over HTTP: deletions, strategies, purges and reports."""

from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support import samples, strategies
from tests.support.strategies import NETWORK, STRATEGIES
from unlearnd.client import ApiError, load_ensemble

SAMPLES = {
    "regression": partial(samples.numbers, features=8),
    "multilabel": partial(samples.labels, features=8),
}
EVERY_TASK = pytest.mark.parametrize("task", SAMPLES)


def add_model(client, folder, task, strategy="plain", without=()):
    arrays = strategies.people(without, SAMPLES[task])
    return strategies.add_model(client, folder, strategy, arrays=arrays, epochs=20, task=task)


def forget(client, model, *people, **options):
    job = client.wait(client.unlearn(model, {"subjects": list(people)}, **options))
    assert job.error is None
    return client.report(job)


def network(outputs):
    layers = nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, outputs)
    return nn.Sequential(*layers)


def figure(task, module, arrays):
    """The RMSE or the accuracy on the test rows, as a user would compute it."""
    with torch.no_grad():
        outputs = module(torch.from_numpy(arrays["x_test"])).numpy().reshape(arrays["y_test"].shape)
    if task == "regression":
        return np.sqrt(np.square(outputs - arrays["y_test"]).mean())
    return ((outputs > 0) == arrays["y_test"]).mean()


@pytest.fixture(scope="module")
def models(shared_project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    return {task: add_model(shared_project.client, folder, task) for task in SAMPLES}


@EVERY_TASK
@pytest.mark.parametrize("name", STRATEGIES)
def test_a_person_leaves_exactly_before_and_after_a_purge(client, tmp_path, task, name):
    model = add_model(client, tmp_path, task, STRATEGIES[name])
    first = forget(client, model, "p1")
    assert client.wait(client.purge(model)).status == "succeeded"
    assert client.dataset(model.dataset).rows.train == 396
    second = forget(client, model, "p2")

    for report in (first, second):
        assert (report.verdict, report.guarantee) == ("passed", "exact")
        assert (report.task, report.strategy.status) == (task, "kept")
    clean = add_model(client, tmp_path, task, STRATEGIES[name], without=["p1", "p2"])
    assert strategies.head(client, model, tmp_path) == strategies.head(client, clean, tmp_path)

    arrays, path = SAMPLES[task](), client.download(model, tmp_path / "model.safetensors")
    module = network(arrays["y_test"].shape[1])
    if name == "sisa":
        module = load_ensemble(path, lambda: network(arrays["y_test"].shape[1]))
    else:
        module.load_state_dict(safetensors.torch.load_file(path))
    measured = second.figures.unlearned.retain_test
    assert figure(task, module, arrays) == pytest.approx(measured, abs=1e-5)


def test_a_users_regression_with_a_squeeze_and_large_targets(client, http, tmp_path):
    class Price(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = network(1)

        def forward(self, x):
            return 1000 * self.body(x).squeeze(-1)

    arrays = SAMPLES["regression"]()
    arrays |= {name: 1000 * arrays[name][:, 0] for name in ("y_train", "y_test")}
    x, y = (torch.from_numpy(arrays[name]) for name in ("x_train", "y_train"))
    torch.manual_seed(0)
    optimizer = torch.optim.Adam((module := Price()).parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.l1_loss(module(x), y).backward()
        optimizer.step()
    dataset = client.add_dataset(samples.save(tmp_path, arrays), task="regression")
    recipe = {"epochs": 40, "batch_size": 400, "lr": 0.01, "loss": "l1"}
    model = client.add_model(module, dataset, training=recipe, metric="mae")
    assert model.rmse.test == pytest.approx(figure("regression", module, arrays))
    assert (model.accuracy.test, model.warnings) == (None, [])

    report = forget(client, model, "p1")
    assert (report.verdict, report.utility.metric) == ("passed", "mae")
    assert {"utility_rmse", "utility_mae"} <= {check.name for check in report.checks}
    module.load_state_dict(torch.load(client.download(model, tmp_path / "new.pt")), strict=True)
    error = figure("regression", module, arrays)
    assert report.rmse.unlearned.retain_test == pytest.approx(error)
    page = http.get(f"/jobs/{report.job}/report.html").text
    assert f"{error:.1f}" in page
    assert "Error (RMSE) on" in page
    assert not any(word in page for word in ("Accuracy", "Confusion", "ntropy", "nan"))
    assert forget(client, model, "p1").verdict == "nothing_to_forget"


@EVERY_TASK
def test_baselines_a_pool_and_the_page_of_a_trial(client, http, models, task):
    model, rule = models[task], {"subjects": [f"p{n}" for n in range(20)]}
    client.wait(client.add_baselines(model, rule, count=1))
    client.wait(client.add_baselines(model, count=2))
    job = client.wait(client.unlearn(model, rule, algorithm=samples.QUICK, promote=False))
    report = client.report(job)
    assert (report.evidence.baselines, report.evidence.pool) == (1, True)
    assert report.figures.baseline.retain_test > 0
    page = http.get(f"/jobs/{job.id}/report.html").text
    assert "Retrained" in page
    assert "Confusion" not in page


@EVERY_TASK
def test_what_needs_classes_is_refused_at_once(client, models, task):
    model, rule = models[task], {"subjects": ["p1"]}
    for call, words in [
        (partial(client.unlearn, model, rule, algorithm="boundary_shrink"), "needs one class"),
        (partial(client.unlearn, model, {"classes": [0]}), "has no classes to forget"),
        (partial(client.compare, model, rule, methods=["finetune"]), "need one class"),
    ]:
        with pytest.raises(ApiError, match=words) as refusal:
            call()
        assert refusal.value.status == 422


@pytest.mark.parametrize(
    ("task", "fields", "words"),
    [
        ("regression", {"metric": "auc"}, "Use one of rmse, mae"),
        ("multilabel", {"metric": "rmse"}, "Use one of accuracy"),
        ("regression", {"threshold": 0.3}, "has no `threshold`"),
        ("regression", {"training": {"epochs": 1, "label_smoothing": 0.1}}, "label_smoothing"),
        ("multilabel", {"training": {"epochs": 1, "loss": "l1"}}, "`training.loss` does not fit"),
    ],
)
def test_settings_of_another_task_are_refused(client, models, task, fields, words):
    with pytest.raises(ApiError, match=words):
        client.update_model(models[task], **fields)


def test_balanced_weights_of_labels_are_pos_weights(client, models):
    recipe = {"epochs": 1, "class_weights": "balanced"}
    dataset = models["multilabel"].dataset
    model = client.add_model(None, dataset, architecture=NETWORK, training=recipe)
    share = SAMPLES["multilabel"]()["y_train"].mean(0)
    assert model.training["class_weights"] == pytest.approx((1 - share) / share, rel=1e-5)
