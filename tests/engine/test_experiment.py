import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydantic import TypeAdapter

from tests.support.prerequisites import BEYOND_A_PLAIN_MLP, MEASURES_OF_LANGUAGE
from unlearnd.contracts.experiment_report import Measures
from unlearnd.contracts.experiments import MethodGrid
from unlearnd.contracts.methods import (
    ALGORITHMS,
    Algorithm,
    Auto,
    Fanchuan,
    Finetune,
    Fisher,
    Regret,
    Retrain,
)
from unlearnd.engine.experiment import Trials, summarise
from unlearnd.engine.experiment.epsilon import epsilon_of, points, row_epsilons
from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.retraining import short_retraining
from unlearnd.engine.experiment.summary import (
    SettingRuns,
    choose,
    conclude,
    rivals_of,
    to_run_again,
)
from unlearnd.engine.methods import apply_method
from unlearnd.engine.training.inference import predict


def trials_of(case, **options):
    setup, baselines = case.setup, [case.retrained(0), case.retrained(1)]
    return Trials(
        setup.dataset, case.partition, setup.factory, setup.original(), baselines, **options
    )


@pytest.fixture(scope="module")
def case(cases):
    return cases["class"]


@pytest.fixture(scope="module")
def trials(case):
    return trials_of(case)


def test_each_measure_is_its_plain_formula(case, trials):
    params, partition, rows = Finetune(lr=0.1, epochs=2), case.partition, case.inputs.retain
    model = apply_method(trials.original, case.inputs, params, 3)[0]
    baselines, found = [case.retrained(0), case.retrained(1)], trials.run([params], [3])[0][0]
    validation, test = trials.evaluator.validation, trials.evaluator.test
    assert not set(validation) & set(test)

    def p(of, index):
        return predict(of, rows.at(index)).double().softmax(1).numpy()

    def accuracy(of, index):
        return (p(of, index).argmax(1) == rows.targets[index]).mean()

    def forgetting(baseline):
        gaps = p(model, partition.forget) - p(baseline, partition.forget)
        return 1 - np.linalg.norm(gaps, axis=1).mean() / math.sqrt(2)

    def over_baselines(figure):
        return np.mean([figure(baseline) for baseline in baselines])

    def metric(index):
        return over_baselines(lambda b: forgetting(b) * accuracy(model, index) / accuracy(b, index))

    def kl(index):
        return over_baselines(
            lambda b: (p(b, index) * np.log(p(b, index) / p(model, index))).sum(1).mean()
        )

    def distance(other):
        pairs = zip(model.parameters(), other.parameters(), strict=True)
        return math.sqrt(sum((a - b).square().sum().item() for a, b in pairs))

    sets = {
        "forget": partition.forget,
        "retain": partition.retain,
        "retain_test": test[rows.targets[test] != 8],
    }
    member_rate = over_baselines(lambda b: trials.measure(b).measures["member_rate"])
    gaps = [abs(found.measures["member_rate"] - member_rate)] + [
        abs(accuracy(model, i) - over_baselines(lambda b, i=i: accuracy(b, i)))
        for i in sets.values()
    ]
    expected = {name: accuracy(model, index) for name, index in sets.items()} | {
        "forget_test": accuracy(model, test[rows.targets[test] == 8]),
        "metric": metric(test),
        "validation_metric": metric(validation),
        "forgetting": over_baselines(forgetting),
        "utility": over_baselines(lambda b: accuracy(model, test) / accuracy(b, test)),
        "retained_metric": metric(retained := sets["retain_test"]),
        "retained_utility": over_baselines(
            lambda b: accuracy(model, retained) / accuracy(b, retained)
        ),
        "work": 2,
        "average_gap": 100 * np.mean(gaps),
        "weight_distance": over_baselines(distance),
        "weight_change": distance(trials.original),
        "forget_kl": kl(partition.forget),
        "test_kl": kl(test),
    }
    assert {name: found.measures[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    missing = set(Measures.model_fields) - set(found.measures)
    assert missing == {"tpr_at_1_percent_fpr", "residual", "class_recovery", *MEASURES_OF_LANGUAGE}


def test_remembering_earns_nothing_in_the_retained_score(trials):
    found = trials.measure(trials.original).measures
    assert found["utility"] > 1.08
    assert found["retained_utility"] == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_the_attacks_tell_a_hidden_class_from_a_removed_one(cases):
    trials = trials_of(cases["memorised class"])
    made = trials.run([Fisher(alpha=0), Retrain()], range(2), attacked=[0])
    hidden, removed = (summarise("", runs) for runs in made)
    assert [run.recovery for runs in made for run in runs] == ["failed", None, "passed", None]
    assert dict(hidden.recovery) == {"passed": 0, "inconclusive": 0, "failed": 1}
    assert hidden.residual.mean > 0.7 > 0.3 > removed.residual.mean


@pytest.mark.parametrize("seeds", [range(1), range(3)], ids=["alone", "stacked"])
@pytest.mark.parametrize("work", [0.5, 7])
def test_a_short_retraining_costs_what_it_was_given(case, trials, work, seeds):
    rival = short_retraining(trials.original, case.inputs, work)
    ((first, *_),) = trials.run([rival], seeds)
    assert first.measures["work"] == pytest.approx(work, abs=0.06)  # one batch
    assert (first.measures["forget"], first.stacked) == (0, len(seeds) > 1)
    assert short_retraining(trials.original, case.inputs, 1000) == Retrain()


def test_methods_of_alike_cost_share_a_short_retraining():
    costs = {"regret": 4.3, "finetune": 4, "retrain": 40, "fanchuan": 4.5, "ssd": 1}
    records = [
        SettingRuns(
            MethodGrid(name=name).settings()[0],
            [MeasuredRun(measures={"validation_metric": 1, "work": work})],
        )
        for name, work in costs.items()
    ]
    assert [(rival.work, rival.methods) for rival in rivals_of(records)] == [
        (1, ["ssd"]),
        (4, ["finetune", "regret"]),
        (4.5, ["fanchuan"]),
    ]


def test_the_score_at_an_epoch_is_that_of_a_run_that_ends_there(trials):
    (short,), (long,) = trials.run([Finetune(lr=0.1, epochs=n) for n in (2, 4)], [0])
    original = trials.measure(trials.original)
    assert long.per_epoch["epochs"] == [0, 1, 2, 3, 4]
    assert [long.per_epoch["metric"][epoch] for epoch in (0, 2, 4)] == pytest.approx(
        [run.measures["validation_metric"] for run in (original, short, long)], abs=1e-5
    )


def test_stacked_or_not_the_figures_are_the_same(case, trials):
    settings = [Regret(lr=0.02, epochs=2), Fanchuan(epochs=2), Regret(lr=0.05, c=3, epochs=2)]
    together = trials.run(settings, range(3))
    apart = trials_of(case, stacked=False).run(settings, range(3))
    for ours, theirs in zip(sum(together, []), sum(apart, []), strict=True):  # noqa: RUF017
        assert (ours.stacked, theirs.stacked) == (True, False)
        assert (ours.seed, ours.algorithm) == (theirs.seed, theirs.algorithm)
        assert ours.per_epoch["metric"] == pytest.approx(theirs.per_epoch["metric"], abs=1e-4)
        untimed = {"seconds": 0}
        assert ours.measures | untimed == pytest.approx(theirs.measures | untimed, rel=1e-3)


@pytest.mark.slow
def test_every_method_runs_and_its_settings_repeat_the_run(case, trials):
    progress = []
    names = [name for name in ALGORITHMS if name not in {"auto", *BEYOND_A_PLAIN_MLP}]
    grids = (MethodGrid(name=n, grid={"block_size": [100]} if n == "ssse" else {}) for n in names)
    algorithms = [grid.settings(3)[0].algorithm for grid in grids]
    for (run,) in trials.run(algorithms, [5], progress.append):
        pasted = TypeAdapter(Algorithm).validate_python(run.algorithm)
        again = trials.measure(apply_method(trials.original, case.inputs, pasted, 5)[0])
        assert again.confidence == run.confidence, pasted.name
        assert (run.per_epoch is not None) == ("epochs" in run.algorithm)
    assert progress == pytest.approx(np.maximum.accumulate(progress))
    assert progress[-1] == 1


def test_auto_never_sees_the_baselines_that_score_it(case, trials):
    setup, auto = case.setup, Auto(fallback="none")
    other = Trials(setup.dataset, case.partition, setup.factory, trials.original, [trials.original])
    ours, theirs = (t.run([auto], [0])[0][0] for t in (trials, other))
    assert ours.confidence == theirs.confidence
    assert ours.algorithm == auto.model_dump()


@pytest.mark.parametrize("seeds", [range(1), range(3)], ids=["alone", "stacked"])
def test_a_setting_that_fails_is_reported_and_stops_no_other(trials, seeds):
    settings = [Finetune(lr=1e30), Regret(layers=["none"]), Finetune(lr=0.01)]
    wild, misspelt, sound = (summarise("", runs) for runs in trials.run(settings, seeds))
    assert (wild.diverged, wild.metric, wild.runs[0].metric) == (len(seeds), None, None)
    assert (misspelt.diverged, misspelt.metric) == (0, None)
    assert "diverged" in wild.error
    assert "`layers`" in misspelt.error
    assert (sound.diverged, sound.error, sound.metric is None) == (0, None, False)


def test_a_run_changes_neither_the_original_nor_the_global_generator(trials):
    before = [w.clone() for w in (*trials.original.parameters(), torch.get_rng_state())]
    trials.run([Finetune(epochs=1)], range(3))
    after = (*trials.original.parameters(), torch.get_rng_state())
    assert all(map(torch.equal, before, after))


def made(validation, test, seed=0):
    measures = {"validation_metric": validation, "metric": test}
    return MeasuredRun(seed=seed, algorithm={"seen": validation}, measures=measures)


def test_validation_chooses_and_new_runs_score():
    lucky, steady, wild = MethodGrid(name="finetune", grid={"lr": [1, 2, 3]}).settings()
    only, hopeless = (MethodGrid(name=name).settings()[0] for name in ("regret", "fanchuan"))
    diverged = MeasuredRun(diverged=True, error="diverged")
    records = [
        SettingRuns(lucky, [made(0.5, 0.99), made(0.5, 0.99)]),
        SettingRuns(steady, [made(0.6, 0.9), made(0.8, 0.9)]),
        SettingRuns(wild, [made(0.9, 0.9), diverged]),
        SettingRuns(only, [made(0.8, 0.1), made(0.8, 0.1)]),
        SettingRuns(hopeless, [diverged, diverged]),
    ]
    assert (choose(records), to_run_again(records)) == ([3, 1], [1])

    records[1].again = [made(0, 0.3, seed=2), made(0, 0.7, seed=3), made(0, 0.2, seed=4)]
    comparison = conclude(made(0.1, 0.1), [made(1, 1)], records)
    assert [row.chosen for row in comparison.results] == [0, 0, 0, 1, 0, 1, 0]
    row, best = comparison.results[3], comparison.best[1]
    assert (row.validation_metric.mean, row.metric.mean) == pytest.approx((0.7, 0.4))
    assert row.metric.sd == pytest.approx(np.std([0.3, 0.7, 0.2], ddof=1))
    assert (best.method, best.best_run.seed, best.worst_run.seed) == ("finetune", 3, 4)
    assert comparison.results[0].metric.sd is None


def plain_epsilon(ours, theirs, delta=1e-5):
    found = 0.0
    for threshold in {*ours, *theirs}:
        for sign in (1, -1):
            false_positives = np.mean(sign * theirs >= sign * threshold)
            false_negatives = np.mean(sign * ours < sign * threshold)
            if false_positives == false_negatives == 0:
                return math.inf
            if false_positives and false_negatives:
                for a, b in (
                    (false_positives, false_negatives),
                    (false_negatives, false_positives),
                ):
                    if 1 - delta - a > 0:
                        found = max(found, math.log((1 - delta - a) / b))
    return found


@given(arrays(float, (2, 10, 3), elements=st.integers(0, 6), fill=st.nothing()), st.integers(-8, 8))
def test_epsilon_is_the_best_threshold_attack_on_each_row(values, shift):
    ours, theirs = values[0] + shift, values[1]
    expected = [plain_epsilon(ours[:, row], theirs[:, row]) for row in range(3)]
    assert row_epsilons(ours, theirs) == pytest.approx(expected)


def test_epsilon_comes_with_its_ceiling_at_the_same_number_of_runs():
    assert points(np.array([0, 0.49, 0.5, 2.9, 3, math.inf]), runs=20) == (2.5 + 1 / 32) / 6
    retrained, alike = np.random.default_rng(0).normal(size=(2, 64, 200))
    honest, shifted = (epsilon_of(list(alike[:20] + s), list(retrained)) for s in (0, 100))
    assert (honest.runs, shifted.score, shifted.median) == (20, 0, None)
    assert honest.score == pytest.approx(honest.ceiling, abs=0.08)
    assert 0 < honest.ceiling < 0.7
    assert epsilon_of(list(alike[:7]), list(retrained)) is None
