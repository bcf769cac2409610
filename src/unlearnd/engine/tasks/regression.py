"""Regression: one number, or several, for each row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.base import Metric
from unlearnd.contracts.recipe import Loss, Recipe
from unlearnd.data.arrays import Floats, Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.tasks import metrics
from unlearnd.engine.tasks.base import Reduction, Scores, Targets, Task

_LOSSES: dict[Loss, Callable[..., Tensor]] = {
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "huber": F.huber_loss,
    "smooth_l1": F.smooth_l1_loss,
}
_NAMES_OF_DELTA = {"huber": "delta", "smooth_l1": "beta"}
_MOST_STRATA, _HELD_OUT_ROWS_A_STRATUM = 8, 25


@dataclass
class Regression(Task):
    """Trains by squared error, unless the recipe names another loss, and stratifies by value."""

    name = "regression"
    has_probabilities = False
    loss_metric = "mae"
    metric: Metric = "rmse"
    criterion: Loss = "mse"
    delta: float = 1.0

    @property
    def always_checked(self) -> tuple[Metric, ...]:
        """The RMSE."""
        return ("rmse",)

    def misfit(self, targets: Targets, measure: Callable[[Metric], float]) -> str | None:
        """Compares the RMSE with that of always giving the mean."""
        if (measured := measure("rmse")) < 0.97 * (guessing := targets.std(0).mean()):
            return None
        return (
            f"Training RMSE is {measured:.4g}, and always giving the mean has {guessing:.4g}. "
            "Check `input`, the unit of `label`, and the checkpoint or recipe."
        )

    def with_loss_of(self, recipe: Recipe) -> Self:
        """Gives the task with the recipe's `loss`."""
        return replace(self, criterion=recipe.loss or "mse", delta=recipe.loss_delta)

    def loss(self, outputs: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Computes the loss as torch does: its mean is over rows and outputs."""
        delta = {name: self.delta} if (name := _NAMES_OF_DELTA.get(self.criterion)) else {}
        loss = _LOSSES[self.criterion]
        return loss(outputs, targets.to(outputs.dtype), reduction=reduction, **delta)

    def scores(self, outputs: Tensor, targets: Targets) -> Scores:
        """Scores each row by minus its root mean squared error."""
        nearness = -np.sqrt(np.square(outputs.double().numpy() - targets).mean(1))
        return Scores(np.zeros(len(targets)), nearness, nearness)

    def utility(
        self, outputs: Iterable[Tensor], targets: Targets, metric: Metric, masked: Sequence[int]
    ) -> Floats:
        """Computes each row's part in the mean, over the outputs, of their RMSE or MAE."""
        errors = np.delete(torch.cat([*outputs]).double().numpy() - targets, masked, axis=1)
        each = metrics.rmse(errors) if metric == "rmse" else np.abs(errors)
        return np.asarray(each.mean(1))

    def strata(self, dataset: PreparedDataset) -> Index:
        """Gives each row's quantile of the target: extreme values are harder to predict."""
        targets = dataset.targets.astype(np.float64)
        level = (targets / np.maximum(targets.std(0), 1e-30)).mean(1)
        count = int(np.clip(dataset.test.sum() // _HELD_OUT_ROWS_A_STRATUM, 1, _MOST_STRATA))
        return np.asarray(np.searchsorted(np.quantile(level, np.arange(1, count) / count), level))
