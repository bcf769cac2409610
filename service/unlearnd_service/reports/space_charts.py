"""Charts the decision space."""

from collections import defaultdict
from itertools import groupby

from unlearnd.contracts.plots import Side, SpacePlot
from unlearnd_service.reports.svg import Chart, Scale, draw_axes, shortened
from unlearnd_service.reports.words import SIDES


def colour_of(plot: SpacePlot, position: int) -> str:
    """Returns the CSS class that colours the dataset's class at `position`."""
    return f"c{plot.classes.index(position)}" if position in plot.classes else "other"


def space_charts(plot: SpacePlot) -> dict[Side, Chart]:
    """Draws the decision space of each model."""
    return {side: _space(plot, side) for side in plot.points}


def _space(plot: SpacePlot, side: Side) -> Chart:
    chart = Chart(f"{SIDES[side]}: the decision space", 230, 230)
    points = plot.points[side]
    if plot.regions and plot.axes:
        chart.height = 214
        x, y = Scale(0, 1, 48, 226), Scale(0, 1, 180, 2)
        across, up = plot.axes
        units = Scale(across.low, across.high, x.start, x.end), Scale(up.low, up.high, 180, 2)
        titles = shortened(across.name, 28), shortened(up.name, 28)
        draw_axes(chart, *units, (units[0].ticks(4), units[1].ticks(4)), titles)
        _draw_regions(chart, plot, plot.regions[side], x, y)
        classes = plot.labels  # the regions already show the predictions
    else:
        x, y = Scale(0, 1, 10, 220), Scale(0, 1, 220, 10)
        chart.add("rect", "frame", x=1, y=1, width=228, height=228)
        classes = points.predicted
    for n, forgotten in enumerate(plot.forgotten):
        style = f"point {colour_of(plot, classes[n])}" + (" forgotten" if forgotten else "")
        chart.add("circle", style, cx=x(points.x[n]), cy=y(points.y[n]), r=2.7 if forgotten else 2)
    return chart


def _draw_regions(chart: Chart, plot: SpacePlot, grid: list[list[int]], x: Scale, y: Scale) -> None:
    """Draws the decision regions: one path for each colour, made of each row's runs of cells."""
    paths: defaultdict[str, str] = defaultdict(str)
    for row, cells in enumerate(grid):
        column = 0
        for colour, run in groupby(colour_of(plot, cell) for cell in cells):
            length = len(list(run))
            paths[colour] += f"M{column} {row}h{length}v1h-{length}z"
            column += length
    cell = (x.end - x.start) / len(grid[0]), (y.end - y.start) / len(grid)
    transform = f"translate({x.start} {y.start}) scale({cell[0]:.4f} {cell[1]:.4f})"
    for colour, path in paths.items():
        chart.add("path", f"region {colour}", d=path, transform=transform)
