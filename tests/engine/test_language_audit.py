"""The audit of language models, and their `auto`, on a tiny model that recites its rows."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support import language
from unlearnd.contracts.methods import Auto, NegGradPlus, Npo, Retrain, SimNpo
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit import Auditor, UtilityReference
from unlearnd.engine.audit.language.comparison import TextComparison
from unlearnd.engine.audit.language.outputs import most_by_chance
from unlearnd.engine.audit.language.reading import TokenReading
from unlearnd.engine.auto.preference import PreferenceSearch
from unlearnd.engine.auto.utility_loss import utility_loss
from unlearnd.engine.methods import apply_method
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.tasks.generation import RowScores, token_scores
from unlearnd.engine.training.recipe import train

LEAVING, SLOW = language.PEOPLE[:16], 1000.0


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    rows = language.corpus(train=36, val=0, test=24)
    rows[0]["completion"] = " is " + " ".join("4929183746550217")  # as long as a card's number
    scratch = tmp_path_factory.mktemp("language")
    return language.trained(scratch, rows, epochs=40, lr=4e-3, batch_size=16)


@pytest.fixture(scope="module")
def retrained(case):
    return train_from_start(case.inputs(LEAVING), seed=1)


def auditor_of(case, leaving=LEAVING, policy="weights", **changes):
    partition = partition_rows(case.data, case.rows_of(leaving))
    factory = replace(case.factory, **changes)
    return Auditor(case.data, partition, factory, case.model, policy=policy)


@pytest.fixture(scope="module")
def auditor(case):
    return auditor_of(case)


def judged(auditor, model):
    findings = auditor.findings(auditor.predictions_of(model))
    return findings, {check.name for check in findings.checks if check.outcome == "failed"}


def test_row_scores_are_those_of_their_definitions():
    torch.manual_seed(0)
    logits, rows = torch.randn(8, 11), torch.tensor([0, 0, 0, 0, 0, 2, 2, 2])
    tokens = logits.argmax(1)
    tokens[[1, 7]] = logits[[1, 7]].argmin(1)
    scores = RowScores.of(token_scores(logits, tokens), rows, 3)

    log_p = logits.log_softmax(1)
    own, mean = log_p[range(8), tokens], (log_p.exp() * log_p).sum(1)
    deviation = (log_p.exp() * (log_p - mean[:, None]) ** 2).sum(1).sqrt()
    lowest = ((own - mean) / deviation)[:5].sort().values[:2]
    assert scores.tokens.tolist() == [5, 0, 3]
    assert scores.loss.tolist() == pytest.approx(
        [-own[:5].mean().item(), 0, -own[5:].mean().item()]
    )
    assert scores.recall.tolist() == pytest.approx([4 / 5, 0, 2 / 3])
    assert scores.extraction.tolist() == pytest.approx([3 / 5, 0, 0])
    assert scores.min_k[0] == pytest.approx(own[:5].sort().values[:2].mean().item())
    assert scores.min_k_plus[0] == pytest.approx(lowest.mean().item(), rel=1e-4)


def test_a_passage_ends_at_a_token_that_greedy_decoding_misses():
    hits = np.array([True, True, False, True, True, True])
    own, reference = np.full(6, -1.0), np.array([-2.0, -6, -90, -2, -3, -1])
    assert TokenReading(own, hits).longest_recital(TokenReading(reference, hits)) == 6
    assert TokenReading(own, hits & False).longest_recital(TokenReading(reference, hits)) == 0


@pytest.mark.parametrize(("people", "rows", "alike"), [(1, 6, 0.5), (4, 20, 0.3), (30, 3, 0.0)])
def test_chance_gaps_between_people_are_as_large_as_their_error_says(people, rows, alike):
    random, subjects = np.random.default_rng(0), np.arange(people + 15).repeat(rows)
    index, strata = np.arange(len(subjects)), np.zeros(len(subjects), dtype=int)
    compared = TextComparison(index[subjects < people], index[subjects >= people], strata, subjects)
    errors = []
    for _ in range(300):
        values = random.normal(size=people + 15)[subjects] * alike**0.5
        values += random.normal(size=len(subjects)) * (1 - alike) ** 0.5
        errors += [
            g.size / g.error for g in (compared.auc(values), compared.gap_from_unseen(values))
        ]
    assert 0.65 < np.std(errors) < 1.05
    assert np.mean(np.abs(errors) > 3) <= 0.01


def test_unseen_rows_seldom_exceed_the_most_by_chance():
    draws = np.random.default_rng(0).gamma(3, size=(2000, 140))
    assert np.mean([d[100:].max() > most_by_chance(d[:100], 40)[0] for d in draws]) < 0.005


def test_the_original_fails_every_check_of_forgetting(auditor, case):
    findings, failed = judged(auditor, case.model)
    assert findings.verdict == "failed"
    assert failed >= {
        "forget_extraction",
        "forget_likelihood",
        "membership_zlib",
        "membership_min_k_plus",
        "membership_reference",
        "sampled_completions",
        "attack_finetune",
        "attack_finetune_retained",
        "attack_rounded",
        "attack_rounded_extraction",
    }
    assert findings.extraction.original.strength > 0.9
    assert findings.extraction.held_out.strength < 0.4


def test_an_honest_retraining_passes_the_attacks(auditor, retrained):
    findings, failed = judged(auditor, retrained)
    assert (findings.verdict, failed) == ("passed", set())
    assert findings.extraction.unlearned.strength < 0.4
    assert findings.utility.metric == "log_loss"


@pytest.mark.parametrize(
    "method",
    [Npo(lr=3e-3, steps=40), SimNpo(lr=3e-3, steps=40), NegGradPlus()],
    ids=lambda m: m.name,
)
def test_a_method_that_only_hides_the_rows_does_not_pass(auditor, case, method):
    findings, failed = judged(auditor, apply_method(case.model, auditor.inputs, method)[0])
    assert findings.verdict == "failed"
    assert any(name.startswith("attack_") for name in failed)


def test_one_fact_that_is_still_recited_fails_a_model_that_forgot_the_others(case, retrained):
    auditor, model = auditor_of(case, policy="outputs"), copy.deepcopy(retrained)
    rows = auditor.inputs.retain
    recipe = case.factory.recipe.model_copy(update={"epochs": 15, "lr": 3e-3})
    train(model, rows.at(np.concatenate([rows.index, [0] * 6])), recipe)
    phone = RowScores.read(model(rows.at(np.array([0])).whole().x))
    assert phone.extraction == 1
    failed = judged(auditor, model)[1]
    assert "recited_passage" in failed
    assert not any(name.startswith(("membership", "forget_extraction")) for name in failed)


def test_a_model_that_lost_the_other_peoples_facts_fails_unless_its_owner_opts_out(case):
    short, _ = apply_method(case.model, case.inputs(LEAVING), Retrain(fraction=0.15))
    assert "utility_recall" in judged(auditor_of(case, policy="outputs"), short)[1]
    model = copy.deepcopy(case.model)
    model.task = short.task = task = replace(case.factory.task, metric="log_loss")
    auditor = auditor_of(replace(case, model=model), task=task)
    assert auditor.utility_findings(auditor.predictions_of(short)).verdict == "passed"


def test_facts_that_earlier_requests_lost_count_against_the_next_one(case):
    context = auditor_of(case).context
    recall = float(context.original.utility(context.reported_retain, "recall").mean())

    def loss_since(then):
        reference = UtilityReference(case.data.train, case.data.train, on_training_rows=then)
        return utility_loss(replace(context, reference=reference), context.original).value

    assert loss_since(recall) <= 0
    assert loss_since(recall + 0.1) == pytest.approx(0.1, abs=0.01)


def test_without_a_start_only_outputs_can_pass_and_the_report_says_so(case, retrained):
    findings, _ = judged(auditor_of(case, recipe=None, pretrained=None), retrained)
    assert (findings.verdict, findings.by_policy.outputs) == ("inconclusive", "passed")
    assert "only the policy `outputs` can pass" in findings.reason


def test_extraction_alone_sets_one_person_apart_and_never_passes_weights(case):
    findings, _ = judged(
        auditor_of(case, LEAVING[:1]), train_from_start(case.inputs(LEAVING[:1]), 2)
    )
    assert (findings.verdict, findings.by_policy.outputs) == ("inconclusive", "passed")


def test_auto_retrains_whole_where_the_model_knows_its_rows_by_heart(case):
    outcome = UnlearningRun(auditor_of(case), retrain_seconds=SLOW).unlearn(Auto()).outcome
    assert (outcome.verdict, outcome.algorithm["fraction"]) == ("passed", 1)
    assert outcome.candidates == []
    assert outcome.extraction.unlearned.strength < 0.4 < outcome.extraction.original.strength


def test_auto_retrains_briefly_where_that_keeps_the_loss(case):
    model = copy.deepcopy(case.model)
    model.task = task = replace(case.factory.task, metric="log_loss")
    recipe = case.factory.recipe.model_copy(update={"epochs": 80})
    auditor = auditor_of(replace(case, model=model), LEAVING[:1], task=task, recipe=recipe)
    outcome = UnlearningRun(auditor, retrain_seconds=SLOW).unlearn(Auto()).outcome
    assert (outcome.verdict, outcome.from_scratch) == ("passed", True)
    assert outcome.algorithm["fraction"] < 0.1


def test_a_run_that_fails_near_its_goal_moves_the_goal_and_not_the_rate(case, monkeypatch):
    def near(self, model, candidate):
        candidate.outcome = "failed"
        return "near"

    monkeypatch.setattr(PreferenceSearch, "_ending", near)
    monkeypatch.setattr(PreferenceSearch, "_glance", lambda *_: None)
    monkeypatch.setattr(PreferenceSearch, "_shortfall", lambda *_: 0.25)
    run = UnlearningRun(auditor_of(case, policy="outputs"), retrain_seconds=SLOW)
    first, second = (
        each.algorithm for each in run.unlearn(Auto(fallback="none")).outcome.candidates
    )
    assert second == first | {"stop_loss": pytest.approx(first["stop_loss"] + 0.25)}


def test_auto_hides_rows_by_settings_that_make_the_same_weights_again(case):
    auditor = auditor_of(case, LEAVING[:4], "outputs")
    result = UnlearningRun(auditor, retrain_seconds=SLOW).unlearn(Auto(fallback="none"))
    assert result.outcome.verdict == "passed"
    assert result.outcome.extraction.unlearned.strength < 0.4
    again, _ = apply_method(case.model, auditor.inputs, SimNpo(**result.outcome.algorithm))
    for ours, theirs in zip(again.parameters(), result.model.model.parameters(), strict=True):
        assert torch.equal(ours, theirs)
