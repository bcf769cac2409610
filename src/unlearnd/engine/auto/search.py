"""For classes under the policy `outputs`: adapts `distill` until the checks pass."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import ConcreteMethod
from unlearnd.contracts.report import Candidate, CandidateOutcome
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.holdout import split_rows
from unlearnd.engine.audit import CheckSuite
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.auto.diagnosis import DIVERGED, Diagnosis
from unlearnd.engine.auto.proposals import Proposer, Tried
from unlearnd.engine.models.work import INFERENCE

MOST_CANDIDATES = 8
_MOST_EQUAL_MISSES = 3
_FEWEST_VALIDATION_ROWS = 200

Run = Callable[[ConcreteMethod], tuple[Predictions, ConcreteMethod]]


@dataclass(frozen=True)
class BestCandidate:
    """The best candidate so far, with its resolved parameters."""

    model: Predictions
    params: ConcreteMethod
    diagnosis: Diagnosis


def search_and_verdict_rows(dataset: PreparedDataset) -> tuple[Mask, Mask]:
    """Splits the held-out rows into those for the search and those for the verdict.

    They are disjoint, or trying many candidates would find one that passes by luck. With too few
    validation rows, the test rows are halved.
    """
    rows = dataset.summary.rows
    if rows.test and rows.val >= min(_FEWEST_VALIDATION_ROWS, rows.test / 2):
        return dataset.split("val"), dataset.test
    test, search = np.flatnonzero(dataset.test), np.zeros(len(dataset), dtype=bool)
    if len(test):
        halves = split_rows(dataset.targets[test], dataset.subject_codes[test], (0.5, 0.5))
        search[test] = halves == 1
    return search, dataset.test & ~search


def search(
    suite: CheckSuite, proposer: Proposer, run: Run, allowance: float
) -> tuple[BestCandidate | None, list[Candidate]]:
    """Runs candidates until one passes safely or `allowance`, in units of work, is spent.

    It gives the best candidate (`None` if all diverged) and a record of each that was tried.
    """
    checking = INFERENCE * suite.rows_read
    left = allowance - checking * (1 + len(suite.context.baselines))
    best, tried, candidates = None, list[Tried](), []
    while len(tried) < MOST_CANDIDATES:
        # Where retraining is short, the checks alone could use up the budget for a class.
        least = allowance / 2 if not tried else -math.inf
        if (params := proposer.next(tried, max(least, left - checking))) is None:
            break
        left -= proposer.work(params) + checking
        began = time.perf_counter()
        resolved: ConcreteMethod = params
        try:
            model, resolved = run(params)
            checks = suite.checks(model)
        except Diverged:
            checks, diagnosis = [], DIVERGED
        else:
            diagnosis = Diagnosis.of(checks)
            if best is None or diagnosis.beats(best.diagnosis):
                best = BestCandidate(model, resolved, diagnosis)
        tried.append(Tried(params, diagnosis))
        failed = [check.name for check in checks if check.outcome == "failed"]
        candidates.append(
            Candidate(
                algorithm=resolved.model_dump(),
                outcome=_outcome(diagnosis, failed),
                failed_checks=failed,
                seconds=time.perf_counter() - began,
            )
        )
        if diagnosis.safe or _is_stuck(tried):
            break
    return best, candidates


def _is_stuck(tried: list[Tried]) -> bool:
    """Tells whether the last few candidates missed the same checks, and came no nearer."""
    first, *later = (attempt.diagnosis for attempt in tried[-_MOST_EQUAL_MISSES:])
    return len(tried) >= _MOST_EQUAL_MISSES and all(
        (d.too_high, d.too_low) == (first.too_high, first.too_low) and not d.beats(first)
        for d in later
    )


def _outcome(diagnosis: Diagnosis, failed: list[str]) -> CandidateOutcome:
    if diagnosis is DIVERGED:
        return "diverged"
    return "accepted" if diagnosis.safe else "failed" if failed else "narrow"
