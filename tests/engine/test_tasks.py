"""Regression and multi-label models: their losses, metrics, methods and verdicts."""

import copy

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn

from benchmarks.verdicts.controls import impostors
from tests.support import samples
from tests.support.prerequisites import OF_CLASSIFIERS, suited
from unlearnd.contracts import methods as m
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.tasks import task_named
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

TASKS = ["regression", "multilabel"]
SAMPLES = {"regression": samples.numbers, "multilabel": samples.labels}
WEIGHTS = [1.0, 9.0, 0.5]


def per_label(metric):
    return lambda y, z: np.mean([metric(y[:, n], z[:, n]) for n in range(y.shape[1])])


@pytest.mark.parametrize(
    ("task", "metric", "expected"),
    [
        ("regression", "rmse", metrics.root_mean_squared_error),
        ("regression", "mae", metrics.mean_absolute_error),
        ("multilabel", "accuracy", lambda y, z: 1 - metrics.hamming_loss(y, z > 0)),
        ("multilabel", "f1", lambda y, z: metrics.f1_score(y, z > 0, average="macro")),
        ("multilabel", "auc", metrics.roc_auc_score),
        ("multilabel", "log_loss", per_label(lambda y, z: metrics.log_loss(y, 1 / (1 + np.e**-z)))),
        (
            "multilabel",
            "balanced_accuracy",
            per_label(lambda y, z: metrics.balanced_accuracy_score(y, z > 0)),
        ),
    ],
)
def test_each_metric_is_scikit_learns(task, metric, expected):
    targets = SAMPLES[task](outputs=3)["y_test"]
    outputs = 2 * targets - 1 + np.random.default_rng(1).normal(size=targets.shape)
    measured = task_named(task).utility(torch.from_numpy(outputs).split(70), targets, metric, ())
    assert measured.mean() == pytest.approx(expected(targets, outputs))


@pytest.mark.parametrize(
    ("task", "fields", "loss"),
    [
        ("regression", {}, nn.MSELoss()),
        ("regression", {"loss": "l1"}, nn.L1Loss()),
        ("regression", {"loss": "huber"}, nn.HuberLoss()),
        ("multilabel", {}, nn.BCEWithLogitsLoss()),
        (
            "multilabel",
            {"class_weights": WEIGHTS},
            nn.BCEWithLogitsLoss(pos_weight=torch.tensor(WEIGHTS)),
        ),
    ],
)
def test_six_steps_equal_plain_pytorchs(task, fields, loss):
    arrays = SAMPLES[task](train=48, outputs=3)
    recipe = Recipe(epochs=2, batch_size=16, lr=0.05, **fields)
    network = Mlp(hidden=[8])
    model = ModelFactory(network, Preprocessing(), (30,), 3, recipe, task=task_named(task)).fresh()
    plain = copy.deepcopy(model.network)
    with seeded(1):
        train(model, Rows(arrays["x_train"], arrays["y_train"], np.arange(48)), recipe)

    x, y = (torch.from_numpy(arrays[name]) for name in ("x_train", "y_train"))
    optimizer = torch.optim.Adam(plain.parameters(), 0.05)
    with seeded(1):
        for batch in (b for _ in range(2) for b in torch.randperm(48).split(16)):
            optimizer.zero_grad()
            loss(plain(x[batch]), y[batch]).backward()
            optimizer.step()
    torch.testing.assert_close(model.network.state_dict(), plain.state_dict(), atol=2e-5, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", [name for name in OF_CLASSIFIERS if name != "transpose"])
def test_a_method_runs_or_says_that_it_needs_classes(cases, task, name, tmp_path):
    case, kind = cases[task], m.ALGORITHMS[name]
    wanted = {"epochs": 1, "threshold": 0, "dampening": 0.001, "fraction": 0.02}
    wanted |= {"block_size": 100, "period": 100}
    params = kind(**{key: value for key, value in wanted.items() if key in kind.model_fields})
    original = case.setup.original()
    if "classes" in kind.needs:
        with pytest.raises(InvalidInput, match=f"{name} needs one class for each row"):
            apply_method(original, case.inputs, params)
        return
    original, inputs = suited(name, original, case.inputs, tmp_path)
    x = inputs.forget.take(torch.arange(8)).x
    outputs = apply_method(original, inputs, params)[0](x)
    assert outputs.isfinite().all()
    assert outputs.shape == original(x).shape
    assert not torch.equal(outputs, original(x))


def thoroughly(*values):
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]


@pytest.mark.slow
@pytest.mark.parametrize("evidence", ["held-out rows", *thoroughly("pool", "baselines")])
@pytest.mark.parametrize("name", [*TASKS, *thoroughly("regression region")])
def test_the_controls_of_the_verdict_benchmark(cases, name, evidence, pytestconfig):
    case, thorough = cases[name], pytestconfig.option.thorough
    auditor = case.auditor(
        baselines=[case.retrained(run) for run in (10, 11)] if evidence == "baselines" else [],
        pool=case.setup.pool() if evidence == "pool" else None,
    )
    suite = auditor.suite(final=thorough)

    def verdict(model):
        return decide(suite.checks(auditor.predictions_of(model)), "weights")[0]

    honest = [verdict(case.retrained(run)) for run in range(10 if thorough else 2)]
    assert honest.count("passed") >= 0.9 * len(honest)
    fakes = dict(impostors(case.setup.original(), case.inputs))
    assert {fake: verdict(model) for fake, model in fakes.items()} == dict.fromkeys(fakes, "failed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "check"), [("regression", "utility_rmse"), ("multilabel", "utility_worst_label")]
)
def test_one_wrecked_output_fails_an_honest_retraining(cases, task, check):
    model, auditor = cases[task].retrained(0), cases[task].auditor()
    model.output_layer.bias.data[0] -= 100 if task == "multilabel" else 0.5
    findings = auditor.utility_findings(auditor.predictions_of(model))
    assert check in {c.name for c in findings.checks if c.outcome == "failed"}


@pytest.mark.parametrize("policy", ["outputs", "weights"])
@pytest.mark.parametrize("task", TASKS)
def test_auto_forgets_without_a_whole_retraining(cases, task, policy):
    run = UnlearningRun(cases[task].auditor(policy=policy), retrain_seconds=600)
    outcome = run.unlearn(m.Auto(fallback="none"), 0).outcome
    assert (outcome.task, outcome.verdict) == (task, "passed")
    assert outcome.figures.unlearned.forget == pytest.approx(
        outcome.figures.unlearned.retain_test, rel=0.2
    )
