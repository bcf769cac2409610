"""Plans `auto`'s candidates that reinitialise and train the upper layers, or the whole network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unlearnd.contracts.methods import ASSUMED_RECIPE, RestartTop, Retrain
from unlearnd.contracts.report import Verdict
from unlearnd.engine.audit import CheckSuite
from unlearnd.engine.auto.budget import SMALLEST_USEFUL_SHARE
from unlearnd.engine.auto.cut import highest_clean_cut
from unlearnd.engine.methods.retrain import shortened
from unlearnd.engine.models.dataflow import LayerCut
from unlearnd.engine.models.work import INFERENCE
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.short_recipe import short_recipe

_SHARE_FOR_CLASSES, _SHARE_FOR_ROWS = 0.08, 0.15
"""A short retraining's share of the recipe's work. Removing a class makes the task easier."""
_TOP_SHARE_OF_SHORT = 0.5
"""Restarting the upper layers is tried first if it costs at most this share of a short retraining,
audit included. It may be rejected, and then both are paid for."""
_LONGER = 3


@dataclass(frozen=True)
class Restart:
    """One candidate: where it restarts the network, and for how long it trains."""

    cut: LayerCut
    epochs: float
    rate: float = 1.0
    """A share of the usual learning rate."""


@dataclass(frozen=True)
class RejectedRestart:
    """A restart that was tried and not accepted."""

    restart: Restart
    verdict: Verdict | None = None
    """`None` if its utility was too low to go on to a verdict, or it diverged."""
    utility_loss: float | None = None
    """`None` if it diverged."""


class RestartPlanner:
    """Proposes restarts within an allowance of work. The full retraining is not one of them."""

    def __init__(
        self, suite: CheckSuite, inputs: UnlearningInputs, allowance: float, *, may_retrain: bool
    ) -> None:
        self._suite, self._allowance, self._may_retrain = suite, allowance, may_retrain
        self._recipe, self._rows = inputs.factory.recipe or ASSUMED_RECIPE, len(inputs.retain)
        self._settings, step_cost = short_recipe(suite.context.original.model, inputs)
        whole_classes = suite.context.partition.only_whole_classes
        share = (_SHARE_FOR_CLASSES if whole_classes else _SHARE_FOR_ROWS) / step_cost
        enough = RestartTop().min_steps / inputs.retain.batch_count(self._recipe.batch_size)
        epochs = min(max(share * self._recipe.epochs, enough), self._recipe.epochs)
        self._short = Restart(suite.attacker.cuts[0], epochs)
        self.lacks_power = False
        """Whether a cheaper restart was skipped because no attack could show that it forgot."""

    def params(self, restart: Restart) -> RestartTop | Retrain:
        """Gives the method that trains a restart."""
        optimizer, lr = self._settings.optimizer, self._settings.lr * restart.rate
        if not self._may_retrain or restart.cut.lower:
            return RestartTop(
                layer=restart.cut.layer, epochs=restart.epochs, optimizer=optimizer, lr=lr
            )
        return shortened(self._recipe, self._settings.model_copy(update={"lr": lr}), restart.epochs)

    def next(self, rejected: Sequence[RejectedRestart]) -> Restart | None:
        """Proposes the next restart, or `None` to give up. There is always a first."""
        left = self._allowance - sum(self._work(earlier.restart) for earlier in rejected)
        if not rejected:
            return self._within(self._first(), left)
        for restart in self._after(rejected):
            affordable = self._within(restart, left)
            if affordable.epochs >= SMALLEST_USEFUL_SHARE * restart.epochs:
                return affordable
        return None

    def _first(self) -> Restart:
        short = self._short
        if not self._may_retrain and self._affordable(short) < SMALLEST_USEFUL_SHARE * short.epochs:
            if self._overhead >= self._allowance:  # it would leave a new top untrained
                return short
            return max(self._top, short, key=self._affordable)
        most = _TOP_SHARE_OF_SHORT * self._work(short)
        if self._overhead >= most:  # saves the probing
            return short
        top = self._within(self._top, most)
        is_cheaper = top.epochs >= short.epochs
        self.lacks_power = is_cheaper and not self._suite.has_power()
        return top if is_cheaper and not self.lacks_power else short

    def _affordable(self, restart: Restart) -> float:
        """Gives the epochs of a restart that the whole allowance pays for."""
        return self._within(restart, self._allowance).epochs

    def _after(self, rejected: Sequence[RejectedRestart]) -> list[Restart]:
        """Lists what is worth trying after a rejection, the most promising first."""
        last = rejected[-1]
        restart = last.restart
        tried = [earlier.restart.cut for earlier in rejected]
        deeper = [self._short] if self._short.cut not in tried else []
        if self._may_retrain:
            return deeper or (self._untried_top(tried) if self._suite.has_power() else [])
        same_cut = [earlier for earlier in rejected if earlier.restart.cut == restart.cut]
        again = []
        if last.utility_loss is None:
            again = [replace(restart, rate=0.25)] if len(same_cut) == 1 else []
        elif last.verdict in (None, "passed") and _is_gaining(same_cut):
            longer = (min(n * restart.epochs, self._recipe.epochs) for n in (_LONGER, 2))
            again = [replace(restart, epochs=e) for e in longer if e > restart.epochs]
        if any(earlier.verdict == "passed" for earlier in rejected):
            return again
        return again + deeper + self._untried_top(tried)

    def _untried_top(self, tried: Sequence[LayerCut]) -> list[Restart]:
        """Proposes to restart only the upper layers, which may lose less utility than all."""
        return [self._top] if self._top.cut not in tried else []

    @cached_property
    def _top(self) -> Restart:
        cut = highest_clean_cut(self._suite.attacker)
        longest = max(self._short.epochs, self._recipe.epochs / _LONGER)
        return Restart(cut, min(self._short.epochs / max(cut.share, 0.01), longest))

    @cached_property
    def _overhead(self) -> float:
        """The work of caching the features, and of attacks that an exact result does not need."""
        trained, run = self._suite.attacker.training_work
        attacks = 0 if self._suite.policy == "outputs" else 2 * (trained + INFERENCE * run)
        return INFERENCE * self._rows + attacks

    def _work(self, restart: Restart) -> float:
        overhead = self._overhead * bool(restart.cut.lower)
        return restart.epochs * self._rows * restart.cut.share + overhead

    def _within(self, restart: Restart, work: float) -> Restart:
        """Shortens a restart to fit into `work`, at most to a hundredth."""
        fixed = self._work(Restart(restart.cut, 0))
        share = (work - fixed) / max(self._work(restart) - fixed, 1)
        return Restart(restart.cut, restart.epochs * min(1.0, max(share, 0.01)), restart.rate)


def _is_gaining(rejected: Sequence[RejectedRestart]) -> bool:
    """Tells whether to train longer: after the first try, or if the last one halved the loss."""
    losses = [earlier.utility_loss for earlier in rejected if earlier.utility_loss is not None]
    return len(losses) == 1 or 0 < losses[-1] < losses[-2] / 2
