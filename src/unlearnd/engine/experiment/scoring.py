"""Jutglar Puig's (2025) score, for one model or a whole stack, at the end or after each epoch."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from unlearnd.data.arrays import Index
from unlearnd.engine.audit.predictions import Predictions

SCORES = ("metric", "forgetting", "utility")
_MOST_POINTS = 100

Logits = Callable[[Index], Tensor]
"""Gives the logits of these dataset rows. For a stack, the runs are an extra first dimension."""
Score = Callable[[Logits], Tensor]
"""Gives a model's `SCORES` in the last dimension."""


class Scorer:
    """Scores models against the baselines, on fixed forget and held-out rows."""

    def __init__(self, baselines: Sequence[Predictions], forget: Index, held_out: Index) -> None:
        self._forget, self._held_out = forget, held_out
        self._labels = torch.from_numpy(baselines[0].rows.targets[held_out])
        self._outputs = [_probabilities(baseline.logits(forget)) for baseline in baselines]
        accuracies = torch.stack([self._accuracy(b.logits(held_out)) for b in baselines])
        self._accuracies = accuracies.where(accuracies > 0, math.nan)

    def __call__(self, logits: Logits) -> Tensor:
        """Gives `SCORES` in the last dimension, as means over the baselines; NaN if undefined."""
        ours = _probabilities(logits(self._forget))
        distances = [(ours - theirs).square_().sum(-2).sqrt_().mean(-1) for theirs in self._outputs]
        forgetting = 1 - torch.stack(distances, dim=-1) / math.sqrt(2)
        utility = self._accuracy(logits(self._held_out))[..., None] / self._accuracies
        return torch.stack([utility * forgetting, forgetting, utility], dim=-1).nanmean(-2)

    def _accuracy(self, logits: Tensor) -> Tensor:
        return (logits.max(-1).indices == self._labels).double().mean(-1)


def _probabilities(logits: Tensor) -> Tensor:
    """Gives the softmax with the rows last, which makes sums over a few classes much faster."""
    return logits.mT.double().contiguous().softmax(-2)


class Trace:
    """An `OnStep` that scores a model, or a stack, after each epoch."""

    def __init__(self, scorer: Score, logits: Logits, epochs: float | None) -> None:
        """If `epochs` is not known yet, it scores after each tenth of the work."""
        self._scorer, self._logits = scorer, logits
        epochs = epochs or 10
        self._shares = (np.arange(0, epochs, math.ceil(epochs / _MOST_POINTS)) / epochs).tolist()
        self._scores = [scorer(logits)]

    def __call__(self, fraction: float) -> None:
        """Scores the model if `fraction` has reached the next scoring point."""
        self._score_up_to(bisect_right(self._shares, fraction + 1e-9))

    def end(self) -> None:
        """Takes the final score, which also fills the epochs that an early stop skipped."""
        self._score_up_to(len(self._shares) + 1)

    def curves(self, epochs: float, run: int | None = None) -> dict[str, list[float]] | None:
        """Gives each score by epoch, or `None` if any is not finite. `run` indexes a stack."""
        scores = torch.stack([point if run is None else point[run] for point in self._scores])
        if not scores.isfinite().all():
            return None
        curves = dict(zip(SCORES, scores.round(decimals=5).T.tolist(), strict=True))
        return {"epochs": [round(share * epochs, 3) for share in (*self._shares, 1)], **curves}

    def _score_up_to(self, count: int) -> None:
        if (missing := count - len(self._scores)) > 0:
            self._scores += [self._scorer(self._logits)] * missing
