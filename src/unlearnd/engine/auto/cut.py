"""Chooses the cut for `restart_top` by what the layers below it leak.

Frozen layers leak exactly what they leaked before, so one pass and a few linear fits give a first
cut. New layers read more than a linear fit does, so each of their stages is tested as well.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unlearnd.engine.audit.attacks.attacker import Attacker
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import Z
from unlearnd.engine.models.dataflow import LayerCut

_MOST_PROBED_CUTS = 12
_MOST_ERRORS = 1.96
"""A signal counts from this many standard errors: one-sided, at 5% over the two tests."""
_MOST_LEAKED = 0.2
"""The share of the original's signal that new layers may show before the cut is lowered."""
_STAND_INS = 2000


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
        if all(signal.size < (Z if place else _MOST_ERRORS) * signal.error for signal in signals):
            return inner[max(0, place - 1)]
    return first


def with_stand_ins(context: AuditContext) -> AuditContext:
    """Puts retained rows in the place of removed classes, to learn which layers memorise.

    A class has few held-out rows, and the verdict needs them all.
    """
    retain = context.partition.retain
    members = sample(retain, min(_STAND_INS, len(retain) // 2))
    partition = replace(context.partition, forget=members, retain=np.setdiff1d(retain, members))
    held_out = context.held_out & ~partition.excluded
    return replace(context, partition=partition, held_out=held_out, baselines=[], pool=None)


def leaks(attacker: Attacker, model: Predictions) -> bool:
    """Tells whether a model's own scores show too much of the original's signal."""
    if not attacker.has_enough_rows:
        return False
    whole = max(signal.z_score for signal in attacker.output_signals(attacker.context.original))
    left = max(signal.size / signal.error for signal in attacker.output_signals(model))
    return left > max(_MOST_ERRORS, _MOST_LEAKED * whole)


def lower_cut(cuts: Sequence[LayerCut], leaking: LayerCut) -> LayerCut:
    """Gives the cut that restarts about twice as much of the network as one that leaked."""
    below = cuts[: cuts.index(leaking)]
    return min(below, key=lambda cut: abs(cut.share - 2 * leaking.share))
