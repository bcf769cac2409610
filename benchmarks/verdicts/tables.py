"""Runs the cases and prints Markdown tables. Details go to standard error."""

import sys
import time
from collections import Counter
from statistics import fmean

import numpy as np

from benchmarks.verdicts.cases import Case
from benchmarks.verdicts.controls import impostors
from unlearnd.contracts.methods import Auto
from unlearnd.contracts.report import Check, Outcome
from unlearnd.engine.audit.statistics import error_of_mean
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.training.recipe import train

NO_QUICK_RETRAINING = Auto(fallback="none")
"""For the tables, whose retraining takes seconds, so that `auto` would do nothing else."""


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _header(*titles: str) -> None:
    _row(*titles)
    _row(*["---"] * len(titles))


def _detail(*words: object) -> None:
    print("   ", *words, file=sys.stderr, flush=True)


def _counted(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def _failed(checks: list[Check]) -> list[str]:
    return [check.name for check in checks if check.outcome == "failed"]


def controls(cases: list[Case], *, with_references: bool = True) -> None:
    """With baselines, each retrained model is judged against two others."""
    _header("Case", "Evidence", "Retrained models", "Their largest residual", "Impostors")
    for case in cases:
        auditor = case.auditor()
        honest = [auditor.predictions_of(case.retrained(run)) for run in range(case.retrainings)]
        fakes = {
            name: auditor.predictions_of(m)
            for name, m in impostors(case.setup.original(), case.inputs)
        }
        evidence = {"held-out rows": [auditor.suite()] * len(honest)}
        if with_references and not case.partition.only_whole_classes:
            evidence["pool"] = [auditor.suite(pool=case.setup.pool())] * len(honest)
        if with_references:
            others = ((honest * 2)[run + 1 : run + 3] for run in range(len(honest)))
            evidence["2 baselines"] = [auditor.suite(baselines=two) for two in others]
        for kind, suites in evidence.items():
            verdicts, residuals = [], []
            for suite, model in zip(suites, honest, strict=True):
                checks, residual = suite.assess(model)
                verdict, reason = decide(checks, "weights")
                verdicts.append(verdict + ("" if residual else " (no power)"))
                residuals += [residual.value] if residual else []
                if verdict == "failed" or (residual and verdict != "passed"):
                    _detail(case.name, kind, reason)
            fake_verdicts = []
            for name, model in fakes.items():
                checks, residual = suites[0].assess(model)
                fake_verdicts.append(decide(checks, "weights")[0])
                _detail(case.name, kind, name, fake_verdicts[-1], residual, _failed(checks))
            largest = f"{max(residuals):.2f}" if residuals else ""
            _row(case.name, kind, _counted(verdicts), largest, _counted(fake_verdicts))


def _retraining_seconds(case: Case) -> float:
    """Three epochs, timed now and scaled up, so that both sides of a ratio share the machine."""
    model, recipe = case.setup.factory.fresh(), case.setup.recipe
    train(model, case.inputs.retain, recipe, epochs=0.2)
    began = time.perf_counter()
    train(model, case.inputs.retain, recipe, epochs=3)
    return (time.perf_counter() - began) * recipe.epochs / 3


def auto(cases: list[Case], seeds: int) -> None:
    """`auto` sees no baselines and no pool: retrained models only score its results afterwards."""
    _header(
        *("Case", "Verdicts", "Methods", "Residual", "Share of retraining time", "With the audit"),
        *("Retraining, s", "retain_test (retrained)"),
    )
    for case in cases:
        seconds, outcomes = _retraining_seconds(case), []
        for seed in range(seeds):
            auditor = case.auditor()
            # The service stores these outputs when a model is uploaded.
            auditor.original.compute(np.flatnonzero(case.setup.dataset.test))
            run = UnlearningRun(auditor, retrain_seconds=seconds)
            model, outcome, _ = run.unlearn(NO_QUICK_RETRAINING if seconds < 30 else Auto(), seed)
            _detail(case.name, outcome.verdict, outcome.reason, *outcome.candidates)
            case.keep(f"auto-{seed}", model.model, outcome)
            outcomes.append(outcome)
        shares = [outcome.seconds.unlearn / seconds for outcome in outcomes]
        whole = [(o.seconds.unlearn + o.seconds.evaluate) / seconds for o in outcomes]
        retain_test = [outcome.figures.unlearned.retain_test for outcome in outcomes]
        retrained = map(case.auditor().predictions_of, map(case.retrained, range(3)))
        by_row = [model.utility(case.partition.retain_test) for model in retrained]
        reference, error = np.mean(by_row), fmean(map(error_of_mean, by_row))
        residuals = [outcome.residual.value for outcome in outcomes if outcome.residual]
        _row(
            case.name,
            _counted([outcome.verdict for outcome in outcomes]),
            _counted([method_of(outcome) for outcome in outcomes]),
            _range(residuals, 2) if residuals else "no power",
            *(_range(shares, 2), _range(whole, 2), f"{seconds:.0f}"),
            f"{_range(retain_test, 4)} ({reference:.4f} ± {error:.4f})",
        )


def _range(values: list[float], digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{end:.{digits}f}" for end in (min(values), max(values))))


def method_of(outcome: Outcome) -> str:
    """Names the method with what matters of its settings."""
    algorithm = outcome.algorithm
    if algorithm["name"] == "retrain":
        return "short `retrain`" if algorithm["fraction"] < 1 else "full `retrain`"
    return f"`{algorithm['name']}`" + " (exact)" * outcome.retrained
