import math
from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.verdicts.cases import Case
from unlearnd.contracts.architectures import Mlp
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import Auto, Budget, Distill, RestartTop, Retrain, ShrinkPerturb
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine import run as running
from unlearnd.engine.audit import Auditor, CheckSuite
from unlearnd.engine.audit.attacks.attacker import Signal
from unlearnd.engine.audit.statistics import range_check
from unlearnd.engine.auto.cut import highest_clean_cut, with_a_margin
from unlearnd.engine.auto.diagnosis import Diagnosis
from unlearnd.engine.auto.proposals import Proposer, Tried, tolerated_rate
from unlearnd.engine.auto.restarts import RejectedRestart, RestartPlanner
from unlearnd.engine.auto.search import search, search_and_verdict_rows
from unlearnd.engine.auto.utility_loss import UtilityLoss, utility_loss
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.dataflow import LayerCut
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.training.loop import OptimizerLoop

NO_RETRAINING = Auto(fallback="none")
ROOMY = Auto(budget=Budget(fraction=0.35))
SLOW = 100.0


def run(case, auto, retrain_seconds=None, recipe=True, policy="weights", **options):
    setup = case.setup
    factory = setup.factory if recipe else replace(setup.factory, recipe=None)
    auditor = Auditor(setup.dataset, case.partition, factory, setup.original(), policy=policy)
    return UnlearningRun(auditor, retrain_seconds=retrain_seconds).unlearn(auto, **options).outcome


def hide(case, *worked_before, **options):
    known = [params.model_dump() for params in worked_before]
    return run(case, NO_RETRAINING, policy="outputs", worked_before=known, **options)


def names(outcome):
    return [candidate.algorithm["name"] for candidate in outcome.candidates]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["class", "rows", "subjects", "region", "many small classes", "one class of two"]
)
@pytest.mark.parametrize("recipe", [True, False], ids=["recipe", "no recipe"])
@pytest.mark.parametrize("policy", ["outputs", "weights"])
def test_auto_earns_a_pass_without_retraining(cases, name, recipe, policy):
    outcome = run(cases[name], NO_RETRAINING, recipe=recipe, policy=policy)
    assert outcome.verdict == "passed", outcome.reason
    hides = "class" in name and policy == "outputs"
    assert set(names(outcome)) == {"distill" if hides else "restart_top"}
    assert outcome.algorithm in [candidate.algorithm for candidate in outcome.candidates]
    assert "accepted" not in [candidate.outcome for candidate in outcome.candidates[:-1]]


@pytest.fixture
def cheap_top(cases, monkeypatch):
    """This small network's top is half of it, and would never go first."""
    monkeypatch.setattr("unlearnd.engine.auto.restarts._LARGEST_TOP", 2)
    return cases["memorised on top"]


@pytest.mark.slow
def test_auto_restarts_only_the_layers_that_hold_the_rows(cheap_top):
    outcome = run(cheap_top, Auto(), SLOW)
    assert (outcome.verdict, outcome.retrained) == ("passed", False)
    assert (outcome.algorithm["name"], outcome.algorithm["layer"]) == ("restart_top", "2")
    assert outcome.residual.high < 0.5


@pytest.mark.slow
def test_auto_keeps_no_layer_where_the_audit_could_not_vouch_for_it(cheap_top, monkeypatch):
    monkeypatch.setattr(CheckSuite, "has_power", lambda _: False)
    outcome = run(cheap_top, Auto(), SLOW)
    assert outcome.retrained
    assert "no check could have shown" in outcome.search.retrained_because


@pytest.mark.slow
def test_a_class_that_is_memorised_lower_down_than_the_others_lowers_the_cut(cases, monkeypatch):
    def showing_nothing(context):
        return replace(context, partition=replace(context.partition, forget=np.arange(3)))

    monkeypatch.setattr("unlearnd.engine.auto.restarts._LARGEST_TOP", 2)
    monkeypatch.setattr("unlearnd.engine.auto.choose.with_stand_ins", showing_nothing)
    outcome = run(cases["memorised throughout"], Auto(), recipe=False)
    assert (outcome.verdict, outcome.candidates[0].algorithm["layer"]) == ("passed", "0")


@pytest.mark.slow
@pytest.mark.parametrize("rule", [ForgetRule(classes=[0]), ForgetRule(ids=list(range(500)))])
def test_a_cut_that_leaks_on_the_verdicts_rows_is_given_up_before_the_audit(
    cases, monkeypatch, rule
):
    def without_search_rows(dataset):
        return np.zeros(len(dataset), dtype=bool), dataset.test

    monkeypatch.setattr("unlearnd.engine.auto.choose.search_and_verdict_rows", without_search_rows)
    judged, judge = [], UnlearningRun.judge
    monkeypatch.setattr(UnlearningRun, "judge", lambda *a: judged.append(a[2].layer) or judge(*a))
    monkeypatch.setattr("unlearnd.engine.auto.restarts._LARGEST_TOP", 2)
    monkeypatch.setattr("unlearnd.engine.auto.restarts.highest_clean_cut", lambda a: a.cuts[1])
    monkeypatch.setattr("unlearnd.engine.auto.restarts.with_a_margin", lambda _, cut: cut)
    case = replace(cases["memorised throughout"], rule=lambda _: rule)
    outcome = run(case, Auto(), recipe=False)
    first = outcome.candidates[0]
    assert (first.algorithm["layer"], first.failed_checks[-1][:7]) == ("2", "attack_")
    assert (outcome.verdict, judged) == ("passed", ["0"])


@pytest.mark.slow
def test_a_second_deletion_is_exact_if_the_new_top_has_memorised_too_little_to_tell(cheap_top):
    setup, labels = cheap_top.setup, cheap_top.setup.dataset.targets
    short = RestartTop(layer="2", epochs=2)
    first, params = apply_method(setup.original(), cheap_top.inputs, short)
    partition = partition_rows(setup.dataset, labels == 1, labels == 0)
    auditor = Auditor(setup.dataset, partition, setup.factory, first)
    assert not auditor.suite(final=False).has_power()
    outcome = UnlearningRun(auditor).unlearn(NO_RETRAINING, 0, [params.model_dump()]).outcome
    assert (outcome.verdict, outcome.retrained) == ("passed", True)


def test_a_top_that_saves_little_comes_only_after_the_short_retraining_missed(cases):
    auditor = cases["memorised on top"].auditor()
    planner = RestartPlanner(auditor.suite(final=False), auditor.inputs, math.inf, may_retrain=True)
    missed = []
    while restart := planner.next(missed):
        missed.append(RejectedRestart(restart, utility_loss=UtilityLoss(0.05, 0.003)))
    short, top = (planner.params(attempt.restart) for attempt in missed)
    assert (short.name, short.is_short) == ("retrain", True)
    assert (top.name, top.layer) == ("restart_top", "2")


def test_no_cut_is_made_above_a_layer_that_memorised(cases):
    attacker = cases["memorised throughout"].auditor().suite().attacker
    assert [cut.layer for cut in attacker.cuts] == ["0", "2", "4"]
    assert highest_clean_cut(attacker).layer == "0"


@pytest.mark.parametrize(
    ("whole", "at_the_cut", "share"),
    [
        (30, 2, 0.3),
        (14, 1, 0.4),
        (12, -2, 0.3),
        (9, 1.3, 0.5),
        (9, 2, 0.7),
        (7, 2.9, 1),
        (5, 2, 0.3),
    ],
)
def test_a_cut_is_lowered_as_far_as_its_probe_cannot_vouch_for_it(whole, at_the_cut, share):
    shares = (1, 0.7, 0.5, 0.4, 0.3, 0.1)
    cuts = [LayerCut(str(n), frozenset(range(n)), each) for n, each in enumerate(shares)]
    attacker = SimpleNamespace(
        cuts=cuts,
        has_enough_rows=True,
        context=SimpleNamespace(original=None),
        signals=lambda _: {"attack": Signal(whole, 1, 0)},
        layer_signals=lambda *_: [[Signal(-3, 1, 0), Signal(at_the_cut, 1, 0)]],
    )
    assert with_a_margin(attacker, cuts[4]).share == share


def test_a_class_that_overlaps_the_others_is_hidden_at_the_first_try(cases):
    outcome = hide(cases["overlapping classes"])
    assert (outcome.candidates[0].failed_checks, outcome.verdict) == ([], "passed")


def test_auto_starts_from_what_worked_and_strengthens_what_is_too_weak(cases):
    outcome = hide(cases["class"], ShrinkPerturb(epochs=1), Distill(lr=2e-4, epochs=6))
    first, *_, last = outcome.candidates
    assert (first.algorithm["lr"], first.outcome) == (2e-4, "failed")
    assert last.algorithm["lr"] > 2e-4
    assert (last.outcome, outcome.verdict) == ("accepted", "passed")


def test_auto_recovers_from_a_candidate_that_wrecks_the_model(cases):
    outcome = hide(cases["class"], Distill(lr=3, epochs=6, feature_weight=10))
    assert "utility" in outcome.candidates[0].failed_checks
    assert outcome.verdict == "passed"


@pytest.mark.parametrize("fraction", [0.02, 0.3, 1.0])
def test_candidates_stay_within_the_budget(cases, monkeypatch, fraction):
    case, steps, step = cases["rows"], [], OptimizerLoop.update
    case.setup.original()
    monkeypatch.setattr(OptimizerLoop, "update", lambda *arguments: steps.append(step(*arguments)))
    auto = Auto(fallback="none", budget=Budget(fraction=fraction))
    outcome = run(case, auto, SLOW, max_utility_loss=-1)  # nothing is ever good enough
    recipe = case.setup.recipe
    whole = recipe.epochs * case.inputs.retain.batch_count(recipe.batch_size)
    assert 0 < len(steps) <= fraction * whole
    assert outcome.search.budget == {"fraction": fraction}


@pytest.mark.parametrize(
    ("name", "auto", "seconds", "because", "candidates"),
    [
        ("rows", Auto(), 2.0, "takes only seconds", 0),
        ("rows", Auto(), SLOW, "its recipe is so short", 0),
        ("never memorised", ROOMY, SLOW, "that is exact", 1),
        ("rows", ROOMY, SLOW, "nothing else would cost less", 1),
        ("rows", Auto(budget=Budget(fraction=0.001)), SLOW, "no candidate passed", 1),
    ],
)
def test_auto_retrains_where_that_is_the_better_way(
    cases, name, auto, seconds, because, candidates
):
    outcome = run(cases[name], auto, seconds)
    assert (outcome.algorithm["name"], outcome.verdict) == ("retrain", "passed")
    assert because in outcome.search.retrained_because
    assert names(outcome) == ["retrain"] * candidates
    is_short = outcome.algorithm["fraction"] < 1
    assert is_short == any(candidate.outcome == "accepted" for candidate in outcome.candidates)


@pytest.mark.parametrize("policy", ["outputs", "weights"])
def test_past_the_allowed_utility_loss_auto_retrains_in_full(cases, policy):
    outcome = run(cases["class"], ROOMY, SLOW, policy=policy, max_utility_loss=-1)
    assert "max_utility_loss" in outcome.search.retrained_because
    assert (outcome.algorithm["name"], outcome.algorithm["fraction"]) == ("retrain", 1)


def test_utility_is_lost_against_the_baselines_or_the_original_with_its_class_masked(cases):
    case = cases["class"]
    plain, informed = case.auditor(), case.auditor(baselines=[case.retrained(0)])
    hidden = case.setup.original()
    hidden.output_layer.bias.data[8] = -100
    assert utility_loss(plain.context, plain.predictions_of(hidden)).value == pytest.approx(0)

    rows, (baseline,) = case.partition.retain_test, informed.context.baselines
    brief = plain.predictions_of(apply_method(hidden, case.inputs, Retrain(fraction=0.01))[0])
    lost = baseline.accuracy(rows) - brief.utility(rows, masked=[8]).mean()
    assert utility_loss(informed.context, brief).value == pytest.approx(lost)
    assert lost > 0.05


def test_without_a_fallback_auto_says_what_it_could_not_do(cases):
    starved = run(cases["rows"], Auto(fallback="none", budget=Budget(fraction=0.001)), SLOW)
    assert (starved.verdict, names(starved)) == ("failed", ["restart_top"])


def test_where_no_attack_has_power_auto_gives_an_exact_result(cases):
    outcome = run(cases["never memorised"], NO_RETRAINING, 2.0)
    assert (outcome.verdict, outcome.retrained, outcome.residual) == ("passed", True, None)
    assert (outcome.algorithm["name"], outcome.algorithm["layer"]) == ("restart_top", "0")


def test_attacks_that_too_few_rows_rule_out_take_nothing_from_the_budget(cases):
    setup = cases["memorised on top"].setup
    case = Case("a few rows", setup, lambda _: ForgetRule(ids=[0, 1, 2]), 0)
    features = 0.4 * len(case.inputs.retain)
    planner = RestartPlanner(
        CheckSuite(case.auditor().context, "weights"), case.inputs, 4 * features, may_retrain=False
    )
    restart = planner.next([])
    assert restart.cut.lower
    assert restart.epochs * len(case.inputs.retain) * restart.cut.share == pytest.approx(
        3 * features
    )


@pytest.mark.parametrize(("left", "keeps_layers"), [(-500, False), (5, False), (10_000, True)])
def test_a_budget_that_the_attacks_would_use_up_goes_to_an_exact_candidate(
    cases, left, keeps_layers
):
    case = cases["memorised on top"]
    suite, rows = CheckSuite(case.auditor().context, "weights"), len(case.inputs.retain)
    trained, run = suite.attacker.training_work
    allowance = 0.4 * rows + 2 * (trained + 0.4 * run) + left
    planner = RestartPlanner(suite, case.inputs, allowance, may_retrain=False)
    planner._short = replace(planner._short, epochs=2 * allowance / rows)
    restart = planner.next([])
    assert bool(restart.cut.lower) == keeps_layers
    assert restart.epochs > 1


def test_a_search_that_repeats_its_failure_stops(cases, monkeypatch):
    def wrecking(*arguments):
        model, resolved = apply_method(*arguments)
        model.output_layer.bias.data[3] = -100
        return model, resolved

    monkeypatch.setattr(running, "apply_method", wrecking)
    restarted, hidden = run(cases["class"], NO_RETRAINING, recipe=False), hide(cases["class"])
    assert (restarted.verdict, len(restarted.candidates)) == ("failed", 2)
    assert (hidden.verdict, len(hidden.candidates)) == ("failed", 3)


def test_a_candidate_that_diverged_is_followed_by_a_lower_rate(cases, monkeypatch):
    def diverging(original, inputs, params, *others):
        if params.lr > 0.005:
            raise Diverged
        return apply_method(original, inputs, params, *others)

    monkeypatch.setattr(running, "apply_method", diverging)
    first, second, *_ = run(cases["rows"], NO_RETRAINING).candidates
    assert (first.outcome, second.algorithm["lr"]) == ("diverged", first.algorithm["lr"] / 4)


@pytest.mark.parametrize(
    ("last", "too_high", "too_low"),
    [
        (Distill(sharpness=80, epochs=1), set(), {"membership_entropy"}),
        (Distill(lr=1e30, epochs=9e5, feature_weight=1e30), {"removed_classes"}, set()),
    ],
)
def test_adapted_settings_stay_a_valid_request(cases, last, too_high, too_low):
    diagnosis = Diagnosis(frozenset(too_high), frozenset(too_low), -1)
    adapted = Proposer(cases["class"].inputs).next([Tried(last, diagnosis)], math.inf)
    assert Distill.model_validate(adapted.model_dump()) == adapted != last


@pytest.mark.parametrize(
    ("margins", "chosen"),
    [([-0.8, -0.5, -0.1], 0), ([-3, -1.5, -1.2], 1), ([-0.3, 0.1, 0.2], 2), ([0.1, -0.1], 0)],
)
def test_a_harsher_miss_replaces_a_gentler_one_only_if_it_is_clearly_nearer(cases, margins, chosen):
    def checks(candidate):
        measured = {"value": 0.5 - margins[candidate] / 100, "original": 0.9, "error": 0.01}
        return [
            range_check("removed_classes", **measured, expected=(0, 0.5), subject="", too_high="!")
        ]

    suite = SimpleNamespace(rows_read=0, context=SimpleNamespace(baselines=[]), checks=checks)
    numbers = chain(range(len(margins)), repeat(len(margins) - 1))
    proposer = Proposer(cases["class"].inputs)
    best, _ = search(suite, proposer, lambda params: (next(numbers), params), math.inf)
    assert best.model == chosen


def test_search_and_verdict_share_no_row_and_no_subject(cases):
    dataset = cases["subjects"].setup.dataset
    searched, verdict = search_and_verdict_rows(dataset)
    assert ((searched ^ verdict) == dataset.test).all()
    assert not set(dataset.subject_codes[searched]) & set(dataset.subject_codes[verdict])
    assert run(cases["subjects"], NO_RETRAINING).evidence.held_out_rows == verdict.sum() == 1200


@pytest.mark.parametrize(
    ("work", "batch_size", "steps"), [(math.inf, 32, 120), (2700, 16, 120), (1, 8, 30)]
)
def test_a_small_budget_takes_smaller_batches_before_fewer_steps(
    cases, monkeypatch, work, batch_size, steps
):
    case, taken, update = cases["class"], [], OptimizerLoop.update
    first, original = Proposer(case.inputs).next([], work), case.setup.original()
    monkeypatch.setattr(OptimizerLoop, "update", lambda loop: taken.append(update(loop)))
    apply_method(original, case.inputs, first)
    assert (first.batch_size, len(taken)) == (batch_size, pytest.approx(steps, rel=0.05))


@pytest.mark.parametrize(
    ("batch_norm", "size", "rate"), [(True, 0.03, 4.5e-4), (True, 1, 1.5e-3), (False, 0.03, 1.5e-3)]
)
def test_with_batch_norm_small_weights_and_batches_lower_the_rate(cases, batch_norm, size, rate):
    case = cases["class"]
    model = replace(case.setup.factory, architecture=Mlp(batch_norm=batch_norm)).fresh()
    for layer in model.weighted_layers().values():
        layer.weight.data = size * layer.weight.data.sign()
    proposer = Proposer(case.inputs, highest_rate=tolerated_rate(model))
    assert proposer.next([], math.inf).lr == rate
    cut_down = proposer.next([], 1)
    assert (cut_down.batch_size, cut_down.lr) == (8, rate / 4 if batch_norm else rate)


def test_a_few_rows_get_the_whole_recipe_if_that_takes_under_a_minute(cases):
    person = replace(cases["subjects"], rule=lambda _: ForgetRule(subjects=["p1"]))
    assert run(person, Auto(), 50).search.retrained_because == "that takes only seconds"
    assert run(person, Auto(budget=Budget(fraction=0.5)), 50).candidates
