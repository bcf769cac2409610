"""The report's figures that do not affect the verdict."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import cast

import numpy as np
import torch

from unlearnd.contracts.base import LOSSES, METRIC_NAMES, Metric, decimals_for
from unlearnd.contracts.report import Accuracies, AccuracyTable, Attack, Sample, Score, Utility
from unlearnd.data.arrays import Floats, Index
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit.context import AuditContext, measured_retain
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import error_of_mean


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def accuracies(
    models: Sequence[Predictions], partition: Partition, retain: Index | None = None
) -> Accuracies:
    """Gives the models' mean accuracy, or RMSE, on each set of the partition.

    `retain` is the sample that stands for the retained rows.
    """
    sets = {name: getattr(partition, name) for name in Accuracies.model_fields}
    sets["retain"] = measured_retain(partition) if retain is None else retain
    return Accuracies(
        **{name: _mean(model.measure(rows) for model in models) for name, rows in sets.items()}
    )


def tables(
    sides: Mapping[str, Sequence[Predictions]], context: AuditContext
) -> tuple[AccuracyTable, AccuracyTable | None]:
    """Gives each side's accuracies and, for regression, which has none, its RMSE."""
    partition, rows = context.partition, context.reported_retain
    measured = {k: accuracies(m, partition, rows) if m else None for k, m in sides.items()}
    [original] = sides["original"]
    if original.model.task.has_probabilities:
        sample = _retain_sample(measured.values(), len(rows), len(partition.retain))
        return AccuracyTable(**measured, retain_sample=sample), None
    sample = None
    if (share := len(rows) / len(partition.retain)) < 1:
        errors = (error_of_mean(m.utility(rows, "rmse")) for side in sides.values() for m in side)
        sample = Sample(rows=len(rows), standard_error=max(errors) * math.sqrt(1 - share))
    empty = {side: figures and Accuracies.none() for side, figures in measured.items()}
    return AccuracyTable(**empty), AccuracyTable(**measured, retain_sample=sample)


def _retain_sample(table: Iterable[Accuracies | None], rows: int, among: int) -> Sample | None:
    """Describes the sample behind the `retain` accuracies; `None` if all rows were measured."""
    if rows == among:
        return None
    shares = [side.retain for side in table if side and side.retain is not None]
    variance = max(1 / rows, *(share * (1 - share) for share in shares))
    return Sample(rows=rows, standard_error=math.sqrt(variance / rows * (1 - rows / among)))


def thesis_score(context: AuditContext, model: Predictions) -> Score:
    """Computes Jutglar Puig's (2025) score, as a mean over the baselines.

    Utility is a ratio of accuracies on all test rows, as in the thesis's tables, or on the
    retained ones.
    """
    test, partition = np.flatnonzero(context.dataset.test), context.partition
    retain = context.reported_retain

    def loss(predictions: Predictions) -> float:
        return float(predictions.utility(retain, "log_loss").mean())

    def ratio(baseline: Predictions, rows: Index) -> float | None:
        accuracy, reference = model.accuracy(rows), baseline.accuracy(rows)
        return accuracy / reference if accuracy is not None and reference else None

    def against(baseline: Predictions) -> Score:
        pairs = zip(model.parts(partition.forget), baseline.parts(partition.forget), strict=True)
        gaps = [(a.double().softmax(1) - b.double().softmax(1)).norm(dim=1) for a, b in pairs]
        forgetting = 1 - torch.cat(gaps).mean().item() / math.sqrt(2)
        utility, retained = ratio(baseline, test), ratio(baseline, partition.retain_test)
        return Score(
            utility=utility,
            forgetting=forgetting,
            metric=None if utility is None else utility * forgetting,
            loss_ratio=loss(model) / loss(baseline) if loss(baseline) else None,
            retained_utility=retained,
            retained_metric=None if retained is None else retained * forgetting,
        )

    scores = [against(baseline) for baseline in context.baselines]
    return Score(**{name: _mean(getattr(s, name) for s in scores) for name in Score.model_fields})


def best_threshold(members: Floats, non_members: Floats) -> float:
    """Finds the score that best separates members from non-members, by balanced accuracy."""
    candidates = np.unique(np.concatenate([members, non_members]))

    def share_at_most(scores: Floats) -> Floats:
        return np.asarray(np.searchsorted(np.sort(scores), candidates, "right") / len(scores))

    return float(candidates[np.argmax(share_at_most(non_members) - share_at_most(members))])


def entropy_attack(context: AuditContext, models: Sequence[Predictions]) -> Attack:
    """Runs the entropy membership attack on the forget rows, and averages over the models."""
    partition = context.partition
    comparison = context.compare(partition.forget)

    def on(model: Predictions) -> Attack:
        rate = None
        if len(partition.retain_test):
            retained = model.scores(context.reported_retain).certainty
            threshold = best_threshold(retained, model.scores(partition.retain_test).certainty)
            rate = float((model.scores(partition.forget).certainty > threshold).mean())
        scores = model.scores(comparison.index).certainty

        def caught(at: float) -> float | None:
            return comparison.caught(scores, at).members if comparison.resolves(at) else None

        return Attack(
            member_rate=rate,
            auc=comparison.auc(scores).members if comparison else None,
            tpr_at_1_percent_fpr=caught(0.01),
            tpr_at_01_percent_fpr=caught(0.001),
        )

    attacks = [on(model) for model in models]
    return Attack(
        **{name: _mean(getattr(a, name) for a in attacks) for name in Attack.model_fields}
    )


def utility(context: AuditContext, model: Predictions) -> Utility | None:
    """Measures the model's own metric on the retained test rows, before and after."""
    if len(rows := context.partition.retain_test) < 2:
        return None
    metric = context.task.held_out_metric
    before, after = context.original.utility(rows, metric), model.utility(rows, metric)
    if np.isnan(before).any():
        return None
    return Utility(
        metric=metric,
        original=float(before.mean()),
        unlearned=float(after.mean()),
        standard_error=error_of_mean(after - before),
    )


def describe_change(measured: Utility | None) -> str:
    """Says in one sentence how the metric changed."""
    if measured is None:
        return "There are too few retained test rows to measure how its utility changed."
    before, after = measured.original, measured.unlearned
    change, digits = f"{100 * (after - before):+z.1f} points", ".4f"
    if measured.metric in LOSSES:
        digits = f".{decimals_for(before, 4)}f"
        change = f"{after - before:+z{digits}}"
    values = f"from {before:{digits}} to {after:{digits}} ({change})"
    return f"Its {METRIC_NAMES[cast(Metric, measured.metric)]} on retained test rows went {values}."
