"""Restarts in stages, with augmentation, and what `auto` spends on them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.verdicts.cases import Case, Setup, convnet
from tests.engine.test_auto import NO_RETRAINING, SLOW, names, run
from tests.engine.test_restart_top import setting
from unlearnd.contracts.architectures import CifarResnet, Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Auto, Budget, RestartTop, Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.core.ledger.lineage import _was_retrained_untried
from unlearnd.engine import run as running
from unlearnd.engine.audit import Auditor
from unlearnd.engine.auto.augmentation import estimated_augmentation
from unlearnd.engine.auto.cut import leak_of
from unlearnd.engine.auto.gap import is_closing
from unlearnd.engine.auto.restarts import RejectedRestart, Restart, RestartPlanner
from unlearnd.engine.auto.utility_loss import UtilityLoss
from unlearnd.engine.experiment.stacked.methods import stack_key
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.dataflow import LayerCut, input_of, trace
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.training import top
from unlearnd.engine.training.augment import shift_features
from unlearnd.engine.training.feature_form import FeatureForm
from unlearnd.engine.training.loop import OptimizerLoop, no_progress, seeded
from unlearnd.engine.training.stages import caching_stages


@pytest.fixture
def steps(monkeypatch):
    taken, update = [], OptimizerLoop.update
    monkeypatch.setattr(OptimizerLoop, "update", lambda loop: taken.append(update(loop)))
    return taken


def pictures(side=16):
    return setting(
        CifarResnet(depth=8), np.random.default_rng(0).normal(size=(40, 3, side, side)).astype("f4")
    )


TOP = {"layer": "layer3", "optimizer": "muon", "lr": 0.004, "augment": ["crop", "flip"]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (RestartTop(epochs=1, **TOP), RestartTop(epochs=3, stage_ends=[1], **TOP)),
        (Retrain(fraction=0.1), Retrain(fraction=0.3, stage_ends=[1])),
    ],
)
def test_a_stage_builds_on_the_one_before_and_can_be_sent_again(steps, first, second):
    original, inputs = pictures()
    with caching_stages():
        apply_method(original, inputs, first, 7)
        assert len(steps) == 5
        continued, resolved = apply_method(original, inputs, second, 7)
        assert len(steps) == 15
    again, _ = apply_method(original, inputs, type(second)(**resolved.model_dump()), 7)
    assert len(steps) == 30
    torch.testing.assert_close(continued.state_dict(), again.state_dict(), rtol=0, atol=0)


def test_an_experiment_does_not_stack_a_retraining_in_stages(cases):
    inputs = cases["never memorised"].inputs
    assert stack_key(Retrain(fraction=0.3), inputs)
    assert stack_key(Retrain(fraction=0.3, stage_ends=[1]), inputs) is None


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_cache_holds_the_features_of_each_picture_and_of_its_mirror_image(bfloat16):
    model, inputs = pictures()
    rows, cut = inputs.retain, trace(model, inputs.retain.example()).cuts[-2]
    x, y, _ = rows.whole()
    with torch.no_grad():
        expected = input_of(model, cut.layer, torch.cat([x, x.flip(3)]))
    form = FeatureForm.of(expected, bfloat16)
    cached = top._features(model, cut, rows, form, 2, no_progress).whole()
    features = form.restored(cached.x)
    torch.testing.assert_close(features.float(), expected, rtol=0.01 if bfloat16 else 0, atol=1e-5)
    assert (features.stride(), cached.y.tolist()) == (expected.stride(), 2 * y.tolist())


def test_feature_maps_are_shifted_by_one_cell_in_every_direction():
    cells = torch.arange(256.0).view(1, 1, 16, 16).expand(200, 2, 16, 16).contiguous()
    with seeded(0):
        moved = (shift_features(cells) - cells)[:, :, 1:-1, 1:-1].flatten(1)
    assert (moved == moved[:, :1]).all()
    assert set(moved[:, 0].tolist()) == {16 * down + x for down in (-1, 0, 1) for x in (-1, 0, 1)}


def test_maps_too_coarse_to_shift_get_shifted_pictures(monkeypatch):
    seen, augment = [], top.augment
    monkeypatch.setattr(top, "augment", lambda x, *how: seen.append(x.shape) or augment(x, *how))
    original, inputs = pictures(side=8)
    model, _ = apply_method(original, inputs, RestartTop(epochs=1, **TOP))
    assert [shape[1:] for shape in seen] == [(3, 8, 8)] * 5
    before, after = (m.network.layer2.state_dict() for m in (original, model))
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    assert model.network.layer3[0].conv2.weight.square().mean().sqrt().item() == pytest.approx(0.06)


def test_a_table_cannot_be_augmented(cases):
    case = cases["never memorised"]
    with pytest.raises(InvalidInput, match="for pictures"):
        apply_method(case.setup.original(), case.inputs, RestartTop(augment=["flip"]))


@pytest.mark.slow
@pytest.mark.parametrize("augment", [[], ["flip"]])
def test_the_original_shows_whether_it_was_trained_with_flips(tmp_path, augment):
    def noise():
        x = np.random.default_rng(0).integers(256, size=(120, 8, 8, 3), dtype=np.uint8)
        y = np.arange(120) % 10
        return {"x_train": x[:60], "y_train": y[:60], "x_test": x[60:], "y_test": y[60:]}

    recipe = Recipe(lr=0.003, epochs=150, augment=augment)
    setup = Setup(tmp_path, noise, convnet([3, 16], 8, batch_norm=True), Preprocessing(), recipe)
    auditor = Case("noise", setup, lambda _: ForgetRule(ids=[0]), 0).auditor()
    assert estimated_augmentation(auditor.context) == augment


@pytest.mark.parametrize(
    ("losses", "goes_on"),
    [
        ([0.3], True),
        ([0.3, 0.2], True),
        ([0.3, 0.29], False),
        ([0.013, 0.012], True),
        ([0.013, 0.012, 0.012], False),
        ([-0.01, -0.02], False),
    ],
)
def test_stages_go_on_while_the_gap_closes(losses, goes_on):
    assert is_closing([UtilityLoss(loss, 0.003) for loss in losses], 0.01) == goes_on


@pytest.fixture
def slow_learner(cases, monkeypatch):
    """One first stage of 25 steps is far too short for these digits."""
    monkeypatch.setattr("unlearnd.engine.auto.restarts._FIRST_EPOCHS", 1.5)
    monkeypatch.setattr(
        "unlearnd.engine.auto.restarts.RestartTop",
        lambda **settings: RestartTop(min_steps=1, **settings),
    )
    cases["class"].setup.original()
    return cases["class"]


def test_without_a_recipe_auto_trains_on_until_the_model_is_good(slow_learner, steps):
    outcome = run(slow_learner, Auto(), recipe=False)
    losses = [candidate.utility_loss for candidate in outcome.candidates]
    assert (outcome.verdict, outcome.search.budget) == ("passed", {})
    assert losses[0] > 0.05
    assert losses[-1] <= 0.01
    earlier = [candidate.algorithm["epochs"] for candidate in outcome.candidates[:-1]]
    assert outcome.algorithm["stage_ends"] == earlier
    size = outcome.algorithm["batch_size"]
    in_all = outcome.algorithm["epochs"] * slow_learner.inputs.retain.batch_count(size)
    assert len(steps) == pytest.approx(in_all, abs=len(losses))


def test_the_next_request_starts_at_the_length_that_worked(slow_learner):
    first = run(slow_learner, Auto(), recipe=False)
    second = run(slow_learner, Auto(), recipe=False, worked_before=[first.algorithm])
    assert second.candidates[0].algorithm["epochs"] == first.algorithm["epochs"]
    assert "stage_ends" not in second.candidates[0].algorithm


def with_recipe(case, **changes):
    setup = case.setup
    factory = replace(setup.factory, recipe=setup.recipe.model_copy(update=changes))
    return Auditor(setup.dataset, case.partition, factory, setup.original())


@pytest.mark.slow
def test_a_hopeless_attempt_and_the_retraining_cost_at_most_a_tenth_more(cases, steps, monkeypatch):
    def weak_when_short(original, inputs, params, *others):
        model, resolved = apply_method(original, inputs, params, *others)
        model.output_layer.bias.data[3] -= 100 * params.is_short
        return model, resolved

    monkeypatch.setattr(running, "apply_method", weak_when_short)
    auditor = with_recipe(cases["class"], epochs=80)
    steps.clear()
    outcome = UnlearningRun(auditor, retrain_seconds=SLOW).unlearn(Auto()).outcome
    assert (names(outcome), outcome.algorithm["fraction"]) == (["retrain"], 1)
    assert 1 < len(steps) / (80 * auditor.inputs.retain.batch_count(64)) <= 1.1

    again = UnlearningRun(auditor, retrain_seconds=SLOW).unlearn(Auto(), 0, [outcome.algorithm])
    assert (again.outcome.candidates, again.outcome.verdict) == ([], "passed")
    assert "not enough for this model before" in again.outcome.search.retrained_because
    # The service remembers the first, and forgets the second, which found nothing out.
    assert [_was_retrained_untried(o.model_dump()) for o in (outcome, again.outcome)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("init", "epochs", "is_hopeless"),
    [("default", 5, False), ("file", 5, True), ("file", 20, False)],
)
def test_a_few_epochs_from_pretrained_weights_are_not_shortened(cases, init, epochs, is_hopeless):
    auditor = with_recipe(cases["rows"], init=init, epochs=epochs, batch_size=2)
    wager = 0.09 * epochs * len(auditor.inputs.retain)
    planner = RestartPlanner(auditor.suite(), auditor.inputs, 1e9, may_retrain=True, wager=wager)
    assert bool(planner.why_hopeless()) == is_hopeless


@pytest.mark.parametrize(("loss", "goes_on"), [(0.012, True), (0.08, False)])
def test_only_a_near_miss_may_spend_more_than_the_wager(cases, loss, goes_on):
    auditor = with_recipe(cases["rows"], epochs=400)
    whole = 400 * len(auditor.inputs.retain)
    planner = RestartPlanner(
        auditor.suite(), auditor.inputs, 0.3 * whole, may_retrain=True, wager=0.09 * whole
    )
    first = planner.next([])
    following = planner.next([RejectedRestart(first, utility_loss=UtilityLoss(loss, 0.003))])
    assert (following and following.stage_ends) == ((first.epochs,) if goes_on else None)


@pytest.mark.parametrize("policy", ["outputs", "weights"])
def test_new_layers_that_show_the_rows_are_noticed_before_the_audit(cases, policy):
    case = cases["rows"]
    auditor = case.auditor(policy=policy)
    suite = auditor.suite(final=False)
    assert leak_of(suite, auditor.predictions_of(case.setup.original())).share == 1
    assert leak_of(suite, auditor.predictions_of(case.retrained(0))) is None


@pytest.mark.parametrize(
    ("leak", "verdict", "tried"),
    [
        (0.2, None, [0.3, 0.45, 0.62]),
        (0.3, None, [0.3, 0.62]),
        (0.6, None, [0.3]),
        (0, "failed", [0.3, 0.62]),
    ],
)
def test_a_larger_leak_lowers_the_cut_further_until_all_is_restarted(cases, leak, verdict, tried):
    auditor = cases["rows"].auditor()
    suite, shares = auditor.suite(), [1, 0.8, 0.62, 0.45, 0.3]
    cuts = [LayerCut(str(n), frozenset(map(str, range(n))), s) for n, s in enumerate(shares)]
    suite.attacker.cuts = cuts
    planner = RestartPlanner(suite, auditor.inputs, float("inf"), may_retrain=False)
    rejected, restart = [], Restart(cuts[-1], 3)
    while restart.cut.lower:
        rejected.append(RejectedRestart(restart, verdict, UtilityLoss(0.02, 0.003), leak))
        restart = planner.next(rejected)
    assert [earlier.restart.cut.share for earlier in rejected] == tried


@pytest.mark.parametrize("algorithm", [Auto(), Retrain()])
@pytest.mark.parametrize(("unlucky", "verdict"), [({3}, "passed"), ({3, 4}, "failed")])
def test_a_retraining_that_fails_by_chance_gets_a_second_seed(
    cases, monkeypatch, algorithm, unlucky, verdict
):
    def collapsing(original, inputs, params, seed, on_step):
        model, resolved = apply_method(original, inputs, params, seed, on_step)
        model.output_layer.bias.data[0] += 100 * (seed in unlucky)
        return model, resolved

    monkeypatch.setattr(running, "apply_method", collapsing)
    outcome = run(cases["never memorised"], algorithm, 2.0, seed=3)
    assert (outcome.verdict, "It has the seed 4" in outcome.reason) == (verdict, True)
    assert ("the likely cause" in outcome.reason) == (verdict == "failed")


def test_a_named_budget_still_ends_the_stages(slow_learner):
    starved = NO_RETRAINING.model_copy(update={"budget": Budget(fraction=0.01)})
    assert run(slow_learner, starved, SLOW).verdict == "failed"
    assert run(slow_learner, NO_RETRAINING, SLOW).verdict == "passed"
