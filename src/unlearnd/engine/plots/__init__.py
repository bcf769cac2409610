"""Computes a report's plot data from the audit's predictions and small samples of rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.plots import PlotName, Plots, RowPlots
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.plots.attention import attention_plot
from unlearnd.engine.plots.classes import class_plot
from unlearnd.engine.plots.membership import entropy_plot, roc_plot
from unlearnd.engine.plots.sides import NoPlot, Sides, sides_of
from unlearnd.engine.plots.space import space_plot

Plot = TypeVar("Plot")

_NEEDS_CLASSES = "It needs one class for each row."
_NOT_ASKED_FOR = 'They are made on request: send `"attention_maps": true` with the deletion.'


def make_plots(
    context: AuditContext,
    model: Predictions,
    *,
    attention_maps: bool = False,
    requests: Sequence[Index] = (),
) -> tuple[Plots, RowPlots]:
    """Returns the aggregate plots and the plots of single rows. The forget set must not be empty.

    A plot that cannot be made is left out, with the reason in `Plots.missing`. Each of the
    `requests`, given by its rows, gets some of the pictures.
    """
    sides = sides_of(context, model)
    missing: dict[PlotName, str] = {}

    def tried(name: PlotName, plot: Callable[[AuditContext, Sides], Plot]) -> Plot | None:
        try:
            return None if name in missing else plot(context, sides)
        except NoPlot as reason:
            missing[name] = str(reason)
        except (RuntimeError, ValueError, IndexError, Diverged) as error:
            # A failed plot must not fail the deletion. The error's text might quote a row.
            missing[name] = f"This model does not allow it ({type(error).__name__})."
        return None

    if not context.task.has_classes:
        missing |= dict.fromkeys(("classes", "space"), _NEEDS_CLASSES)
        if attention_maps:
            missing["attention"] = _NEEDS_CLASSES
    elif not attention_maps and len(context.dataset.summary.input_shape) == 3:
        missing["attention"] = _NOT_ASKED_FOR
    rows = RowPlots(
        space=tried("space", space_plot),
        attention=tried("attention", partial(attention_plot, requests=requests))
        if attention_maps
        else None,
    )
    plots = Plots(
        classes=tried("classes", class_plot),
        entropy=tried("entropy", entropy_plot),
        roc=tried("roc", roc_plot),
        attention_maps=attention_maps,
        missing=missing,
    )
    return plots, rows
