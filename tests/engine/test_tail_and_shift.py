"""The tail test, the attack on kept layers, and held-out rows that are unlike the forget rows."""

from functools import partial

import numpy as np
import pytest

from benchmarks.verdicts.cases import Case, Setup
from benchmarks.verdicts.controls import impostors
from tests.engine.test_attacks import compare
from tests.engine.test_recovery import findings_of
from tests.support import samples
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.methods import Finetune, RestartTop
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.attacks.attacker import POWER_ERRORS
from unlearnd.engine.methods import apply_method
from unlearnd.engine.training.loop import seeded


def test_the_tail_finds_members_that_are_only_never_badly_wrong():
    scores, comparison = np.random.default_rng(0).normal(size=4000), compare(3000, 1000)
    is_rescued = (scores < -1.4) & comparison.is_member
    scores[is_rescued] = np.random.default_rng(1).normal(size=is_rescued.sum()).clip(-1.4)
    auc, tail = comparison.auc(scores), comparison.tail(scores)
    assert auc.size / auc.error < POWER_ERRORS < tail.size / tail.error
    assert comparison.tail(np.exp(scores) / 100) == tail


@pytest.mark.parametrize(("members", "non_members"), [(200, 4000), (3000, 200), (500, 500)])
def test_the_tail_keeps_its_error_where_both_sides_are_alike(members, non_members):
    random, rows = np.random.default_rng(0), members + non_members
    comparison = compare(members, non_members, strata=np.arange(rows) % 4)
    gaps = [comparison.tail(random.standard_cauchy(rows)) for _ in range(400)]
    errors = np.array([gap.size / gap.error for gap in gaps])
    assert comparison.has_a_tail
    assert errors.std() == pytest.approx(1, abs=0.1)
    assert np.mean(abs(errors) > 3) <= 0.01


def test_too_few_rows_have_no_tail_test(cases):
    case = cases["rows"]
    _, checks = findings_of(case.auditor(), case.setup.original())
    assert len(case.partition.forget) < 200
    assert not [name for name in checks if name.endswith("_tail")]


def case_of(folder, arrays, hidden, rule):
    recipe = Recipe(lr=0.005, epochs=20, schedule="cosine")
    setup = Setup(folder, arrays, Mlp(hidden=hidden), Preprocessing(), recipe)
    return Case("case", setup, lambda _: rule, 0)


@pytest.mark.slow
def test_a_kept_layer_is_probed_below_all_the_new_ones(tmp_path):
    def arrays():
        return samples.blobs(2000, 4000, features=100, spread=16)

    case = case_of(tmp_path, arrays, (64, 32, 32), ForgetRule(classes=[0]))
    model, _ = apply_method(case.setup.original(), case.inputs, RestartTop(layer="2"))
    model.network[0].weight.data *= 1.01
    findings, checks = findings_of(case.auditor(), model)
    assert (findings.verdict, checks["attack_refit_kept"].outcome) == ("failed", "failed")
    assert "attack_refit_kept_tail" in checks
    assert "attack_refit_kept" not in findings_of(case.auditor(), case.retrained(0))[1]


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    def arrays():
        """The held-out rows are noisier, so every model is less sure of them."""
        made = samples.blobs(2000, 2000, features=60, spread=9)
        made["x_test"] += np.random.default_rng(1).normal(0, 9, (2000, 60)).astype("f4")
        return made

    rule = ForgetRule(ids=list(range(0, 2000, 3)))
    return case_of(tmp_path_factory.mktemp("shifted"), arrays, (128,), rule)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["outputs", "weights"])
def test_a_shift_of_the_held_out_rows_fails_no_honest_model_and_passes_none(shifted, policy):
    auditor = shifted.auditor(policy=policy)
    honest = auditor.predictions_of(shifted.retrained(0))
    unaware = auditor.suite(brief_retraining=None).checks(honest)
    assert "failed" in {check.outcome for check in unaware}

    findings = auditor.findings(honest)
    assert (findings.verdict, findings.residual) == ("inconclusive", None)
    assert "so does a brief retraining" in findings.reason

    barely, _ = apply_method(shifted.setup.original(), shifted.inputs, Finetune(lr=1e-4, epochs=1))
    assert findings_of(auditor, barely)[0].verdict == "failed"


def class_case(folder, offset):
    def arrays():
        """The held-out rows lie a little to one side, as another writer's would."""
        made = samples.blobs(3000, 3000, features=60, spread=2)
        made["x_test"] += np.random.default_rng(1).normal(0, offset, 60).astype("f4")
        return made

    return case_of(folder, arrays, (64,), ForgetRule(classes=[0]))


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["outputs", "weights"])
def test_a_shift_fails_no_honest_model_of_a_removed_class_whatever_its_seed(tmp_path, policy):
    case = class_case(tmp_path, offset=0.5)
    auditor = case.auditor(policy=policy)
    honest = [auditor.predictions_of(case.retrained(run)) for run in range(8)]
    unaware = auditor.suite(brief_retraining=None)
    assert "failed" in {check.outcome for model in honest for check in unaware.checks(model)}
    assert "failed" not in {auditor.findings(model).verdict for model in honest}


@pytest.mark.slow
def test_a_shift_of_a_removed_class_passes_no_impostor(tmp_path):
    case = class_case(tmp_path, offset=0.5)
    auditor = case.auditor()
    for _, impostor in impostors(case.setup.original(), case.inputs):
        assert findings_of(auditor, impostor)[0].verdict != "passed"


@pytest.mark.slow
def test_the_two_sample_test_keeps_its_error_where_both_sides_are_alike(tmp_path):
    errors = []
    for seed in range(60):
        arrays = partial(samples.blobs, 1200, 800, features=20, seed=seed)
        case = case_of(tmp_path / str(seed), arrays, (16,), ForgetRule(classes=[0]))
        with seeded(seed):
            auditor = Auditor(
                case.setup.dataset, case.partition, case.setup.factory, case.setup.factory.fresh()
            )
        errors.append(auditor.suite().attacker.separation(auditor.original))
    assert np.mean(errors) == pytest.approx(0, abs=0.4)
    assert np.std(errors) == pytest.approx(1, abs=0.3)
