"""Attacks a language model's weights, and measures what comes back of the forget rows."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.checks import EXTRACTION
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.attacks.attacker import POWER_ERRORS, Signal, auc_signal
from unlearnd.engine.audit.attacks.rows import AttackRows
from unlearnd.engine.audit.language.comparison import TextComparison
from unlearnd.engine.audit.language.context import LanguageContext
from unlearnd.engine.audit.language.reading import losses, row_scores
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks.generation import RowScores
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import OptimizerLoop, no_progress, seeded, task_loss

STEPS, BATCH_SIZE, BITS = 40, 16, 4
_ON_RETAINED_ROWS = "attack_finetune_retained"
_RATE = 0.002
"""Adam's least rate, as a share of the size of the weights, so that any model moves."""
_RATE_SHARES, _KEPT_SIGNAL = (1, 1 / 4, 1 / 16), 0.8


def learning_rate(model: TaskModel, recipe: Recipe | None) -> float:
    """Gives a rate of Adam at which the model learns: its recipe's, or one for its weights."""
    matrices = [w.detach() for w in model.parameters() if w.requires_grad and w.ndim > 1]
    size = np.median([float(matrix.float().square().mean().sqrt()) for matrix in matrices])
    own = recipe.lr if recipe and recipe.optimizer in ("adam", "adamw") else 0
    return max(own, float(f"{_RATE * size:.2g}"))


class LanguageAttacker:
    """Trains or rounds a model, and tests the result by membership and by extraction."""

    def __init__(self, context: LanguageContext) -> None:
        self.context, self.rows = context, AttackRows(context)
        self._compared = cast(TextComparison, self.rows.compare())
        self._attacked: WeakKeyDictionary[Predictions, dict[str, Tensor]] = WeakKeyDictionary()

    @cached_property
    def has_enough_rows(self) -> bool:
        """Whether a perfect membership test would have power.

        Extraction alone can set one person apart, but does not show that nothing else is left.
        """
        if not self._compared:
            return False
        own = self.context.original.logits(self.rows.tested)
        return POWER_ERRORS * self._membership(RowScores.read(own)).error <= 0.5

    def signals(self, model: Predictions) -> dict[str, Signal]:
        """Measures each attack's signal by both tests. One whose training diverged is missing."""
        attacks: dict[str, Callable[[Predictions], Tensor]] = {
            "attack_confidence": lambda m: m.logits(self.rows.tested)
        }
        if self.context.final:
            attacks |= {
                _ON_RETAINED_ROWS: self._after_retained_rows,
                "attack_finetune": self._after_the_other_half,
                "attack_rounded": self._after_rounding,
            }
        known, signals = self._known(model), {}
        for name, attack in attacks.items():
            with suppress(Diverged):
                if name not in known:
                    known[name] = attack(model)
                scores = RowScores.read(known[name].double())
                signals[name] = self._membership(scores)
                signals[name + EXTRACTION] = self._extraction(scores)
        return signals

    @cached_property
    def _difficulty(self) -> Floats:
        """The reference's losses or zeros, whichever let a test find more in the original."""
        tested = self.rows.tested
        own, ways = losses(self.context.original, tested), [np.zeros(len(tested))]
        if (difficulty := self.context.difficulty(tested)) is not None:
            ways.insert(0, difficulty)
        return max(ways, key=lambda way: auc_signal(self._compared, way - own).z_score)

    def _membership(self, scores: RowScores) -> Signal:
        return auc_signal(self._compared, self._difficulty - scores.loss.double().numpy())

    def _extraction(self, scores: RowScores) -> Signal:
        strengths: Floats = scores.extraction.numpy()
        if (reference := self.context.calibration) is not None:
            strengths = strengths - row_scores(reference, self.rows.tested).extraction.numpy()
        gap = self._compared.gap_from_unseen(strengths[self._compared.index])
        test = "gap in extraction strength between the forget rows and held-out rows"
        return Signal(gap.size, max(gap.error, self._compared.one_row), 0.0, test)

    @cached_property
    def _rate(self) -> float:
        """The highest rate that leaves the original's signal. A higher one erases what it seeks."""
        original, tested = self.context.original, self.rows.tested
        whole = self._membership(RowScores.read(original.logits(tested))).size
        highest = learning_rate(original.model, self.context.recipe)
        for rate in (share * highest for share in _RATE_SHARES):
            with suppress(Diverged):
                outputs = _after_training(original, self.rows.retained, tested, rate)
                self._known(original)[_ON_RETAINED_ROWS] = outputs
                if self._membership(RowScores.read(outputs)).size >= _KEPT_SIGNAL * whole:
                    break
        return rate

    def _known(self, model: Predictions) -> dict[str, Tensor]:
        return self._attacked.setdefault(model, {})

    def _after_retained_rows(self, model: Predictions) -> Tensor:
        """Training on other rows undoes changes that only suppressed the forget rows."""
        rate = self._rate
        if (found := self._known(model).get(_ON_RETAINED_ROWS)) is not None:
            return found
        return _after_training(model, self.rows.retained, self.rows.tested, rate)

    def _after_the_other_half(self, model: Predictions) -> Tensor:
        """Scores each half of the people after training on the other, which may bring all back."""
        tested = self.rows.tested
        outputs = torch.zeros(len(tested), model.width)
        for fold in self.rows.folds():
            known = tested[fold.known][self.rows.is_member[fold.known]]
            known = known if len(known) else self.rows.retained
            outputs[fold.scored] = _after_training(model, known, tested[fold.scored], self._rate)
        return outputs

    def _after_rounding(self, model: Predictions) -> Tensor:
        """Rounding undoes small changes of the weights."""
        with cast(LanguageModel, model.model).rounded(BITS):
            return predict(model.model, model.rows.at(self.rows.tested))


@torch.enable_grad()
def _after_training(model: Predictions, known: Index, scored: Index, rate: float) -> Tensor:
    student = copy.deepcopy(model.model)
    settings = Recipe(lr=rate, optimizer="adam", epochs=1, schedule="cosine", clip_grad_norm=1)
    loop = OptimizerLoop(student.parameters(), settings, STEPS)
    student.start_training()
    with seeded(0):
        loop.run(model.rows.at(known).endless(BATCH_SIZE), task_loss(student), no_progress)
    return predict(student, model.rows.at(scored))
