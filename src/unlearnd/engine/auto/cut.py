"""Chooses the cut for `restart_top` by what the layers below it leak.

Frozen layers leak exactly what they leaked before, so one pass and a few linear fits give a first
cut. New layers read more than a linear fit does, so each of their stages is tested as well.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from unlearnd.engine.audit import CheckSuite
from unlearnd.engine.audit.attacks.attacker import POWER_ERRORS, Attacker, Signal
from unlearnd.engine.audit.checks.recovery import check_recovery
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import Z
from unlearnd.engine.models.dataflow import LayerCut

_MOST_PROBED_CUTS = 12
_ALPHA = 0.05
_MOST_LEAKED = 0.2
"""The share of the original's signal that new layers may show before the cut is lowered."""
_MOST_PROBED, _CHEAP_SHARE = 0.15, 0.5
"""A probe reads less than new layers do, so its bound should be lower. That is worth restarting up
to half of a network: beyond that, the utility takes many times as long to regain."""
_AIMED_LEAK = _MOST_LEAKED / 2
_LARGEST_LEAK = 0.9  # keeps the logarithm away from zero
_STAND_INS = 2000


class Leak(NamedTuple):
    """The test that finds most in a model, and its share of the original's strongest signal."""

    check: str
    share: float


def highest_clean_cut(attacker: Attacker) -> LayerCut:
    """Gives a cut whose features show no membership, or else the first layer.

    For a margin it takes the cut below the highest that shows no clear signal. The lowest inner cut
    has no such margin, so it must show none at all. The last hidden layer is always restarted,
    since refitting only the output layer is an attack.
    """
    first, *inner = attacker.cuts[:-1] or attacker.cuts
    spacing = -(-len(inner) // _MOST_PROBED_CUTS) or 1
    cuts = inner[::-spacing]
    if not (cuts and attacker.has_enough_rows):
        return next(iter(cuts), first)
    by_cut = attacker.layer_signals(attacker.context.original, cuts)
    for cut, signals in zip(cuts, by_cut, strict=True):
        place = inner.index(cut)
        most = Z if place else _beyond_chance(len(signals))
        if all(signal.size < most * signal.error for signal in signals):
            return inner[max(0, place - 1)]
    return first


def with_a_margin(attacker: Attacker, cut: LayerCut) -> LayerCut:
    """Lowers a cut as far as its probe falls short of showing that little is left.

    A probe that finds nothing shows little where the original's own signal is weak: a fifth of that
    is then within the noise. So the probe's upper bound counts as its leak.
    """
    if not (cut.lower and attacker.has_enough_rows):
        return cut
    original = attacker.context.original
    if (whole := _strongest(attacker.signals(original))) < POWER_ERRORS:
        return cut
    [signals] = attacker.layer_signals(original, [cut])
    bound = max(0, *(signal.size / signal.error for signal in signals)) + _beyond_chance(1)
    least, wanted = (
        cut.share * _growth(bound / whole, aim) for aim in (_MOST_LEAKED, _MOST_PROBED)
    )
    needed = min(1, max(least, min(wanted, _CHEAP_SHARE)))
    downwards = attacker.cuts[attacker.cuts.index(cut) :: -1]
    return next(each for each in downwards if each.share >= needed)


def with_stand_ins(context: AuditContext) -> AuditContext:
    """Puts retained rows in the place of removed classes, to learn which layers memorise.

    A class has few held-out rows, and the verdict needs them all. Were the cut chosen on those
    alone, their luck could raise it and then pass it.
    """
    retain = context.partition.retain
    members = sample(retain, min(_STAND_INS, len(retain) // 2))
    partition = replace(context.partition, forget=members, retain=np.setdiff1d(retain, members))
    held_out = context.held_out & ~partition.excluded
    return replace(context, partition=partition, held_out=held_out, baselines=[], pool=None)


def leak_of(suite: CheckSuite, model: Predictions) -> Leak | None:
    """Measures what a model shows of the original's signal. Gives `None` if that is little enough.

    It is too much above a fifth, or where the attacks that need no training would not pass it.
    """
    attacker, is_missed = suite.attacker, False
    if not attacker.has_enough_rows:
        return None
    signals = attacker.output_signals
    if suite.policy != "outputs":
        signals = attacker.signals
        checks, residual = check_recovery(attacker, model)
        is_missed = residual is not None and any(check.outcome != "passed" for check in checks)
    whole = _strongest(signals(suite.context.original))
    found = {name: signal.z_score for name, signal in signals(model).items()}
    check = max(found, key=found.__getitem__)
    if is_missed or found[check] > max(_beyond_chance(2 * len(found)), _MOST_LEAKED * whole):
        return Leak(check, found[check] / max(whole, found[check]))
    return None


def lower_cut(cuts: Sequence[LayerCut], leaking: LayerCut, leak: float = 0) -> LayerCut:
    """Gives a cut below one that showed the share `leak` of the original's signal.

    Where that was not measured, the share of the network that is restarted doubles.
    """
    growth = _growth(leak, _AIMED_LEAK) if leak else 2
    below = cuts[: cuts.index(leaking)]
    return min(below, key=lambda cut: abs(cut.share - growth * leaking.share))


def _strongest(signals: Mapping[str, Signal]) -> float:
    return max(signal.z_score for signal in signals.values())


def _growth(leak: float, aim: float) -> float:
    """Gives the factor on the restarted share of a network that brings a leak down to `aim`.

    The leak is taken to fall exponentially with that share.
    """
    return math.log(aim) / math.log(min(leak, _LARGEST_LEAK))


def _beyond_chance(tests: int) -> float:
    """Gives the standard errors from which the largest of some one-sided signals counts."""
    return NormalDist().inv_cdf(1 - _ALPHA / tests)
