"""Summarises runs for the report: each setting's figures, and each method's best setting."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unlearnd.contracts.experiment_report import (
    SHORT_RETRAINING,
    Best,
    Comparison,
    Curve,
    Measures,
    Recovery,
    Result,
    Run,
    Spread,
    TracedRun,
)
from unlearnd.contracts.experiments import Setting
from unlearnd.engine.experiment.epsilon import epsilon_of
from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.scoring import SCORES

_ALIKE = 1.1
"""Settings whose costs lie within this factor share one short retraining, at the lowest cost."""


@dataclass
class SettingRuns:
    """A setting, and the runs that were made of it."""

    setting: Setting
    runs: list[MeasuredRun] = field(default_factory=list)
    """The runs by which the best setting is chosen."""
    again: list[MeasuredRun] = field(default_factory=list)
    """Runs with new seeds, for a setting that was chosen among several.

    Choosing and scoring use the same forget rows, so the runs that won would overstate its score.
    """


@dataclass
class Rival:
    """A short retraining, as a comparison for the methods whose chosen settings cost as much."""

    work: float
    methods: list[str]
    runs: list[MeasuredRun] = field(default_factory=list)


def summarise(method: str, runs: Sequence[MeasuredRun], **fields: Any) -> Result:
    """Aggregates runs into one result. `fields` set or override fields of the `Result`."""
    finished = [run for run in runs if run.error is None]
    described = {
        "settings": {},
        "algorithm": next((run.algorithm for run in finished), None),
        **{name: _spread(finished, name) for name in Measures.model_fields},
    }
    return Result(
        method=method,
        stacked=any(run.stacked for run in runs),
        diverged=sum(run.diverged for run in runs),
        error=next((run.error for run in runs if run.error), None),
        recovery=_recovery(finished),
        per_epoch=_curve(finished),
        runs=[Run(**_scores(run)) for run in runs],
        **described | fields,
    )


def choose(records: Sequence[SettingRuns]) -> list[int]:
    """Gives the position of each method's best setting, best first. A failed run counts as 0."""

    def merit(position: int) -> float:
        runs = records[position].runs
        return sum(run.measures.get("validation_metric", 0) for run in runs) / len(runs)

    usable = [n for n, record in enumerate(records) if any(not run.error for run in record.runs)]
    winners: dict[str, int] = {}
    for position in sorted(usable, key=merit, reverse=True):
        winners.setdefault(records[position].setting.algorithm.name, position)
    return list(winners.values())


def to_run_again(records: Sequence[SettingRuns]) -> list[int]:
    """Gives the positions of the settings that were chosen among several of their method."""
    methods = [record.setting.algorithm.name for record in records]
    return [position for position in choose(records) if methods.count(methods[position]) > 1]


def rivals_of(records: Sequence[SettingRuns]) -> list[Rival]:
    """Plans a short retraining for each cost among the chosen settings, the cheapest first."""
    costs = [
        (work.mean, name)
        for record in (records[position] for position in choose(records))
        if (name := record.setting.algorithm.name) != "retrain"
        and (work := _spread(record.runs, "work"))
    ]
    rivals: list[Rival] = []
    for work_done, method in sorted(costs):
        if not rivals or work_done > _ALIKE * rivals[-1].work:
            rivals.append(Rival(work_done, []))
        rivals[-1].methods.append(method)
    return rivals


def conclude(
    original: MeasuredRun,
    retrained: Sequence[MeasuredRun],
    records: Sequence[SettingRuns],
    rivals: Sequence[Rival] = (),
) -> Comparison:
    """Builds the report's results from the original, the retrained models and all settings."""
    of_retrained = [run.confidence for run in retrained if run.error is None]
    chosen, results, best = choose(records), [], {}
    for position, record in enumerate(records):
        runs, algorithm = record.again or record.runs, record.setting.algorithm
        finished = [run for run in runs if run.error is None]
        result = summarise(
            algorithm.name,
            runs,
            settings=record.setting.values,
            algorithm=finished[0].algorithm if finished else algorithm.model_dump(),
            chosen=position in chosen,
            validation_metric=_spread(record.runs, "validation_metric"),
            epsilon=epsilon_of([run.confidence for run in finished], of_retrained),
        )
        results.append(result)
        if result.chosen and result.metric and result.algorithm:
            ranked = sorted(finished, key=lambda run: run.measures.get("metric", 0))
            best[position] = Best(
                method=result.method,
                algorithm=result.algorithm,
                metric=result.metric,
                best_run=TracedRun(**_scores(ranked[-1]), per_epoch=ranked[-1].per_epoch),
                worst_run=TracedRun(**_scores(ranked[0]), per_epoch=ranked[0].per_epoch),
            )
    for rival in (rival for rival in rivals if rival.runs):
        confidences = [run.confidence for run in rival.runs if run.error is None]
        epsilon = epsilon_of(confidences, of_retrained)
        results.append(
            summarise(SHORT_RETRAINING, rival.runs, same_cost_as=rival.methods, epsilon=epsilon)
        )
    held_out = summarise("retrained", retrained, epsilon=epsilon_of(None, of_retrained))
    if not retrained:
        held_out.error = "No retrained model is left to hold out. Register another baseline."
    references = [summarise("original", [original]), held_out]
    return Comparison(results=references + results, best=[best[n] for n in chosen if n in best])


def _recovery(runs: Sequence[MeasuredRun]) -> Recovery | None:
    verdicts = Counter[str](run.recovery for run in runs if run.recovery)
    return (
        Recovery(**{name: verdicts[name] for name in Recovery.model_fields}) if verdicts else None
    )


def _scores(run: MeasuredRun) -> dict[str, Any]:
    return {"seed": run.seed} | {name: run.measures.get(name) for name in SCORES}


def _spread(runs: Sequence[MeasuredRun], name: str) -> Spread | None:
    values = np.array([run.measures[name] for run in runs if name in run.measures])
    if not len(values):
        return None
    return Spread(mean=values.mean(), sd=values.std(ddof=1) if len(values) > 1 else None)


def _curve(runs: Sequence[MeasuredRun]) -> Curve | None:
    curves = [run.per_epoch for run in runs if run.per_epoch]
    if not curves:
        return None
    metric = np.array([curve["metric"] for curve in curves])
    deviations = metric.std(0, ddof=1).round(5) if len(curves) > 1 else [None] * metric.shape[1]
    return Curve(
        epochs=curves[0]["epochs"], mean=metric.mean(0).round(5).tolist(), sd=list(deviations)
    )
