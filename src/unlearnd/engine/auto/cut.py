"""Finds the cut for `restart_top` by probing the original.

Frozen layers leak exactly what they leaked before, so one pass and a few linear fits tell which
must be restarted. No candidate has to be trained for that.
"""

from unlearnd.engine.audit.attacks.attacker import Attacker
from unlearnd.engine.models.dataflow import LayerCut

_MOST_PROBED_CUTS = 8
_MOST_ERRORS = 1.645
"""Features count as leaking from this many standard errors. The limit is strict, because several
retrained layers recover about twice the signal that a linear probe does."""


def highest_clean_cut(attacker: Attacker) -> LayerCut:
    """Gives the highest cut whose features show no membership, or else the first layer.

    The last hidden layer is always restarted, since refitting only the output layer is an attack.
    """
    first, *inner = attacker.cuts[:-1] or attacker.cuts
    spacing = -(-len(inner) // _MOST_PROBED_CUTS) or 1
    cuts = inner[::-spacing]
    if not (cuts and attacker.has_enough_rows):
        return next(iter(cuts), first)
    signals = attacker.layer_signals(attacker.context.original, cuts)
    clean = (
        cut
        for cut, signal in zip(cuts, signals, strict=True)
        if signal.size < _MOST_ERRORS * signal.error
    )
    return next(clean, first)
