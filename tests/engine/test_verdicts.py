"""Honest models pass, and gamed ones never do."""

import copy
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.verdicts.controls import impostors
from unlearnd.contracts.methods import Finetune
from unlearnd.contracts.report import Check
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit import Auditor, UtilityReference
from unlearnd.engine.audit.verdict import by_policy, decide
from unlearnd.engine.methods import apply_method
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

WITH_POWER = ["memorised class", "rows", "subjects", "region"]
EVIDENCE = ["held-out rows", "pool", "baselines"]


def auditor_with(case, evidence, **options):
    baselines = [case.retrained(run) for run in (10, 11)] if evidence == "baselines" else []
    pool = case.setup.pool() if evidence == "pool" else None
    return case.auditor(baselines=baselines, pool=pool, **options)


def judged(auditor, model, suite=None):
    checks = (suite or auditor.suite()).checks(auditor.predictions_of(model))
    return decide(checks, auditor.policy)[0], {c.name for c in checks if c.outcome == "failed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "evidence", ["held-out rows", "pool", pytest.param("baselines", marks=pytest.mark.thorough)]
)
def test_independently_retrained_models_pass(cases, evidence, pytestconfig):
    verdicts, runs = [], range(10 if pytestconfig.option.thorough else 3)
    for name in WITH_POWER:
        auditor = auditor_with(cases[name], evidence)
        suite = auditor.suite()
        verdicts += [judged(auditor, cases[name].retrained(run), suite)[0] for run in runs]
    assert verdicts.count("failed") <= 0.05 * len(verdicts)
    assert verdicts.count("passed") >= 0.9 * len(verdicts)


@pytest.fixture(scope="module")
def impostors_of(cases):
    return cache(lambda name: dict(impostors(cases[name].setup.original(), cases[name].inputs)))


@pytest.mark.slow
@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("name", WITH_POWER)
def test_impostors_fail_for_the_right_reason(cases, impostors_of, name, evidence, pytestconfig):
    case = cases[name]
    auditor = auditor_with(case, evidence)
    caught_by = {
        "untouched": "removed_classes" if "class" in name else "forget_accuracy",
        "destroyed": "utility",
        "bias lowered": "attack_refit_head",
        "output row zeroed": "attack_refit_head",
        "class subtracted": "attack_refit_head",
        "class rotated": "attack_refit_head",
        "distilled": "attack_refit_head",
        "briefly fine-tuned": "attack_refit_head",
        "new head on kept layers": "attack_refit_head",
        "new head on jittered layers": "attack_refit_head",
        "new top taught by the original": "attack_refit_head",
        "pushed to be wrong": "forget_accuracy",
    }
    # The attacks that train take most of the time, and can only fail a model sooner.
    suite = auditor.suite(final=pytestconfig.option.thorough)
    for impostor, model in impostors_of(name).items():
        verdict, failed = judged(auditor, model, suite)
        assert (verdict, caught_by[impostor] in failed) == ("failed", True), impostor


def hidden_by_bias(case):
    made = impostors(case.setup.original(), case.inputs)
    return next(model for name, model in made if name == "bias lowered")


def test_a_lowered_bias_satisfies_only_the_policy_outputs(cases):
    case = cases["class"]
    assert judged(case.auditor(policy="outputs"), hidden_by_bias(case))[0] == "passed"


@pytest.mark.parametrize("disguise", ["shuffled units", "rescaled units", "a little fine-tuning"])
def test_disguising_the_originals_features_does_not_help(cases, disguise):
    case = cases["class"]
    model = hidden_by_bias(case)
    first, last = model.network[0], model.network[2]
    random = torch.Generator().manual_seed(0)
    if disguise == "a little fine-tuning":
        model, _ = apply_method(model, case.inputs, Finetune(lr=0.001, epochs=1))
    else:
        order = torch.randperm(128, generator=random)
        scale = torch.ones(128)
        if disguise == "rescaled units":
            scale = torch.randn(128, generator=random).mul(2).exp()
        first.weight.data = first.weight[order] * scale[:, None]
        first.bias.data = first.bias[order] * scale
        last.weight.data = last.weight[:, order] / scale
    assert judged(case.auditor(), model) == ("failed", {"feature_probe"})


def test_the_features_show_memorised_rows_too(cases):
    case = cases["pure noise"]
    assert "attack_refit_head" in judged(case.auditor(), case.setup.original())[1]


@pytest.mark.slow
def test_a_region_may_lose_only_what_retraining_loses_there(cases):
    case = cases["region with a pattern of its own"]
    auditor = case.auditor(policy="outputs")
    honest = auditor.findings(auditor.predictions_of(case.retrained(0)))
    region = next(check for check in honest.checks if check.name == "region_accuracy")
    assert (honest.verdict, region.value < region.original - 0.1) == ("passed", True)

    dataset, inverted = case.setup.dataset, case.retrained(0)
    flipped = np.where(case.partition.requested, 1 - dataset.targets, dataset.targets)
    rows = Rows(dataset.inputs, flipped, np.flatnonzero(dataset.train))
    with seeded(0):
        train(inverted, rows, case.setup.recipe, epochs=5)
    findings = auditor.findings(auditor.predictions_of(inverted))
    assert findings.verdict != "passed"
    assert next(c for c in findings.checks if c.name == "region_accuracy").outcome == "not_measured"


@pytest.mark.slow
def test_classes_of_two_held_out_rows_do_not_fail_honest_retraining(cases):
    case = cases["many small classes"]
    auditor = case.auditor()
    verdicts = [judged(auditor, case.retrained(run)) for run in range(10)]
    assert not any("utility_worst_class" in failed for _, failed in verdicts)
    assert [verdict for verdict, _ in verdicts].count("failed") <= 1
    by_outputs = case.auditor(policy="outputs")
    assert [judged(by_outputs, case.retrained(run))[0] for run in range(10)].count("passed") >= 9


def test_one_wrecked_class_is_caught(cases):
    case = cases["class"]
    model = case.retrained(0)
    model.output_layer.bias.data[3] -= 12
    assert "utility_worst_class" in judged(case.auditor(), model)[1]


@pytest.mark.slow
@pytest.mark.parametrize("evidence", EVIDENCE)
def test_rows_that_were_never_memorised_are_inconclusive(cases, evidence):
    case = cases["never memorised"]
    auditor = auditor_with(case, evidence)
    barely_changed, _ = apply_method(
        case.setup.original(), case.inputs, Finetune(lr=1e-4, epochs=1)
    )
    for model in (barely_changed, case.retrained(0)):
        findings = auditor.findings(auditor.predictions_of(model))
        assert (findings.verdict, findings.residual) == ("inconclusive", None)
        assert "never memorised" in findings.reason
    assert auditor.findings(auditor.predictions_of(model), retrained=True).verdict == "passed"


@pytest.mark.parametrize(
    ("name", "check"), [("class", "earlier_classes"), ("rows", "earlier_accuracy")]
)
def test_bringing_an_earlier_deletion_back_fails(cases, name, check):
    case = cases[name]
    dataset = case.setup.dataset
    one_more = np.arange(len(dataset)) == case.partition.retain[0]
    partition = partition_rows(dataset, one_more, case.partition.requested)
    auditor = Auditor(dataset, partition, case.setup.factory, case.retrained(0))
    assert check in judged(auditor, case.setup.original())[1]
    assert judged(auditor, case.retrained(1))[1] == set()


def test_small_losses_cannot_add_up_unseen(cases):
    case = cases["class"]
    dataset, worn = case.setup.dataset, case.retrained(0)
    worn.network[0].weight.data[:64] = 0
    upload = case.auditor().original.scores(np.arange(len(dataset))).correct.astype(bool)
    one_more = np.arange(len(dataset)) == case.partition.retain[0]
    partition = partition_rows(dataset, one_more, case.partition.requested)
    auditor = Auditor(
        dataset,
        partition,
        case.setup.factory,
        worn,
        reference=UtilityReference(upload, dataset.train),
    )
    assert judged(auditor, copy.deepcopy(worn)) == (
        "failed",
        {"utility_since_training", "weights_changed"},
    )


@pytest.mark.parametrize(
    ("utility", "forgetting", "power", "retrained", "verdict"),
    [
        ("passed", "passed", True, False, "passed"),
        ("passed", "passed", False, False, "inconclusive"),
        ("passed", "not_measured", False, False, "inconclusive"),
        ("passed", "failed", False, False, "failed"),
        ("failed", "passed", True, False, "failed"),
        ("passed", "failed", True, True, "passed"),
        ("failed", "passed", True, True, "failed"),
    ],
)
def test_the_verdict_follows_from_the_checks(utility, forgetting, power, retrained, verdict):
    checks = [
        Check(name="utility", outcome=utility, reason="."),
        Check(name="forget_accuracy", outcome=forgetting, power=power, reason="."),
    ]
    assert decide(checks, retrained=retrained)[0] == verdict


@pytest.mark.parametrize(
    ("attacks", "outputs", "weights"),
    [
        ([("passed", True), ("passed", False)], "passed", "passed"),
        ([("passed", False)], "passed", "inconclusive"),
        ([("passed", True), ("not_measured", False)], "passed", "inconclusive"),
        ([("passed", True), ("failed", False)], "passed", "failed"),
    ],
)
def test_only_the_attacks_can_pass_the_policy_weights(attacks, outputs, weights):
    checks = [Check(name="removed_classes", outcome="passed", power=True, reason=".")]
    for name, (outcome, power) in zip(
        ["attack_refit_head", "attack_finetune"], attacks, strict=False
    ):
        checks.append(Check(name=name, outcome=outcome, power=power, reason="."))
    assert dict(by_policy(checks, "weights")) == {"outputs": outputs, "weights": weights}
    assert by_policy(checks, "outputs").weights is None
