"""The recovery attacks, their residual, and the checks on the download itself."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from unlearnd.contracts.methods import Auto, Finetune, RestartTop
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.attacks.attacker import Signal
from unlearnd.engine.audit.attacks.rows import AttackRows
from unlearnd.engine.audit.checks.recovery import check_recovery
from unlearnd.engine.methods import apply_method
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.graph.trace.describe import describe


def findings_of(auditor, model):
    findings = auditor.findings(auditor.predictions_of(model))
    return findings, {check.name: check for check in findings.checks}


def test_a_distilled_class_passes_outputs_and_fails_weights(cases):
    case = cases["memorised class"]
    hidden, outcome, _ = UnlearningRun(case.auditor(policy="outputs")).unlearn(
        Auto(fallback="none")
    )
    assert (outcome.verdict, outcome.residual, outcome.by_policy.weights) == ("passed", None, None)

    findings, _ = findings_of(case.auditor(), hidden.model)
    assert (findings.verdict, findings.audit_version) == ("failed", 3)
    assert 0.1 < findings.residual.low < findings.residual.value < findings.residual.high


def test_a_new_top_does_not_hide_what_an_earlier_layer_holds(cases):
    case = cases["memorised throughout"]
    model, _ = apply_method(case.setup.original(), case.inputs, RestartTop(layer="2"))
    findings, checks = findings_of(case.auditor(), model)
    assert (findings.verdict, checks["attack_refit_earlier"].outcome) == ("failed", "failed")


@pytest.mark.slow
def test_rows_get_a_training_on_retained_rows_and_calibration_by_the_pool(cases):
    case = cases["rows"]
    _, plain = findings_of(case.auditor(), case.setup.original())
    assert plain["attack_finetune_retained"].outcome == plain["attack_finetune"].outcome == "failed"
    _, calibrated = findings_of(case.auditor(pool=case.setup.pool()), case.setup.original())
    assert "calibrated" in calibrated["attack_confidence"].reason
    assert calibrated["attack_confidence"].value > plain["attack_confidence"].value


@pytest.mark.slow
def test_with_baselines_a_class_may_not_come_back_more_easily_than_in_them(cases):
    case = cases["memorised class"]
    auditor = case.auditor(baselines=[case.retrained(1), case.retrained(2)])
    hidden = case.setup.original()
    hidden.output_layer.bias.data[0] = -100
    honest, gamed = (
        findings_of(auditor, m)[1]["class_recovery"] for m in (case.retrained(0), hidden)
    )
    assert honest.outcome == "passed"
    assert gamed.value == gamed.original > honest.value


def test_an_attacker_is_never_tested_on_a_subject_that_it_holds(cases):
    context = cases["subjects"].auditor().context
    rows, subjects = AttackRows(context), context.dataset.subject_codes
    scored = []
    for fold in rows.folds():
        held = np.concatenate([rows.tested[fold.known], rows.retained])
        assert not set(subjects[held]) & set(subjects[rows.tested[fold.scored]])
        scored += fold.scored.tolist()
    assert sorted(scored) == list(range(len(rows.tested)))


def recovery_of(before, after):
    attacker = SimpleNamespace(
        has_enough_rows=True,
        context=SimpleNamespace(original=before),
        signals=lambda size: {"attack_refit_head": Signal(size, 0.01, 0.5)},
    )
    return check_recovery(attacker, after)


@pytest.mark.parametrize(("before", "is_recovery"), [(0.3, True), (0.005, False)])
def test_only_a_signal_that_the_original_had_is_said_to_be_recovered(before, is_recovery):
    (check,), _ = recovery_of(before, 0.15)
    assert check.outcome == "failed"
    assert ("can be recovered" in check.reason) == is_recovery
    assert ("held-out rows are not like them" in check.reason) != is_recovery


@pytest.mark.parametrize(
    ("before", "after", "outcome", "value"),
    [
        (0.3, 0.0, "passed", 0.0),
        (0.3, 0.045, "passed", 0.15),
        (0.3, 0.06, "failed", 0.2),
        (0.3, -0.15, "failed", 0.5),
        (0.08, 0.027, "not_measured", 0.3375),
        (0.06, 0.0, "not_measured", None),
        (0.06, 0.06, "failed", None),
    ],
)
def test_the_residual_must_be_small_and_sure(before, after, outcome, value):
    (check,), residual = recovery_of(before, after)
    assert (check.outcome, residual and residual.value) == (outcome, pytest.approx(value))
    low, high = check.expected
    assert (low <= check.value <= high) == (outcome != "failed")


def test_a_few_memorised_rows_are_not_said_to_have_left_no_trace(cases):
    setup = cases["pure noise"].setup
    partition = partition_rows(setup.dataset, np.arange(len(setup.dataset)) < 2)
    auditor = Auditor(setup.dataset, partition, setup.factory, setup.original())
    model, _ = apply_method(setup.original(), auditor.inputs, Finetune(lr=1e-4, epochs=1))
    findings, checks = findings_of(auditor, model)
    accuracy = checks["forget_accuracy"]
    assert (accuracy.original, accuracy.expected, accuracy.outcome) == (1, (0, 1), "not_measured")
    assert findings.verdict == "inconclusive"
    assert "does not show that it holds no trace" in findings.reason


@pytest.mark.parametrize("policy", ["outputs", "weights"])
def test_unchanged_weights_are_never_a_removal(cases, policy):
    case = cases["never memorised"]
    findings, checks = findings_of(case.auditor(policy=policy), case.setup.original())
    assert (findings.verdict, checks["weights_changed"].outcome) == ("failed", "failed")


class WithSpareParts(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
        self.ema = copy.deepcopy(self.net)
        self.auxiliary = nn.Linear(16, 7)
        self.register_buffer("queue", torch.randn(5, 16))

    def forward(self, x):
        return self.net(x)


@pytest.fixture
def spare(cases):
    case = cases["never memorised"]
    graph = describe(WithSpareParts(), (8,), 4)
    factory = replace(case.setup.factory, architecture=graph)
    with seeded(1):
        original = factory.fresh()
        train(original, case.inputs.retain, case.setup.recipe, epochs=3)
    return Auditor(case.setup.dataset, case.partition, factory, original)


def test_unused_weights_are_replaced_or_reset_and_the_report_says_which(spare):
    result, outcome, _ = UnlearningRun(spare).unlearn(Finetune(epochs=1))
    before, after = (m.model.network.state_dict() for m in (spare.original, result))
    assert not any(torch.equal(before[key], after[key]) for key in before)
    assert torch.equal(after["ema.0.weight"], after["net.0.weight"])
    assert outcome.unused_weights.replaced == [key for key in after if key.startswith("ema")]
    assert sorted(outcome.unused_weights.reset) == ["auxiliary.bias", "auxiliary.weight", "queue"]
    assert "were reset" in outcome.reason


def test_an_audit_fails_a_file_that_keeps_the_old_copy(spare):
    model, _ = apply_method(spare.original.model, spare.inputs, Finetune(epochs=1))
    outcome = UnlearningRun(spare).audit(model).outcome
    assert (outcome.verdict, outcome.by_policy.outputs) == ("failed", "inconclusive")
    assert "'ema.0.weight'" in outcome.reason
