"""Takes an experiment's measures of one model, against the baselines."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel

from unlearnd.contracts.report import Verdict
from unlearnd.data.arrays import Index
from unlearnd.engine.audit import figures
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.auto.search import search_and_verdict_rows
from unlearnd.engine.experiment.scoring import SCORES, Score
from unlearnd.engine.models.task_model import TaskModel

Found = dict[str, float | None]
"""Measures by their names in `Measures`."""

_EPSILON_ROWS = 256
_IN_AVERAGE_GAP = ("forget", "retain", "retain_test", "member_rate")


class MeasuredRun(BaseModel):
    """One run's measures. It serialises to JSON, so separate jobs' runs can be summarised later."""

    seed: int | None = None
    algorithm: dict[str, Any] | None = None
    stacked: bool = False
    measures: dict[str, float] = {}
    """Those of `Measures` that could be taken."""
    confidence: list[float] = []
    """The confidence on a fixed sample of the forget rows, for per-row epsilon."""
    per_epoch: dict[str, list[float]] | None = None
    diverged: bool = False
    recovery: Verdict | None = None
    """The verdict of the recovery attacks alone, if the run was attacked."""
    error: str | None = None
    """Why the run gave no model."""


class Evaluator(ABC):
    """Measures models, on separate held-out rows for choosing settings and for scoring them."""

    rows_each_epoch: ClassVar[int] = 1000

    def __init__(self, context: AuditContext, baselines: list[Predictions]) -> None:
        partition = context.partition
        usable = ~partition.excluded | partition.requested
        validation, test = (rows & usable for rows in search_and_verdict_rows(context.dataset))
        self.validation, self.test = np.flatnonzero(validation), np.flatnonzero(test)
        self._partition = replace(
            partition,
            forget_test=np.intersect1d(partition.forget_test, self.test),
            retain_test=np.intersect1d(partition.retain_test, self.test),
        )
        self._context = replace(
            context, partition=self._partition, held_out=test, baselines=baselines
        )

        forget, few = partition.forget, self.rows_each_epoch
        self._on_test = self._scorer(forget, self.test)
        self._on_validation = self._scorer(forget, self.validation)
        self._on_retained = self._scorer(forget, self._partition.retain_test)
        self.each_epoch = self._scorer(sample(forget, few), sample(self.validation, few))
        self._of_baselines = self._figures(baselines)

    @abstractmethod
    def _scorer(self, forget: Index, held_out: Index) -> Score:
        """Builds what scores a model against the baselines, on these rows."""

    @abstractmethod
    def _attack(self, model: Predictions) -> tuple[Verdict, Found]:
        """Runs the recovery attacks of a deletion's audit, with these baselines."""

    @abstractmethod
    def _of_the_task(self, model: Predictions) -> Found:
        """Takes the measures that only this task has."""

    def measure(
        self, model: TaskModel, *, attack: bool = False, **cost: float | None
    ) -> MeasuredRun:
        """Takes every measure of a model. `cost` holds its method's `seconds` and `work`."""
        predictions, forget = self._context.original, self._partition.forget
        if model is not predictions.model:
            predictions = Predictions(model, predictions.rows)
        recovery, recovered = self._attack(predictions) if attack else (None, {})
        found = self._of_the_task(predictions) | self._figures([predictions])
        pairs = [(found[name], self._of_baselines[name]) for name in _IN_AVERAGE_GAP]
        gaps = [abs(a - b) for a, b in pairs if a is not None and b is not None]
        found |= dict(zip(SCORES, self._on_test(predictions.logits).tolist(), strict=True)) | {
            "validation_metric": self._on_validation(predictions.logits)[0].item(),
            "average_gap": 100 * fmean(gaps) if len(gaps) == len(pairs) else None,
        }
        found |= cost | recovered
        if len(self._partition.retain_test):
            metric, _, utility = self._on_retained(predictions.logits).tolist()
            found |= {"retained_metric": metric, "retained_utility": utility}
        return MeasuredRun(
            recovery=recovery,
            measures={k: v for k, v in found.items() if v is not None and math.isfinite(v)},
            confidence=predictions.scores(sample(forget, _EPSILON_ROWS))
            .confidence.round(4)
            .tolist(),
        )

    def _figures(self, models: list[Predictions]) -> Found:
        """Gives the accuracies and attack figures, as in a deletion's report."""
        attack = figures.entropy_attack(self._context, models)
        return dict(figures.accuracies(models, self._partition)) | {
            "member_rate": attack.member_rate,
            "attack_auc": attack.auc,
            "tpr_at_1_percent_fpr": attack.tpr_at_1_percent_fpr,
        }
