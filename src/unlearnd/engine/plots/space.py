"""Plots the decision space: true regions for 2-D inputs, else t-SNE of the last hidden layer."""

from dataclasses import replace

import numpy as np

from unlearnd.contracts.columns import NumberColumn
from unlearnd.contracts.plots import Axis, Points, Side, SpacePlot
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.plots.projection import project
from unlearnd.engine.plots.sides import Sides, first_distinct, rounded, touched_classes
from unlearnd.engine.training.inference import predict

MOST_COLOURS = 10
GRID = 100
_RETAINED_ROWS, _FORGET_ROWS = 150, 50


def space_plot(context: AuditContext, sides: Sides) -> SpacePlot:
    """Places a sample of retain and forget rows in a plane, with each side's predictions."""
    models = {side: each[0] for side, each in sides.items()}
    targets, partition = context.dataset.targets, context.partition
    classes = _coloured_classes(context, models["unlearned"])
    measured, retained, forget = (
        rows[np.isin(targets[rows], classes)]
        for rows in (context.reported_retain, partition.retain, partition.forget)
    )
    # The report has the predictions for `measured` already.
    retained = sample(measured if len(measured) >= _RETAINED_ROWS else retained, _RETAINED_ROWS)
    forget = sample(forget, _FORGET_ROWS)
    rows = np.concatenate([retained, forget])
    places: dict[Side, Floats] = {}
    regions = plane = None
    if axes := _axes(context.original):
        inputs = context.original.rows.inputs[rows].astype(np.float64)
        low, high = _bounds(inputs)
        places = dict.fromkeys(models, (inputs - low) / (high - low))
        regions = {side: _regions(model, low, high) for side, model in models.items()}
        x, y = (
            Axis(name=axis.name, low=a * axis.std + axis.mean, high=b * axis.std + axis.mean)
            for axis, a, b in zip(axes, low, high, strict=True)
        )
        plane = x, y
    else:
        for side, model in models.items():  # the original comes first, and lays out the others
            places[side] = project(model.rough_features(rows), places.get("original"))
    return SpacePlot(
        classes=classes.tolist(),
        labels=targets[rows].tolist(),
        forgotten=[False] * len(retained) + [True] * len(forget),
        rows=rows.tolist(),
        points={
            side: Points(
                x=rounded(places[side][:, 0]),
                y=rounded(places[side][:, 1]),
                predicted=model.predicted(rows).tolist(),
            )
            for side, model in models.items()
        },
        regions=regions,
        axes=plane,
    )


def _axes(model: Predictions) -> list[NumberColumn]:
    """Returns the model's two numeric input columns, or an empty list if its input is otherwise."""
    if tuple(model.rows.inputs.shape[1:]) != (2,) or model.model.takes_tokens:
        return []
    columns = model.model.preprocessing.columns or [NumberColumn(name=f"x{n}") for n in (0, 1)]
    numbers = [column for column in columns if isinstance(column, NumberColumn)]
    return numbers if len(numbers) == 2 else []


def _coloured_classes(context: AuditContext, unlearned: Predictions) -> Index:
    """Chooses the classes that lose rows, those now predicted for the rows, then the largest."""
    targets, partition = context.dataset.targets, context.partition
    touched = touched_classes(context)[: MOST_COLOURS // 2]
    rows = sample(partition.forget[np.isin(targets[partition.forget], touched)], 1000)
    given = unlearned.predicted(rows)

    def by_count(classes: Index) -> Index:
        distinct, counts = np.unique(classes, return_counts=True)
        return distinct[np.argsort(-counts, kind="stable")]

    receivers = by_count(given[given < len(context.dataset.summary.classes)])
    return first_distinct(
        touched, receivers, by_count(targets[partition.retain]), most=MOST_COLOURS
    )


def _bounds(inputs: Floats) -> tuple[Floats, Floats]:
    low, high = inputs.min(0), inputs.max(0)
    margin = np.where(high > low, 0.06 * (high - low), np.maximum(1, np.abs(low) / 100))
    return low - margin, high + margin


def _regions(model: Predictions, low: Floats, high: Floats) -> list[list[int]]:
    centres = (np.arange(GRID) + 0.5) / GRID
    grid = low + np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2) * (high - low)
    cells = np.arange(len(grid))
    rows = replace(model.rows, inputs=grid, targets=np.zeros_like(cells), index=cells)
    return predict(model.model, rows).argmax(1).reshape(GRID, GRID).tolist()
