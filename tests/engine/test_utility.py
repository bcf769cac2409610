"""Utility is more than accuracy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

from benchmarks.verdicts.cases import Case, Setup
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.statistics import error_of_mean
from unlearnd.engine.tasks import Classification

METRICS = ["accuracy", "balanced_accuracy", "auc", "f1", "log_loss"]


def drawn(classes, seed):
    random = np.random.default_rng(seed)
    labels = (random.random(600) ** 2 * classes).astype(np.int64)
    return torch.from_numpy(random.normal(size=(600, classes)) + np.eye(classes)[labels]), labels


@pytest.mark.parametrize(("classes", "threshold"), [(2, None), (2, 0.3), (4, None)])
@pytest.mark.parametrize("metric", METRICS)
def test_metrics_equal_scikit_learns(metric, classes, threshold):
    logits, labels = drawn(classes, 0)
    p = logits.softmax(1).numpy()
    predicted = p.argmax(1) if threshold is None else p[:, 1] >= threshold
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "auc": metrics.roc_auc_score(labels, p[:, 1] if classes == 2 else p, multi_class="ovr"),
        "f1": metrics.f1_score(labels, predicted, average="binary" if classes == 2 else "macro"),
        "log_loss": metrics.log_loss(labels, p),
    }
    measured = Classification(threshold=threshold).utility(logits.split(70), labels, metric, ())
    assert measured.mean() == pytest.approx(expected[metric])


@pytest.mark.parametrize("metric", METRICS)
def test_a_metrics_error_is_its_spread_over_samples(metric):
    draws = (drawn(3, n) for n in range(200))
    samples = [Classification().utility([x], y, metric, ()) for x, y in draws]
    spread = np.std([values.mean() for values in samples])
    assert np.mean(list(map(error_of_mean, samples))) == pytest.approx(spread, rel=0.15)


def rare_positives(folder, training, held_out, lead):
    def arrays():
        random = np.random.default_rng(0)
        y = (np.arange(training + held_out) % 12 == 0).astype(np.int64)
        x = random.normal(size=(len(y), 10)) + lead * y[:, None]
        sides = {"train": slice(training), "test": slice(training, None)}
        return {
            f"{n}_{side}": v[rows] for side, rows in sides.items() for n, v in (("x", x), ("y", y))
        }

    recipe = Recipe(lr=0.02, epochs=20, batch_size=256, schedule="cosine")
    setup = Setup(folder, arrays, Mlp(hidden=[]), Preprocessing(), recipe)
    return Case("rare", setup, lambda _: ForgetRule(ids=[1]), 0)


def judged(case, model, original=None, **task):
    factory = replace(case.setup.factory, task=Classification(**task))
    original = original or case.setup.original()
    original.task = model.task = factory.task
    auditor = Auditor(case.setup.dataset, case.partition, factory, original, policy="outputs")
    findings = auditor.findings(auditor.predictions_of(model), retrained=True)
    return findings, {check.name for check in findings.checks if check.outcome == "failed"}


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    return rare_positives(tmp_path_factory.mktemp("weak"), 4000, 4000, 0.25)


@pytest.mark.parametrize("kept", [0, 0.01])
def test_a_model_that_stopped_ranking_fails_although_its_accuracy_holds(weak, kept):
    model = weak.retrained(0)
    model.output_layer.weight.data = kept * torch.tensor([[1.0, -1] * 5, [0] * 10])
    model.output_layer.bias.data = torch.tensor([3.0, 0])
    assert judged(weak, model)[1] == {"utility_ranking"}


def test_constant_output_fails_even_with_too_few_rows_to_rank(tmp_path):
    case = rare_positives(tmp_path, 2000, 48, 0.1)
    model = case.retrained(0)
    model.output_layer.weight.data.zero_()
    assert "same output" in judged(case, model)[0].reason


@pytest.mark.parametrize(
    ("metric", "check"),
    [
        ("f1", "utility_metric"),
        ("balanced_accuracy", "utility_metric"),
        ("log_loss", "utility_log_loss"),
    ],
)
def test_the_owners_metric_is_protected_and_reported(weak, metric, check):
    task = {"metric": metric, "threshold": 0.1}
    for run in range(5):
        honest, failed = judged(weak, weak.retrained(run), **task)
        assert (honest.verdict, honest.utility.metric, failed) == ("passed", metric, set())
    assert f"{honest.utility.original:.4f} to {honest.utility.unlearned:.4f}" in honest.reason

    shifted = weak.retrained(0)
    shifted.output_layer.bias.data[1] -= 2.5
    assert check in judged(weak, shifted, **task)[1]


def test_a_rare_class_is_judged_on_its_training_rows_too(tmp_path):
    case = rare_positives(tmp_path, 600, 48, 0.5)
    weighted = case.setup.original()
    weighted.output_layer.bias.data[1] += 1
    unweighted = case.retrained(0)
    unweighted.output_layer.bias.data[1] -= 2
    findings, failed = judged(case, unweighted, weighted)
    assert (failed, "class 1, with training rows" in findings.reason) == (
        {"utility_worst_class"},
        True,
    )


def test_logits_that_are_spilled_and_read_in_parts_give_the_same_findings(cases, monkeypatch):
    case = cases["class"]

    def values():
        auditor = case.auditor()
        checks = auditor.suite(final=False).checks(auditor.predictions_of(case.retrained(0)))
        return {check.name: check.value for check in checks}

    whole = values()
    monkeypatch.setattr("unlearnd.engine.audit.logit_store.MOST_IN_MEMORY", 1000)
    monkeypatch.setattr("unlearnd.engine.tasks.base._VALUES_A_PART", 2500)
    assert values() == pytest.approx(whole, abs=0.005)
