"""Plans the candidates that really remove: the upper layers again, then a short retraining."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from unlearnd.contracts.methods import ASSUMED_RECIPE, RestartTop, Retrain
from unlearnd.contracts.report import Verdict
from unlearnd.engine.audit import CheckSuite
from unlearnd.engine.auto.budget import SMALLEST_USEFUL_SHARE
from unlearnd.engine.auto.cut import highest_clean_cut
from unlearnd.engine.methods.retrain import shortened
from unlearnd.engine.models.dataflow import Cut
from unlearnd.engine.models.work import INFERENCE
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.short_recipe import short_recipe

_SHARE_FOR_CLASSES, _SHARE_FOR_ROWS = 0.08, 0.15
"""A short retraining's share of the recipe's work. Rows get more: they leave the task no easier."""
_TOP_SHARE_OF_SHORT = 0.5
"""The upper layers go first if, with their features and audit, they cost at most this share of a
short retraining. A new top can find what the probes did not, and a miss is paid on top."""
_LONGER = 3


@dataclass(frozen=True)
class Rung:
    """One candidate: where it restarts the network, and for how long it trains."""

    cut: Cut
    epochs: float
    rate: float = 1.0
    """A share of the usual learning rate."""


@dataclass(frozen=True)
class Climbed:
    """A rung that was tried and not accepted."""

    rung: Rung
    verdict: Verdict | None = None
    """`None` if its utility was too low to go on to a verdict, or it diverged."""
    utility_loss: float | None = None
    """`None` if it diverged."""


class Ladder:
    """Proposes rungs within an allowance of work. The full retraining is not one of them."""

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
        self._short = Rung(suite.attacker.cuts[0], epochs)
        self.lacks_power = False
        """Whether a cheaper rung was left out because nothing that is not exact could pass."""

    def params(self, rung: Rung) -> RestartTop | Retrain:
        """Gives the method that trains a rung."""
        optimizer, lr = self._settings.optimizer, self._settings.lr * rung.rate
        if not self._may_retrain or rung.cut.lower:
            return RestartTop(layer=rung.cut.layer, epochs=rung.epochs, optimizer=optimizer, lr=lr)
        return shortened(self._recipe, self._settings.model_copy(update={"lr": lr}), rung.epochs)

    def next(self, climbed: Sequence[Climbed]) -> Rung | None:
        """Proposes the next rung, or `None` to give up. There is always a first."""
        left = self._allowance - sum(self._work(earlier.rung) for earlier in climbed)
        if not climbed:
            return self._within(self._first(), left)
        for rung in self._after(climbed):
            affordable = self._within(rung, left)
            if affordable.epochs >= SMALLEST_USEFUL_SHARE * rung.epochs:
                return affordable
        return None

    def _first(self) -> Rung:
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

    def _affordable(self, rung: Rung) -> float:
        """Gives the epochs of a rung that the whole allowance pays for."""
        return self._within(rung, self._allowance).epochs

    def _after(self, climbed: Sequence[Climbed]) -> list[Rung]:
        """Lists what is worth trying after a miss, the most promising first."""
        last = climbed[-1]
        tried = [earlier.rung.cut for earlier in climbed]
        deeper = [self._short] if self._short.cut not in tried else []
        if self._may_retrain:
            return deeper or (self._untried_top(tried) if self._suite.has_power() else [])
        same_cut = [earlier for earlier in climbed if earlier.rung.cut == last.rung.cut]
        again = []
        if last.utility_loss is None:
            again = [Rung(last.rung.cut, last.rung.epochs, 0.25)] if len(same_cut) == 1 else []
        elif last.verdict in (None, "passed") and _is_gaining(same_cut):
            longer = (min(n * last.rung.epochs, self._recipe.epochs) for n in (_LONGER, 2))
            again = [Rung(last.rung.cut, e, last.rung.rate) for e in longer if e > last.rung.epochs]
        if any(earlier.verdict == "passed" for earlier in climbed):
            return again
        return again + deeper + self._untried_top(tried)

    def _untried_top(self, tried: Sequence[Cut]) -> list[Rung]:
        """Offers the upper layers, which may keep the utility that a fresh start could not."""
        return [self._top] if self._top.cut not in tried else []

    @cached_property
    def _top(self) -> Rung:
        cut = highest_clean_cut(self._suite.attacker)
        longest = max(self._short.epochs, self._recipe.epochs / _LONGER)
        return Rung(cut, min(self._short.epochs / max(cut.share, 0.01), longest))

    @cached_property
    def _overhead(self) -> float:
        """The work of caching the features, and of attacks that an exact result does not need."""
        trained, run = self._suite.attacker.training_work
        attacks = 0 if self._suite.policy == "outputs" else 2 * (trained + INFERENCE * run)
        return INFERENCE * self._rows + attacks

    def _work(self, rung: Rung) -> float:
        return rung.epochs * self._rows * rung.cut.share + self._overhead * bool(rung.cut.lower)

    def _within(self, rung: Rung, work: float) -> Rung:
        """Shortens a rung to fit into `work`, at most to a hundredth."""
        fixed = self._work(Rung(rung.cut, 0))
        share = (work - fixed) / max(self._work(rung) - fixed, 1)
        return Rung(rung.cut, rung.epochs * min(1.0, max(share, 0.01)), rung.rate)


def _is_gaining(climbed: Sequence[Climbed]) -> bool:
    """Tells whether to train longer: after the first miss, or if the last try halved the loss."""
    losses = [earlier.utility_loss for earlier in climbed if earlier.utility_loss is not None]
    return len(losses) == 1 or 0 < losses[-1] < losses[-2] / 2
