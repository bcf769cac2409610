"""Plans `auto`'s candidates that reinitialise and train the upper layers, or the whole network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from unlearnd.contracts.base import MAX_UTILITY_LOSS
from unlearnd.contracts.methods import ASSUMED_RECIPE, RestartTop, Retrain
from unlearnd.contracts.recipe import Augmentation
from unlearnd.contracts.report import Verdict
from unlearnd.engine.audit import CheckSuite
from unlearnd.engine.audit.attacks.attacker import Attacker
from unlearnd.engine.auto.augmentation import estimated_augmentation
from unlearnd.engine.auto.budget import SMALLEST_USEFUL_SHARE
from unlearnd.engine.auto.cut import highest_clean_cut, lower_cut, with_a_margin
from unlearnd.engine.auto.gap import epochs_to_close, is_closing
from unlearnd.engine.auto.utility_loss import UtilityLoss
from unlearnd.engine.methods.retrain import shortened
from unlearnd.engine.models.dataflow import LayerCut
from unlearnd.engine.models.work import INFERENCE
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.short_recipe import short_recipe

_SHORT_SHARE = 0.08
"""A short retraining's share of the recipe's work."""
_LARGEST_TOP = 2 / 3
"""Upper layers that cost over this share of the whole network's training save too little to give
up an exact result for."""
_FIRST_EPOCHS = 3
"""The first stage of new upper layers, and of any training without a recipe."""
_MOST_EPOCHS_WITHOUT_RECIPE = 200
_LARGE_BATCH = 128
_FEWEST_HOPEFUL_STEPS = 100
_MOST_GROWTH = 6


@dataclass(frozen=True)
class Restart:
    """One candidate: where it restarts the network, and for how long it trains in all."""

    cut: LayerCut
    epochs: float
    rate: float = 1.0
    """A share of the usual learning rate."""
    stage_ends: tuple[float, ...] = ()
    """The epochs of the earlier candidates that it builds on."""

    @property
    def trained(self) -> float:
        """The epochs that earlier candidates have already paid for."""
        return max(self.stage_ends, default=0)


@dataclass(frozen=True)
class RejectedRestart:
    """A restart that was tried and not accepted."""

    restart: Restart
    verdict: Verdict | None = None
    """`None` if it was not audited."""
    utility_loss: UtilityLoss | None = None
    """`None` if it diverged."""
    leak: float = 0
    """The share of the original's signal that it showed, if that was too much."""


class RestartPlanner:
    """Proposes restarts within an allowance of work. The full retraining is not one of them."""

    def __init__(
        self,
        suite: CheckSuite,
        inputs: UnlearningInputs,
        allowance: float,
        *,
        may_retrain: bool,
        wager: float = math.inf,
        max_loss: float = MAX_UTILITY_LOSS,
        probing: Sequence[Attacker] = (),
        worked_before: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """`suite` has the verdict's rows, and `probing` those on which the cut must be clean.

        `wager` is the part of the allowance that may be spent with no sign that it will pay.
        """
        self._suite, self._probing = suite, probing or [suite.attacker]
        self._allowance, self._wager = allowance, min(wager, allowance)
        self._may_retrain, self._max_loss = may_retrain, max_loss
        self._has_recipe, self._rows = inputs.factory.recipe is not None, len(inputs.retain)
        self._reads_subjects = inputs.reads_subjects
        self._recipe = inputs.factory.recipe or ASSUMED_RECIPE
        self._settings, step_cost = short_recipe(suite.context.original.model, inputs)
        steps = RestartTop().min_steps
        self._batch_size = None
        if not self._has_recipe and _FIRST_EPOCHS * self._rows >= _LARGE_BATCH * steps:
            self._batch_size = _LARGE_BATCH
        self._batches = inputs.retain.batch_count(self._batch_size or self._recipe.batch_size)
        self._first_epochs = min(max(_FIRST_EPOCHS, steps / self._batches), self._recipe.epochs)

        first, epochs = suite.attacker.cuts[0], self._first_epochs
        if self._has_recipe:
            wanted = _SHORT_SHARE * self._recipe.epochs / step_cost
            epochs = min(max(wanted, steps / self._batches), self._recipe.epochs)
        self._worked = _last_restart(worked_before, suite.attacker.cuts)
        self._short = self._as_before(Restart(first, epochs))
        self.lacks_power = False
        """Whether a cheaper restart was skipped because no attack could show that it forgot."""

    def why_hopeless(self) -> str | None:
        """Says why no short training is worth its wager, or gives `None` if one is."""
        worked = self._worked
        if worked and not worked.cut.lower and worked.epochs >= self._recipe.epochs:
            return "a shorter training was not enough for this model before"
        epochs = self._within(self._short, self._limit(self._short)).epochs
        # Pretrained weights keep their optimiser, so a short run has no edge over the recipe.
        sees_too_little = self._recipe.pretrained_file and epochs < 1
        if sees_too_little or epochs * self._batches < _FEWEST_HOPEFUL_STEPS:
            return "its recipe is so short that a part of it would not do"
        return None

    def params(self, restart: Restart) -> RestartTop | Retrain:
        """Gives the method that trains a restart."""
        optimizer, lr = self._settings.optimizer, self._settings.lr * restart.rate
        ends = list(restart.stage_ends)
        if self._may_retrain and not restart.cut.lower:
            settings = self._settings.model_copy(update={"lr": lr})
            return shortened(self._recipe, settings, restart.epochs, ends)
        return RestartTop(
            layer=restart.cut.layer,
            epochs=restart.epochs,
            stage_ends=ends,
            optimizer=optimizer,
            lr=lr,
            batch_size=self._batch_size,
            augment=self._augment,
        )

    def next(self, rejected: Sequence[RejectedRestart]) -> Restart | None:
        """Proposes the next restart, or `None` to give up. There is always a first."""
        if not rejected:
            first = self._first()
            return self._within(first, self._limit(first))
        return self.next_stage(rejected) or self._first_affordable(self._others(rejected), rejected)

    def next_stage(self, rejected: Sequence[RejectedRestart]) -> Restart | None:
        """Proposes to train the last candidate further, if it lacks only utility and is gaining.

        Where a whole retraining is the alternative, the allowance must be expected to be enough.
        """
        last = rejected[-1]
        restart, loss = last.restart, last.utility_loss
        if loss is None or last.leak or last.verdict not in (None, "passed"):
            return None
        losses = [
            r.utility_loss for r in rejected if r.utility_loss and r.restart.cut == restart.cut
        ]
        needed = epochs_to_close(restart.epochs, loss.value, self._max_loss)
        most = self._recipe.epochs if self._has_recipe else _MOST_EPOCHS_WITHOUT_RECIPE
        if restart.epochs >= most or not is_closing(losses, self._max_loss):
            return None
        ends = (*restart.stage_ends, restart.epochs)
        longer = replace(restart, epochs=needed, stage_ends=ends)
        if self._may_retrain and (needed >= most or not self._first_affordable([longer], rejected)):
            return None
        lengths = (min(needed, n * restart.epochs, most) for n in (_MOST_GROWTH, 2))
        return self._first_affordable([replace(longer, epochs=e) for e in lengths], rejected)

    def _first(self) -> Restart:
        short = self._short
        if not self._may_retrain and self._affordable(short) < SMALLEST_USEFUL_SHARE * short.epochs:
            if self._overhead >= self._allowance:  # it would leave a new top untrained
                return short
            return max(self._top, short, key=self._affordable)
        # Without a recipe, the whole network is expected to need the assumed one's epochs.
        whole = short if self._has_recipe else replace(short, epochs=self._recipe.epochs)
        most = _LARGEST_TOP * self._work(whole)
        if self._overhead >= most or self._work(replace(whole, cut=self._top.cut)) > most:
            return short
        self.lacks_power = not self._suite.has_power()
        return short if self.lacks_power else self._top

    def _others(self, rejected: Sequence[RejectedRestart]) -> list[Restart]:
        """Lists the fresh starts that are worth trying, the most promising first."""
        if any(earlier.verdict == "passed" for earlier in rejected):
            return []
        last, tried = rejected[-1], [earlier.restart.cut for earlier in rejected]
        cut = last.restart.cut
        if last.utility_loss is None and tried.count(cut) == 1 and not self._may_retrain:
            return [replace(last.restart, rate=0.25), *self._untried(tried)]
        if cut.lower and (last.leak or last.verdict):
            lower = lower_cut(self._suite.attacker.cuts, cut, last.leak)
            if lower.share <= _LARGEST_TOP:
                return [self._as_before(Restart(lower, self._first_epochs)), *self._untried(tried)]
        return self._untried(tried)

    def _untried(self, tried: Sequence[LayerCut]) -> list[Restart]:
        """Proposes the whole network, or else the upper layers, which may lose less utility."""
        if self._short.cut not in tried:
            return [self._short]
        if any(cut.lower for cut in tried) or (self._may_retrain and not self._suite.has_power()):
            return []
        return [self._top] if self._top.cut.lower else []

    def _first_affordable(
        self, restarts: Sequence[Restart], rejected: Sequence[RejectedRestart]
    ) -> Restart | None:
        spent = sum(self._work(earlier.restart) for earlier in rejected)
        for wanted in restarts:
            found = self._within(wanted, self._limit(wanted) - spent)
            share = (found.epochs - found.trained) / (wanted.epochs - wanted.trained)
            if share >= SMALLEST_USEFUL_SHARE:
                return found
        return None

    def _limit(self, restart: Restart) -> float:
        """Gives the whole allowance to a later stage, and to what has worked before."""
        return self._allowance if restart.stage_ends or restart == self._worked else self._wager

    def _affordable(self, restart: Restart) -> float:
        """Gives the epochs of a restart that the whole allowance pays for."""
        return self._within(restart, self._allowance).epochs

    def _as_before(self, restart: Restart) -> Restart:
        """Gives a restart the length that last passed at its cut, if that was longer."""
        worked = self._worked
        if worked is None or worked.cut != restart.cut or worked.epochs < restart.epochs:
            return restart
        is_whole = self._has_recipe and worked.epochs >= self._recipe.epochs
        return restart if is_whole else worked

    @cached_property
    def _top(self) -> Restart:
        if self._reads_subjects:  # the items' embeddings hold most of what a person taught
            return self._short
        cut = min(map(highest_clean_cut, self._probing), key=lambda clean: len(clean.lower))
        cut = with_a_margin(self._suite.attacker, cut)
        if self._worked and self._worked.cut.lower and self._worked.cut.lower < cut.lower:
            cut = self._worked.cut
        return self._as_before(Restart(cut, self._first_epochs))

    @cached_property
    def _augment(self) -> list[Augmentation] | None:
        return None if self._has_recipe else estimated_augmentation(self._probing[0].context)

    @cached_property
    def _overhead(self) -> float:
        """The work of caching the features, and of attacks that an exact result does not need."""
        trained, run = self._suite.attacker.training_work
        attacks = 0 if self._suite.policy == "outputs" else 2 * (trained + INFERENCE * run)
        return INFERENCE * self._rows + attacks

    def _work(self, restart: Restart) -> float:
        overhead = self._overhead if restart.cut.lower and not restart.stage_ends else 0
        return (restart.epochs - restart.trained) * self._rows * restart.cut.share + overhead

    def _within(self, restart: Restart, work: float) -> Restart:
        """Shortens a restart's last stage to fit into `work`, at most to a hundredth."""
        fixed = self._work(replace(restart, epochs=restart.trained))
        share = max((work - fixed) / max(self._work(restart) - fixed, 1), 0.01)
        if share >= 1:
            return restart
        return replace(restart, epochs=restart.trained + share * (restart.epochs - restart.trained))


def _last_restart(
    algorithms: Sequence[Mapping[str, Any]], cuts: Sequence[LayerCut]
) -> Restart | None:
    """Gives the first restart or retraining among earlier reports' `algorithm`, as one stage."""
    by_layer = {cut.layer: cut for cut in cuts}
    for settings in algorithms:
        if settings["name"] == "retrain":
            return Restart(cuts[0], settings["epochs"] * (settings.get("fraction") or 1))
        if settings["name"] == "restart_top" and settings["layer"] in by_layer:
            return Restart(by_layer[settings["layer"]], settings["epochs"])
    return None
