"""Takes an experiment's measures of a language model."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from unlearnd.contracts.report import Verdict
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.context import sample
from unlearnd.engine.audit.language.suite import LanguageSuite
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.experiment.measuring import Evaluator, Found
from unlearnd.engine.experiment.scoring import Logits
from unlearnd.engine.experiment.tofu import TofuMeasures
from unlearnd.engine.tasks.generation import RowScores

_RETAINED_ROWS = 256
_LEAST_LOSS = 1e-6


class LanguageScorer:
    """Gives the thesis's `SCORES` in a form that needs only a few figures of each row.

    Forgetting is how near each forget row's loss is to a baseline's, as the smaller over the
    larger. Utility is the same of the held-out loss, times that of the recall on `retained` rows,
    where being better than the baseline counts as 1.
    """

    def __init__(
        self, baselines: Sequence[Predictions], forget: Index, held_out: Index, retained: Index
    ) -> None:
        self._rows = forget, held_out, retained
        self._of_baselines = [self._read(baseline.logits) for baseline in baselines]

    def __call__(self, logits: Logits) -> Tensor:
        """Gives `SCORES`, as means over the baselines; NaN if undefined."""
        losses, held_out_loss, recall = self._read(logits)
        scores = []
        for their_losses, their_held_out_loss, their_recall in self._of_baselines:
            forgetting = (losses.minimum(their_losses) / losses.maximum(their_losses)).mean()
            utility = (their_held_out_loss / held_out_loss).clamp(max=1)
            if their_recall > 0:
                utility *= (recall / their_recall).clamp(max=1)
            scores.append(torch.stack([utility * forgetting, forgetting, utility]))
        return torch.stack(scores).nanmean(0)

    def _read(self, logits: Logits) -> tuple[Tensor, Tensor, Tensor]:
        forget, held_out, retained = (RowScores.read(logits(rows).double()) for rows in self._rows)
        return (
            forget.loss[forget.tokens > 0].clamp(min=_LEAST_LOSS),
            _over_tokens(held_out.loss, held_out),
            _over_tokens(retained.recall, retained),
        )


def _over_tokens(values: Tensor, scores: RowScores) -> Tensor:
    return (values * scores.tokens).sum() / scores.tokens.sum()


class LanguageEvaluator(Evaluator):
    """Measures a language model's losses and extraction, and TOFU's figures where it can."""

    rows_each_epoch = 100

    def _scorer(self, forget: Index, held_out: Index) -> LanguageScorer:
        context = self._context
        retained = sample(self._partition.retain, _RETAINED_ROWS)
        if context.task.training_metric is None:
            retained = retained[:0]
        return LanguageScorer(context.baselines, forget, held_out, retained)

    @cached_property
    def _suite(self) -> LanguageSuite:
        return LanguageSuite(self._context, "weights")

    def _attack(self, model: Predictions) -> tuple[Verdict, Found]:
        checks, residual = self._suite.check_recovery(model)
        return decide(checks, "weights")[0], {"residual": residual.value if residual else None}

    @cached_property
    def _tofu(self) -> TofuMeasures:
        context = self._context
        baselines = [baseline.model for baseline in context.baselines]
        return TofuMeasures(context.dataset, self._partition, baselines)

    def _of_the_task(self, model: Predictions) -> Found:
        forget, held_out = (
            RowScores.read(model.logits(rows).double())
            for rows in (self._partition.forget, self._partition.retain_test)
        )
        return self._tofu(model.model) | {
            "forget_loss": float(_over_tokens(forget.loss, forget)),
            "held_out_loss": float(_over_tokens(held_out.loss, held_out)),
            "extraction": float(forget.extraction[forget.tokens > 0].mean()),
        }
