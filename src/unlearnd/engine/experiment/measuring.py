"""Takes an experiment's measures of one model, against the baselines."""

import math
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import BaseModel

from unlearnd.contracts.report import Verdict
from unlearnd.data.arrays import Index
from unlearnd.engine.audit import figures
from unlearnd.engine.audit.attacks.attacker import Attacker
from unlearnd.engine.audit.checks.recovery import check_class_recovery, check_recovery
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.auto.search import search_and_verdict_rows
from unlearnd.engine.experiment.scoring import SCORES, Scorer
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.vectors import flat

_EPSILON_ROWS = 256
_ROWS_EACH_EPOCH = 1000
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


class Evaluator:
    """Measures models, on separate held-out rows for choosing settings and for scoring them."""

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
        self._rows = np.concatenate(
            [partition.retain, partition.forget, self.validation, self.test]
        )

        forget = partition.forget
        self._on_test = Scorer(baselines, forget, self.test)
        self._on_validation = Scorer(baselines, forget, self.validation)
        self._on_retained = Scorer(baselines, forget, self._partition.retain_test)
        self.each_epoch = Scorer(
            baselines, sample(forget, _ROWS_EACH_EPOCH), sample(self.validation, _ROWS_EACH_EPOCH)
        )
        self._of_baselines = self._figures(baselines)

    def measure(
        self, model: TaskModel, *, attack: bool = False, **cost: float | None
    ) -> MeasuredRun:
        """Takes every measure of a model. `cost` holds its method's `seconds` and `work`."""
        context, forget = self._context, self._partition.forget
        predictions = context.original
        if model is not predictions.model:
            predictions = Predictions(model, predictions.rows)
        recovery, recovered = self._attack(predictions) if attack else (None, {})
        predictions.compute(self._rows)
        found = self._figures([predictions])
        pairs = [(found[name], self._of_baselines[name]) for name in _IN_AVERAGE_GAP]
        gaps = [abs(a - b) for a, b in pairs if a is not None and b is not None]
        weights = flat(model.parameters())

        def distance_to(other: Predictions) -> float:
            return float((weights - flat(other.model.parameters())).double().norm())

        found |= dict(zip(SCORES, self._on_test(predictions.logits).tolist(), strict=True)) | {
            "validation_metric": self._on_validation(predictions.logits)[0].item(),
            "average_gap": 100 * fmean(gaps) if len(gaps) == len(pairs) else None,
            "weight_distance": fmean(map(distance_to, context.baselines)),
            "weight_change": distance_to(context.original),
            "forget_kl": self._divergence(predictions, forget),
            "test_kl": self._divergence(predictions, self.test),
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

    @cached_property
    def _attacker(self) -> Attacker:
        return Attacker(self._context)

    def _attack(self, model: Predictions) -> tuple[Verdict, dict[str, float | None]]:
        """Runs the recovery attacks of a deletion's audit, with these baselines."""
        checks, residual = check_recovery(self._attacker, model)
        of_classes = check_class_recovery(self._attacker, model)
        return decide(checks + of_classes, "weights")[0], {
            "residual": residual.value if residual else None,
            "class_recovery": of_classes[0].value if of_classes else None,
        }

    def _figures(self, models: list[Predictions]) -> dict[str, float | None]:
        """Gives the accuracies and attack figures, as in a deletion's report."""
        attack = figures.entropy_attack(self._context, models)
        return dict(figures.accuracies(models, self._partition)) | {
            "member_rate": attack.member_rate,
            "attack_auc": attack.auc,
            "tpr_at_1_percent_fpr": attack.tpr_at_1_percent_fpr,
        }

    def _divergence(self, model: Predictions, rows: Index) -> float:
        ours, *baselines = (
            m.logits(rows).T.double().contiguous().log_softmax(0)
            for m in (model, *self._context.baselines)
        )
        return fmean((theirs.exp() * (theirs - ours)).sum(0).mean().item() for theirs in baselines)
