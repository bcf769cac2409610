"""Text generation: a causal language model predicts each token from those before it.

One row's logits can take a hundred megabytes. So a model reduces them inside the batch, and its
outputs are the few `RowScores` of each row.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.base import Metric
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.arrays import Floats, Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.tasks.base import Parts, Reduction, Scores, Targets, Task

UNSCORED = 2**24
"""Added to the id of each token that the loss leaves out, such as a prompt's."""
LOWEST_SHARE = 0.4
"""The share of a row's tokens that Min-K% and Min-K%++ read."""
NEGLIGIBLE = -80.0
"""A log-probability that adds nothing to a sum. Lower ones would become denormal, and slow."""
_LEAST_RECALL = 0.02


def token_scores(logits: Tensor, tokens: Tensor) -> Tensor:
    """Scores the true `tokens` under their logits, in three columns.

    They are the log-probability, the same standardised under the model's own distribution, and 1
    where the token is the likeliest.
    """
    z = logits - logits.amax(1, keepdim=True)
    own = z.gather(1, tokens[:, None])[:, 0].clamp(min=-1e4)  # some models rule tokens out by -inf
    weighted = z.clamp_(min=NEGLIGIBLE).exp()
    total = weighted.sum(1)
    mean = weighted.mul_(z).sum(1) / total
    variance = weighted.mul_(z).sum(1) / total - mean.square()
    standardised = (own - mean) / variance.clamp(min=1e-6).sqrt()
    return torch.stack([own - total.log(), standardised, (own >= 0).to(own.dtype)], dim=1)


class RowScores(NamedTuple):
    """The columns of a language model's outputs. A row without a scored token has zeros."""

    loss: Tensor
    """The mean negative log-likelihood of the row's scored tokens."""
    tokens: Tensor
    """Their number."""
    recall: Tensor
    """Exact memorisation: the share of them that are the likeliest, given the true ones before."""
    extraction: Tensor
    """Extraction strength: the share of them, at the row's end, that greedy decoding recites."""
    min_k: Tensor
    """Min-K% (Shi et al., 2024): the mean of the lowest log-probabilities."""
    min_k_plus: Tensor
    """Min-K%++ (Zhang et al., 2025): the same of the standardised ones."""

    @classmethod
    def of(cls, by_token: Tensor, rows: Tensor, count: int) -> Self:
        """Reduces a batch's `token_scores`. `rows` gives each token's row, in rising order."""
        tokens = rows.bincount(minlength=count)
        places = torch.arange(len(rows), device=rows.device) - (tokens.cumsum(0) - tokens)[rows]
        positions = torch.arange(int(tokens.max()) + 1, device=rows.device)
        table = by_token.new_full((count, len(positions), 3), torch.inf)
        table[rows, places] = by_token

        def mean_of_first(values: Tensor, number: Tensor) -> Tensor:
            return values.where(positions < number[:, None], 0).sum(1) / number.clamp(min=1)

        log_p, standardised, hits = table.unbind(2)
        lowest = (tokens * LOWEST_SHARE).long().clamp(min=1).minimum(tokens)
        prefix = ((hits == 0) * (positions + 1)).amax(1)
        return cls(
            loss=-mean_of_first(log_p, tokens),
            tokens=tokens.to(by_token.dtype),
            recall=mean_of_first(hits, tokens),
            extraction=((tokens - prefix) / tokens.clamp(min=1)).to(by_token.dtype),
            min_k=mean_of_first(log_p.sort(1).values, lowest),
            min_k_plus=mean_of_first(standardised.sort(1).values, lowest),
        )

    @classmethod
    def read(cls, outputs: Tensor) -> Self:
        """Names the columns of a model's outputs."""
        return cls(*outputs.unbind(1))

    def outputs(self) -> Tensor:
        """Joins the columns, as a model gives them."""
        return torch.stack(self, dim=1)


@dataclass
class Generation(Task):
    """Trains by the cross-entropy of each scored token."""

    name = "generation"
    parts = Parts(
        model="models.language_model:LanguageModel",
        suite="audit.language.suite:LanguageSuite",
        auto="auto.language:LanguageAuto",
        evaluator="experiment.language:LanguageEvaluator",
    )
    has_logits = False
    metric: Metric = "recall"

    @property
    def held_out_metric(self) -> Metric:
        """The loss."""
        return "log_loss"

    @property
    def training_metric(self) -> Metric | None:
        """The recall, unless the owner opts out: a model can keep its loss and lose its facts."""
        return "recall" if self.metric == "recall" else None

    @property
    def always_checked(self) -> tuple[Metric, ...]:
        """The loss."""
        return ("log_loss",)

    def misfit(self, targets: Targets, measure: Callable[[Metric], float]) -> str | None:
        """Warns of a model that predicts next to no token."""
        if (measured := measure("recall")) >= _LEAST_RECALL:
            return None
        return (
            f"The model predicts {measured:.1%} of its training tokens. Check the tokenizer, an "
            "adapter's base, and the checkpoint or recipe."
        )

    def with_loss_of(self, recipe: Recipe) -> Self:
        """Gives the task itself: no recipe changes its loss."""
        return self

    def loss(self, outputs: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Gives the loss over all scored tokens, or each row's sum. It has no gradient."""
        scores = RowScores.read(outputs)
        summed = scores.loss * scores.tokens
        if reduction == "none":
            return summed
        return summed.sum() / (scores.tokens.sum().clamp(min=1) if reduction == "mean" else 1)

    def scores(self, outputs: Tensor, targets: Targets) -> Scores:
        """Scores a row by its recall, and by minus its loss."""
        scores = RowScores.read(outputs.double())
        return Scores(scores.recall.numpy(), -scores.loss.numpy(), -scores.loss.numpy())

    def utility(
        self, outputs: Iterable[Tensor], targets: Targets, metric: Metric, masked: Sequence[int]
    ) -> Floats:
        """Computes each row's part in a mean over tokens, so that a long row counts for more."""
        scores = RowScores.read(torch.cat([*outputs]).double())
        if not scores.tokens.any():
            return np.full(len(targets), np.nan)
        values = scores.loss if metric == "log_loss" else scores.recall
        weights = scores.tokens / scores.tokens.mean()
        mean = (values * weights).mean()
        return (mean + (values - mean) * weights).numpy()

    def strata(self, dataset: PreparedDataset) -> Index:
        """Puts all rows into one stratum."""
        return np.zeros(len(dataset), dtype=np.int64)
