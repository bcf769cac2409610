"""Single-label classification: one logit for each class, and one class for each row."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.base import Metric
from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.tasks import metrics
from unlearnd.engine.tasks.auc import auc
from unlearnd.engine.tasks.base import LabelTask, Reduction, Scores, Targets


class Classification(LabelTask):
    """Trains by cross-entropy, and stratifies by label."""

    name = "classification"
    has_classes = True

    @property
    def always_checked(self) -> tuple[Metric, ...]:
        """The AUC: with a rare class, accuracy holds where ranking has stopped."""
        return ("auc",)

    def misfit(self, targets: Index, measure: Callable[[Metric], float]) -> str | None:
        """Compares the accuracy with that of always naming the commonest class."""
        measured, guessing = measure("accuracy"), np.bincount(targets).max() / len(targets)
        if measured > guessing + (1 - guessing) / 10:
            return None
        return self._misfit(
            f"Training accuracy is {measured:.3f}, and always naming the commonest class gives "
            f"{guessing:.3f}"
        )

    def shaped(self, outputs: Tensor) -> Tensor:
        """Turns a single logit into those of two classes."""
        if outputs.ndim == 2 and outputs.shape[1] == 1:
            return torch.cat([torch.zeros_like(outputs), outputs], dim=1)
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Computes the cross-entropy, with torch's meaning of class weights and smoothing.

        With `pos_weight` the mean is over the rows, and with class weights over their weights.
        """
        if self.pos_weight and reduction == "mean":
            return self.loss(outputs, targets, "none").mean()
        weights = self._weights_for(outputs)
        return F.cross_entropy(
            outputs, targets, weights, reduction=reduction, label_smoothing=self.label_smoothing
        )

    def hits(self, outputs: Tensor, targets: Index, least_confidence: float | None = None) -> Mask:
        """Tells for which rows the label has the largest logit."""
        return np.asarray(outputs.argmax(1).numpy() == targets)

    def scores(self, outputs: Tensor, targets: Index) -> Scores:
        """Computes the scores in float64, so that very confident rows stay apart."""
        logits, true = outputs.double(), torch.from_numpy(targets)[:, None]
        log_p = logits.log_softmax(1)
        others = logits.scatter(1, true, -torch.inf).logsumexp(1)
        return Scores(
            correct=self.hits(logits, targets).astype(np.float64),
            certainty=(log_p.exp() * log_p).sum(1).numpy(),
            confidence=(logits.gather(1, true)[:, 0] - others).numpy(),
        )

    def utility(
        self, outputs: Iterable[Tensor], targets: Index, metric: Metric, masked: Sequence[int]
    ) -> Floats:
        """Computes each row's part in a metric. Predictions follow `threshold`, if there is one."""
        hidden = torch.tensor(masked, dtype=torch.long)

        def logits() -> Iterator[Tensor]:
            return (part.double().index_fill(1, hidden, -torch.inf) for part in outputs)

        if metric == "auc":
            return auc(lambda: (part.log_softmax(1) for part in logits()), targets)
        start, by_row, width = 0, np.empty(len(targets)), 0
        for part in logits():
            rows, width = slice(start, start := start + len(part)), part.shape[1]
            if metric == "log_loss":
                by_row[rows] = self.plain_loss(part, torch.from_numpy(targets[rows]), "none")
            elif self.threshold is None:
                by_row[rows] = part.argmax(1)
            else:
                by_row[rows] = part.softmax(1)[:, 1] >= self.threshold
        if metric == "log_loss":
            return by_row
        return metrics.of_predictions(metric, by_row.astype(np.int64), targets, binary=width == 2)

    def strata(self, dataset: PreparedDataset) -> Index:
        """Gives each row's label."""
        return dataset.targets

    def examples(self, targets: Targets, outputs: int) -> Index:
        """Counts the rows in each class."""
        return np.bincount(targets, minlength=outputs)
