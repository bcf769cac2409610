"""The attacks and their errors, on cases with known answers."""

import math
from statistics import NormalDist

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score, roc_curve

from unlearnd.engine.audit.comparison import MemberComparison
from unlearnd.engine.audit.figures import best_threshold
from unlearnd.engine.audit.statistics import Z
from unlearnd.engine.tasks import Classification

NORMAL = NormalDist()


def compare(members, non_members, strata=None, subjects=None):
    rows = np.arange(members + non_members)
    strata = rows * 0 if strata is None else strata
    return MemberComparison(
        rows[:members], rows[members:], strata, rows if subjects is None else subjects
    )


def test_scores_are_what_their_names_say():
    p = np.array([[0.7, 0.2, 0.1], [0.25, 0.25, 0.5]])
    scores = Classification().scores(torch.tensor(p).log() + 5, np.array([0, 1]))
    assert scores.correct.tolist() == [1, 0]
    assert scores.certainty == pytest.approx((p * np.log(p)).sum(1))
    assert scores.confidence == pytest.approx([math.log(0.7 / 0.3), math.log(0.25 / 0.75)])


def test_scores_still_order_rows_whose_probability_rounds_to_one():
    scores = Classification().scores(torch.tensor([[50.0, 0.0], [60.0, 0.0]]), np.array([0, 0]))
    assert scores.confidence.tolist() == [50, 60]
    assert scores.certainty[0] < scores.certainty[1]


def test_auc_and_true_positive_rate_equal_scikit_learns_also_with_ties():
    is_member = np.arange(1300) < 300
    scores = np.round(np.random.default_rng(0).normal(size=1300) + is_member, 1)
    comparison = compare(300, 1000)
    assert comparison.auc(scores).members == pytest.approx(roc_auc_score(is_member, scores))
    false_rates, true_rates, _ = roc_curve(is_member, scores, drop_intermediate=False)
    for rate in (0.001, 0.01, 0.1):
        expected = true_rates[false_rates <= rate].max()
        assert comparison.caught(scores, rate).members == pytest.approx(expected)


@pytest.mark.parametrize("shift", [-1, 0, 0.5, 2])
def test_two_normal_distributions_give_the_closed_forms(shift):
    scores = np.random.default_rng(1).normal(size=100_000) + shift * (np.arange(100_000) < 50_000)
    comparison = compare(50_000, 50_000)
    assert comparison.auc(scores).members == pytest.approx(NORMAL.cdf(shift / 2**0.5), abs=0.006)
    caught = NORMAL.cdf(shift - NORMAL.inv_cdf(0.99))
    assert comparison.caught(scores, 0.01).members == pytest.approx(caught, abs=0.02)
    if shift > 0:
        assert best_threshold(scores[:50_000], scores[50_000:]) == pytest.approx(shift / 2, abs=0.2)


def test_a_constant_score_tells_nothing():
    comparison, scores = compare(10, 200), np.ones(210)
    assert comparison.auc(scores).members == pytest.approx(0.5)
    assert comparison.caught(scores, 0.01).members == 0


def test_members_of_an_easy_class_are_not_taken_for_remembered():
    labels = np.concatenate([np.arange(1000) % 10 > 0, np.arange(1000) % 2]).astype(int)
    scores = np.random.default_rng(2).normal(size=2000) + 3 * labels
    assert compare(1000, 1000).auc(scores).members > 0.65
    assert compare(1000, 1000, labels).auc(scores).members == pytest.approx(0.5, abs=0.04)


def test_calibration_finds_what_the_rows_difficulty_hides():
    random = np.random.default_rng(3)
    difficulty, is_member = 5 * random.normal(size=20_000), np.arange(20_000) < 10_000
    model = difficulty + is_member + random.normal(size=20_000) / 2
    reference = difficulty + random.normal(size=20_000) / 2
    comparison = compare(10_000, 10_000)
    assert comparison.auc(model).members == pytest.approx(NORMAL.cdf(1 / 50.5**0.5), abs=0.012)
    assert comparison.auc(model - reference).members == pytest.approx(NORMAL.cdf(1), abs=0.012)


@pytest.mark.parametrize(
    ("members", "accuracy", "rows_a_subject"),
    [(1, 0.98, 1), (5, 0.9, 1), (100, 0.98, 1), (400, 0.6, 1), (400, 0.6, 10)],
)
def test_alike_rows_rarely_leave_the_range(members, accuracy, rows_a_subject):
    random, subjects = np.random.default_rng(4), np.arange(members + 1000) // rows_a_subject
    comparison, alarms = compare(members, 1000, subjects=subjects), 0
    for _ in range(1000):
        correct = (random.random(subjects.max() + 1) < accuracy)[subjects].astype(float)
        gap = comparison.gap(correct)
        alarms += abs(gap.size) > Z * gap.error + comparison.one_row
    assert alarms <= 8


def test_the_error_of_an_auc_is_mann_and_whitneys():
    error = compare(200, 800).auc(np.random.default_rng(5).normal(size=1000)).error
    assert error == pytest.approx(math.sqrt(1001 / (12 * 200 * 800)), rel=0.05)
