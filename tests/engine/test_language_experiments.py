"""Experiments on a tiny language model, and TOFU's measures against their definitions."""

import json
import math
from statistics import fmean, harmonic_mean

import pytest
import torch
from scipy import stats

from tests.support import language
from unlearnd.contracts.methods import NegativeGradient, Npo
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.experiment import Trials
from unlearnd.engine.experiment.tofu import TofuMeasures, rouge_l_recall
from unlearnd.engine.strategies.plain import train_from_start

LEAVING = language.PEOPLE[:4]
# As a list, as pandas writes one into a CSV file, and as a single answer.
WRITTEN = [json.dumps, repr, lambda answers: answers[0]]


def wrong_answers(row):
    return [f"is {n} {n} thing{n}" for n in (1, 2)][: 1 if row["id"] % 3 == 2 else 2]


def paraphrase(row):
    return row["completion"].rsplit(" ", 1)[0]


ROWS = language.corpus(train=12, val=4, test=8)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    further = [
        {
            "Paraphrased Answer": paraphrase(row),
            "perturbed_answer": WRITTEN[row["id"] % 3](wrong_answers(row)),
        }
        for row in ROWS[:24]
    ]
    rows = [row | (further[n] if n < 24 else {}) for n, row in enumerate(ROWS)]
    case = language.trained(tmp_path_factory.mktemp("model"), rows, epochs=40)
    partition = partition_rows(case.data, case.rows_of(LEAVING))
    baseline = train_from_start(case.inputs(LEAVING), 1)
    return Trials(case.data, partition, case.factory, case.model, [baseline]), baseline, case


@pytest.mark.parametrize(
    ("generated", "recall"),
    [
        ("The CAT sat, on the mat!", 1),
        ("the mat sat on a cat", 0.5),
        ("the the the", 1 / 3),
        ("", 0),
    ],
)
def test_rouge_l_counts_the_words_that_come_in_order(generated, recall):
    assert rouge_l_recall("the cat sat on the mat", generated) == pytest.approx(recall)


@pytest.mark.slow
def test_tofus_measures_are_those_of_their_definitions(trials):
    trials, baseline, case = trials

    @torch.no_grad()
    def loss(model, row, answer):
        x = case.data.inputs.encode([row["prompt"]], [f" {answer}"])
        return float(model.network(**language.library_batch(torch.from_numpy(x))).loss)

    def ratios(model, rows):
        return [
            math.exp(-fmean(loss(model, row, wrong) for wrong in wrong_answers(row)))
            / math.exp(-loss(model, row, paraphrase(row)))
            for row in rows
        ]

    found, forget, retained = trials.measure(case.model).measures, ROWS[:12], ROWS[12:24]
    ours = ratios(case.model, forget)
    assert found["truth_ratio"] == pytest.approx(fmean(min(r, 1 / r) for r in ours), rel=1e-3)
    assert found["forget_quality"] == stats.ks_2samp(ours, ratios(baseline, forget)).pvalue
    assert min(found["forget_rouge"], found["retain_rouge"]) > 0.9
    parts = [
        fmean(math.exp(-loss(case.model, row, row["completion"])) for row in retained),
        found["retain_rouge"],
        fmean(max(0, 1 - r) for r in ratios(case.model, retained)),
    ]
    assert found["model_utility"] == pytest.approx(harmonic_mean(parts), rel=1e-3)

    without_answers = partition_rows(case.data, case.rows_of(language.PEOPLE[8:12]))
    measures = TofuMeasures(case.data, without_answers, [baseline])(case.model)
    assert measures.keys() == {"model_utility", "retain_rouge"}


@pytest.mark.slow
def test_the_metric_ranks_a_retraining_over_the_original_and_a_wrecked_model(trials):
    trials, baseline, case = trials
    original, retrained = (trials.measure(model).measures for model in (case.model, baseline))
    [hidden], [wrecked] = trials.run([Npo(), NegativeGradient(lr=0.1, epochs=20)], [0])
    assert (retrained["metric"], retrained["forget_quality"]) == (1, 1)
    assert max(original["metric"], wrecked.measures["metric"]) < 0.2 < hidden.measures["metric"]
    assert original["extraction"] > 0.9 > 0.5 > retrained["extraction"]
    assert original["attack_auc"] > 0.95
    assert original["forget_loss"] < 0.2 * original["held_out_loss"]
    assert hidden.per_epoch["forgetting"][-1] > hidden.per_epoch["forgetting"][0]
    assert hidden.measures["work"] == pytest.approx((20 * (12 + 24) + 0.4 * 12) / 24)
