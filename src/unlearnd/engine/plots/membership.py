"""Plots the entropy attack: forget rows against comparable held-out rows."""

import numpy as np
from sklearn.metrics import roc_curve

from unlearnd.contracts.plots import EntropyPlot, Side
from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.engine.audit.checks.outputs import MOST_ROWS, NO_NON_MEMBERS
from unlearnd.engine.audit.comparison import MemberComparison
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.plots.sides import NoPlot, Sides, rounded

_FEWEST_BINS, _MOST_BINS = 8, 20
_LEAST_ENTROPY = 1e-12
_FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)


def _comparison(context: AuditContext) -> MemberComparison:
    among = ~context.held_out
    among[sample(np.flatnonzero(context.held_out), 5 * MOST_ROWS)] = True
    if not (comparison := context.compare(sample(context.partition.forget, MOST_ROWS), among)):
        raise NoPlot(NO_NON_MEMBERS)
    return comparison


def entropy_plot(context: AuditContext, sides: Sides) -> EntropyPlot:
    """Computes each side's histograms of prediction entropy, for forget and held-out rows."""
    comparison = _comparison(context)
    entropies = {
        side: np.array([-model.scores(comparison.index).certainty for model in models])
        for side, models in sides.items()
    }
    low = max(_LEAST_ENTROPY, min(np.quantile(values, 0.05) for values in entropies.values()))
    high = max(100 * _LEAST_ENTROPY, *(values.max() for values in entropies.values()))
    fewer_rows = min(comparison.is_member.sum(), (~comparison.is_member).sum())
    bins = int(np.clip(2 * np.sqrt(fewer_rows), _FEWEST_BINS, _MOST_BINS))
    # A confident model's entropies span many powers of ten, and would all share one even bin.
    logarithmic = bool(high > 50 * low)
    edges = np.geomspace(low, high, bins + 1) if logarithmic else np.linspace(0, high, bins + 1)

    def histograms(rows: Mask) -> dict[Side, list[float]]:
        def of(values: Floats) -> Floats:
            own = np.searchsorted(edges[1:-1], values[rows], "right")
            return np.asarray(np.bincount(own, comparison.weights[rows], bins), dtype=np.float64)

        return {
            side: rounded(np.mean([of(values) for values in each], axis=0))
            for side, each in entropies.items()
        }

    return EntropyPlot(
        edges=[float(f"{edge:.4g}") for edge in edges],
        logarithmic=logarithmic,
        forget_rows=int(comparison.is_member.sum()),
        held_out_rows=int((~comparison.is_member).sum()),
        forget=histograms(comparison.is_member),
        held_out=histograms(~comparison.is_member),
    )


def roc_plot(context: AuditContext, sides: Sides) -> dict[Side, list[float]]:
    """Computes each side's ROC curve, as true positive rates at 101 even false positive rates."""
    comparison = _comparison(context)
    strata = context.strata[comparison.index]
    curves: dict[Side, list[float]] = {}
    for side, models in sides.items():
        scores = (model.scores(comparison.index).certainty for model in models)
        each = [_roc(values, comparison.is_member, strata) for values in scores]
        curves[side] = rounded(np.mean(each, axis=0))
    return curves


def _roc(scores: Floats, is_member: Mask, strata: Index) -> Floats:
    """Averages the strata's ROC curves by their members, so that the area is the report's AUC."""
    names, members = np.unique(strata[is_member], return_counts=True)
    curves = []
    for rows in (strata == name for name in names):
        false_positives, true_positives, _ = roc_curve(is_member[rows], scores[rows])
        # The offset takes the top of a vertical step, whichever way its rate was rounded.
        curves.append(np.interp(_FALSE_POSITIVE_RATES + 1e-9, false_positives, true_positives))
    return np.asarray(np.average(curves, axis=0, weights=members))
