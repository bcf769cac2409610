"""Multi-label classification: one logit for each label, and any number of labels for a row."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.base import Metric
from unlearnd.data.arrays import Floats, Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.tasks import metrics
from unlearnd.engine.tasks.auc import auc
from unlearnd.engine.tasks.base import LabelTask, Reduction, Scores, Targets


class Multilabel(LabelTask):
    """Trains by binary cross-entropy on each label, and stratifies by a row's rarest label."""

    name = "multilabel"

    @property
    def always_checked(self) -> tuple[Metric, ...]:
        """Accuracy and AUC. With rare labels they hold even where none is ever given, so F1 too."""
        usual: tuple[Metric, ...] = ("accuracy", "auc")
        return (*usual, "f1") if self.metric in usual else usual

    def misfit(self, targets: Targets, measure: Callable[[Metric], float]) -> str | None:
        """Compares the AUC with one half."""
        if (measured := measure("auc")) <= 0.55:
            return self._misfit(f"Training AUC is {measured:.3f}, and guessing gives 0.5")
        return None

    def loss(self, outputs: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Takes the class weights as `pos_weight`. Smoothing moves each target towards one half."""
        smoothed = targets.to(outputs.dtype) * (1 - self.label_smoothing) + self.label_smoothing / 2
        return F.binary_cross_entropy_with_logits(
            outputs, smoothed, reduction=reduction, pos_weight=self._weights_for(outputs)
        )

    def scores(self, outputs: Tensor, targets: Targets) -> Scores:
        """Scores a row's whole set of labels, in float64, so that confident rows stay apart."""
        logits = outputs.double()
        margins = logits * torch.from_numpy(2.0 * targets - 1)
        log_p = F.logsigmoid(margins).sum(1)
        log_others = (-log_p.expm1()).clamp(min=1e-300).log()
        both = torch.cat([logits, -logits], dim=1)
        return Scores(
            correct=(margins > 0).all(1).double().numpy(),
            certainty=(both.sigmoid() * F.logsigmoid(both)).sum(1).numpy(),
            confidence=(log_p - log_others).numpy(),
        )

    def utility(
        self, outputs: Iterable[Tensor], targets: Targets, metric: Metric, masked: Sequence[int]
    ) -> Floats:
        """Computes each row's part in a metric's mean over the labels that can measure it."""
        labels = np.delete(np.arange(targets.shape[1]), masked)
        logits = torch.cat([part[:, labels] for part in outputs]).double().numpy()
        total, count = np.zeros(len(targets)), 0
        for own, label in zip(logits.T, labels, strict=True):
            values = self._of_label(own, targets[:, label], metric)
            if not np.isnan(values).any():
                total, count = total + values, count + 1
        return total / (count or np.nan)

    def _of_label(self, logits: Floats, targets: Floats, metric: Metric) -> Floats:
        truth = targets.astype(np.int64)
        if metric == "auc":
            return auc(lambda: [torch.from_numpy(np.stack([-logits, logits], axis=1))], truth)
        if metric == "log_loss":
            return np.asarray(np.logaddexp(0, np.where(truth, -logits, logits)))
        threshold = self.threshold or 0.5
        predicted = (logits >= math.log(threshold / (1 - threshold))).astype(np.int64)
        return metrics.of_predictions(metric, predicted, truth, binary=True)

    def strata(self, dataset: PreparedDataset) -> Index:
        """Gives each row's rarest label, counted from 1; 0 for a row without labels."""
        positive = dataset.targets > 0
        by_rarity = np.argsort(positive.sum(0), kind="stable")
        return np.asarray((positive[:, by_rarity].argmax(1) + 1) * positive.any(1))

    def examples(self, targets: Targets, outputs: int) -> Index:
        """Counts the rows that have each label."""
        return np.asarray(np.count_nonzero(targets, axis=0))
