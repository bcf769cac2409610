"""Helpers for all plots. A side is the original model, the unlearned one or the baselines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unlearnd.contracts.plots import Side
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions

_MOST_OF_A_REQUEST = 6
_MOST_OF_A_RUN = 60

Sides = dict[Side, Sequence[Predictions]]
"""Each side's models. Aggregate plots average them, and plots of single rows show the first."""


class NoPlot(Exception):
    """Raised when a plot does not apply. The report shows its message as the reason."""


def sides_of(context: AuditContext, model: Predictions) -> Sides:
    """Groups the models to compare: the original, the unlearned one and any baselines."""
    sides: Sides = {"original": [context.original], "unlearned": [model]}
    if context.baselines:
        sides["baseline"] = context.baselines
    return sides


def rounded(values: ArrayLike) -> Any:
    """Converts an array to nested lists, rounded to the four decimals that a plot can show."""
    return np.round(np.asarray(values, dtype=np.float64), 4).tolist()


def touched_classes(context: AuditContext) -> Index:
    """Returns the classes of the forget rows, from the one that loses the largest share."""
    targets, classes = context.dataset.targets, len(context.dataset.summary.classes)
    lost = np.bincount(targets[context.partition.forget], minlength=classes)
    kept = np.bincount(targets[context.partition.retain], minlength=classes)
    order = np.argsort(-lost / np.maximum(1, lost + kept), kind="stable")
    return order[lost[order] > 0]


def first_distinct(*rankings: Index, most: int) -> Index:
    """Concatenates rankings of classes, and returns the first `most` distinct ones, sorted."""
    distinct = dict.fromkeys(np.concatenate(rankings).tolist())
    return np.array(sorted(list(distinct)[:most]), dtype=np.int64)


def rows_to_show(forget: Index, requests: Sequence[Index]) -> Index:
    """Chooses a few forget rows of each request. Of very many, only the first get one."""
    groups = [own for rows in requests if len(own := np.intersect1d(rows, forget))] or [forget]
    each = max(1, min(_MOST_OF_A_REQUEST, _MOST_OF_A_RUN // len(groups)))
    return np.unique(np.concatenate([sample(rows, each) for rows in groups[:_MOST_OF_A_RUN]]))
