"""Runs the attacks on a model, and measures the membership signal that each finds."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import fmean
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from unlearnd.contracts.checks import TAIL
from unlearnd.contracts.errors import Diverged
from unlearnd.data.arrays import Floats, Mask
from unlearnd.engine.audit.attacks import finetuning, probes
from unlearnd.engine.audit.attacks.rows import AttackRows
from unlearnd.engine.audit.comparison import MemberComparison
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import midranks, null_shift
from unlearnd.engine.models.classifier import with_head
from unlearnd.engine.models.dataflow import LayerCut, trace
from unlearnd.engine.tasks import Scores

POWER_ERRORS = 7.0
"""An attack has power if the original's signal is this many standard errors.

With less, a model without any signal could seldom show that less than half is left.
"""
_WORTH_TRAINING_ERRORS = 3.0
_HARDEST_SHARE = 0.3
_MOST_BASELINES = 3
_MOST_DRIFT = 0.3
"""A layer counts as kept if its weights have moved by at most this share of their norm."""
_CONFIDENCE = "attack_confidence"
_EARLIER, _KEPT = "attack_refit_earlier", "attack_refit_kept"


class Signal(NamedTuple):
    """How far an attack's AUC or tail gap lies from that of a model that never saw the rows."""

    size: float
    error: float
    expected: float
    """That model's value: an AUC of one half or no gap, unless reference models show the two groups
    to differ."""
    test: str = "AUC of a membership test on the forget rows"

    @property
    def z_score(self) -> float:
        """The signal in standard errors, on either side: too low an AUC gives rows away too."""
        return abs(self.size) / self.error


_ByModel = WeakKeyDictionary[Predictions, dict[str, Scores]]
_Test = Callable[[MemberComparison, Floats], Signal]


@dataclass(frozen=True)
class AttackScores:
    """The scores that attacks gave each model. Attackers on the same rows can share them."""

    probed: _ByModel = field(default_factory=WeakKeyDictionary)
    trained: _ByModel = field(default_factory=WeakKeyDictionary)


def counterpart(name: str) -> str:
    """Names the attack that stands for this one on a model that keeps no layer of the original."""
    return name.replace(_KEPT, _EARLIER)


class Attacker:
    """Attacks models on one context's rows, and remembers the scores of each."""

    def __init__(self, context: AuditContext, known: AttackScores | None = None) -> None:
        self.context, self.rows = context, AttackRows(context)
        self.baselines = context.baselines[:_MOST_BASELINES]
        self._everything = self.rows.compare()
        known = known or AttackScores()
        self._scores, self._trained = known.probed, known.trained

    @cached_property
    def cuts(self) -> list[LayerCut]:
        """Where the network can be cut, from its input upwards."""
        original = self.context.original
        return trace(original.model, original.rows.example()).cuts

    @cached_property
    def has_enough_rows(self) -> bool:
        """Whether even a perfect attack could have power."""
        perfect = self.rows.is_member.astype(np.float64)
        shuffled = np.random.Generator(np.random.PCG64(0)).random(len(perfect))
        return bool(self._everything) and auc_signal(self._everything, perfect).size >= (
            POWER_ERRORS * auc_signal(self._everything, shuffled).error
        )

    def probe_scores(self, model: Predictions) -> dict[str, Scores]:
        """Gives the tested rows' scores under the attacks that only read the model."""
        if model not in self._scores:
            layers = self._probed_layers(model)
            hidden, *lower = probes.read_features(model, self.rows, list(layers.values()))
            self._scores[model] = {
                _CONFIDENCE: model.scores(self.rows.tested),
                "attack_refit_head": probes.probe(model, self.rows, hidden, probes.logistic),
            } | {
                name: probes.probe(model, self.rows, x, probes.discriminant)
                for name, x in zip(layers, lower, strict=True)
            }
        return self._scores[model]

    def _probed_layers(self, model: Predictions) -> dict[str, str]:
        """Names the layers whose inputs are probed: the last hidden one, and the first new one."""
        head = with_head(model.model).output_path
        inner = [cut for cut in self.cuts[1:] if cut.layer != head]
        if not inner:
            return {}
        before, after = (m.model.network.state_dict() for m in (self.context.original, model))
        moved = {
            key
            for key, weight in before.items()
            if weight.ndim > 1
            and weight.is_floating_point()
            and (after[key] - weight).norm() > _MOST_DRIFT * weight.norm()
        }
        kept = [cut for cut in inner if cut.lower.isdisjoint(moved)]
        return {_EARLIER: inner[-1].layer} | (
            {_KEPT: kept[-1].layer} if 0 < len(kept) < len(inner) else {}
        )

    @cached_property
    def training_attacks(self) -> list[str]:
        """The attacks that train the network. They run only in a `final` context.

        They are also left out where the probes find next to nothing in the original, since no
        model can then pass.
        """
        context = self.context
        probed = self.probe_scores(context.original)
        found = max(signal.z_score for signal in self._signals(probed).values())
        if not context.final or found < _WORTH_TRAINING_ERRORS:
            return []
        has_scattered_rows = not context.partition.only_whole_classes
        return ["attack_finetune", *["attack_finetune_retained"] * has_scattered_rows]

    @property
    def training_work(self) -> tuple[int, int]:
        """How many rows the training attacks train one model on, and how many they run it on."""
        if not self.has_enough_rows:
            return 0, 0
        on_retained = not self.context.partition.only_whole_classes
        trainings = len(list(self.rows.folds())) + on_retained
        steps = trainings * finetuning.STEPS
        return steps * finetuning.BATCH_SIZE, (1 + on_retained) * len(self.rows.tested)

    def _training_scores(self, model: Predictions) -> dict[str, Scores]:
        classes = self.context.classes_removed_with(self.context.partition.forget)
        scores = self._trained.setdefault(model, {})
        for name in (name for name in self.training_attacks if name not in scores):
            with suppress(Diverged):
                scores[name] = (
                    finetuning.finetune(model, self.rows, classes)
                    if name == "attack_finetune"
                    else finetuning.finetune_on_retained(model, self.rows)
                )
        return {name: scores[name] for name in self.training_attacks if name in scores}

    def signals(self, model: Predictions) -> dict[str, Signal]:
        """Measures each attack's signal by each test. One whose training diverged is missing."""
        return self._signals(self.probe_scores(model) | self._training_scores(model))

    def layer_signals(self, model: Predictions, cuts: Sequence[LayerCut]) -> Iterator[list[Signal]]:
        """Yields the signals of a probe on each cut's features. Each is fitted when asked for."""
        _, *features = probes.read_features(model, self.rows, [cut.layer for cut in cuts])
        for x in features:
            scores = probes.probe(model, self.rows, x, probes.discriminant)
            yield self._raw_signals(scores.confidence)

    def output_signals(self, model: Predictions) -> dict[str, Signal]:
        """Gives the signals in the model's own scores, which need no fitting."""
        signals = self._raw_signals(model.scores(self.rows.tested).confidence)
        return dict(zip((_CONFIDENCE, _CONFIDENCE + TAIL), signals, strict=False))

    def separation(self, model: Predictions) -> float:
        """Gives the standard errors by which a model's features tell members from non-members.

        This is a classifier two-sample test (Lopez-Paz and Oquab, 2017).
        """
        if not self.has_enough_rows:
            return 0
        signal = auc_signal(self._everything, probes.likeness_to_members(model, self.rows))
        # Each fold's head is fitted on the other, so both folds repeat one chance result.
        return signal.size / (signal.error * math.sqrt(2))

    def _raw_signals(self, confidence: Floats) -> list[Signal]:
        tests = (auc_signal, _tail) if self._everything.has_a_tail else (auc_signal,)
        return [test(self._everything, confidence) for test in tests]

    def _scores_of(self, name: str, model: Predictions) -> Floats | None:
        probed = self.probe_scores(model)
        scores = probed.get(counterpart(name)) or self._training_scores(model).get(name)
        return None if scores is None else scores.confidence

    def _signals(self, scores: dict[str, Scores]) -> dict[str, Signal]:
        """Tests each attack's scores by their AUC and, with enough rows, by their tail.

        The AUC is of the raw or the calibrated scores, whichever find more in the original.
        """
        pool, signals = self.context.pool, {}
        for name, (_, _, confidence) in scores.items():
            references = [s for b in self.baselines if (s := self._scores_of(name, b)) is not None]
            if not references and pool is not None:
                references = [pool.confidence[self.rows.tested]]
            measure: Callable[[Floats], Signal] = partial(self._plain, auc_signal, references)
            if references and (before := self._scores_of(name, self.context.original)) is not None:
                ways = [measure, *self._calibrations(references)]
                measure = max(ways, key=lambda way: way(before).z_score)
            signals[name] = measure(confidence)
            if self._everything.has_a_tail:
                signals[name + TAIL] = self._plain(_tail, references, confidence)
        return signals

    def _plain(self, test: _Test, references: list[Floats], confidence: Floats) -> Signal:
        signal = test(self._everything, confidence)
        gaps = [test(self._everything, reference) for reference in references]
        if gaps and (shift := null_shift([g.size for g in gaps], fmean(g.error for g in gaps))):
            error = signal.error * math.sqrt(1 + 1 / len(gaps))
            return Signal(signal.size - shift, error, signal.expected + shift, signal.test)
        return signal

    def _calibrations(self, references: list[Floats]) -> Iterator[Callable[[Floats], Signal]]:
        """Yields tests that first take out what the reference models explain of the scores.

        One is on all rows. The other is on those that the references find hardest, where
        memorising shows most.
        """
        reference = np.mean([midranks(scores) for scores in references], axis=0)

        def calibrated(confidence: Floats, among: Mask, comparison: MemberComparison) -> Signal:
            ranks = midranks(confidence)
            slope = np.polyfit(reference[among], ranks[among], 1)[0]
            rows = "forget rows" if among.all() else "hardest forget rows"
            return auc_signal(comparison, ranks - slope * reference)._replace(
                test=f"AUC of a calibrated test on the {rows}"
            )

        for share in (1, _HARDEST_SHARE):
            among = reference <= np.quantile(reference, share)
            if (comparison := self.rows.compare(among)) and np.ptp(reference[among]):
                yield partial(calibrated, among=among, comparison=comparison)


def auc_signal(comparison: MemberComparison, scores: Floats) -> Signal:
    """Tests the scores of all tested rows by their AUC."""
    gap = comparison.auc(scores[comparison.index])
    # Tied scores have no spread, and few rows are not normally distributed.
    return Signal(gap.size, max(gap.error, comparison.one_row), 0.5)


def _tail(comparison: MemberComparison, scores: Floats) -> Signal:
    gap = comparison.tail(scores[comparison.index])
    test = "gap between the lowest scores of the forget rows and of held-out rows"
    return Signal(gap.size, max(gap.error, comparison.one_row), 0.0, test)
