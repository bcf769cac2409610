"""Charts accuracy per class, and confusion matrices."""

from unlearnd.contracts.plots import ClassPlot, Side
from unlearnd_service.reports.svg import Chart, Scale, shortened
from unlearnd_service.reports.words import SIDES, ClassNames

_GAP = 8
_LETTER_WIDTH = 6.2


def _labels(plot: ClassPlot, names: ClassNames, *, in_full: bool) -> list[str]:
    labels = [(names.in_full if in_full else names)(position) for position in plot.classes]
    others = f"{plot.other_classes:,} others" if in_full else "others"
    return [*labels, others] if plot.other_classes else labels


def accuracy_chart(plot: ClassPlot, names: ClassNames) -> Chart:
    """Draws each model's accuracy per class as grouped bars."""
    labels = [shortened(label, 18) for label in _labels(plot, names, in_full=True)]
    bar = min(16, max(6, (250 / len(labels) - _GAP) / len(plot.accuracy)))
    pitch = bar * len(plot.accuracy) + _GAP
    floor = pitch * len(labels) + 4
    chart = Chart("Accuracy in each class, before and after", 340, floor + 18)
    x = Scale(0, 1, 10 + _LETTER_WIDTH * max(map(len, labels)), chart.width - 36)
    for value, label in x.ticks(4, percent=True):
        chart.line("grid", [(x(value), 0), (x(value), floor)])
        chart.text("tick middle", label, x(value), floor + 13)
    for row, label in enumerate(labels):
        top, middle = 6 + row * pitch, 9.5 + row * pitch + (pitch - _GAP) / 2
        chart.text("end", label, x.start - 6, middle)
        for n, (side, accuracies) in enumerate(plot.accuracy.items()):
            if (accuracy := accuracies[row]) is not None:
                tip = f"{SIDES[side]}: {accuracy:.1%} of {plot.rows[row]:,} rows"
                width = max(1.5, x(accuracy) - x.start)
                box = {"x": x.start, "y": top + n * bar, "width": width, "height": bar - 1}
                chart.add("rect", f"bar {side}", "", tip, **box)
        after = plot.accuracy["unlearned"][row]
        figure = "no rows" if after is None else f"{after:.0%}"
        chart.text("tick end", figure, chart.width, middle)
    return chart


def confusion_charts(plot: ClassPlot, names: ClassNames) -> dict[Side, Chart]:
    """Draws a confusion matrix for each model."""
    rows = _labels(plot, names, in_full=False)
    # A model may have more outputs than the dataset has classes.
    strays = any(line[-1] for shares in plot.confusion.values() for line in shares)
    columns = [*rows, "others"] if strays and not plot.other_classes else rows
    return {
        side: _confusion(side, shares, rows, columns) for side, shares in plot.confusion.items()
    }


def _confusion(side: Side, shares: list[list[float]], rows: list[str], columns: list[str]) -> Chart:
    label_width = _LETTER_WIDTH * 0.85 * min(9, max(map(len, columns)))
    left = 20 + label_width
    width = 230
    cell = min(56, (width - left - 2) / len(columns))
    floor = cell * len(rows) + 1
    upright = label_width < cell
    height = floor + 22 + (10 if upright else label_width)
    chart = Chart(f"{SIDES[side]}: which classes are taken for which", width, height)
    for row, true in enumerate(rows):
        middle = 1 + (row + 0.5) * cell + 3
        chart.text("small end", shortened(true, 9), left - 4, middle)
        for column, given in enumerate(columns):
            share = shares[row][column]
            if share > 0:
                box = {"x": left + column * cell, "y": 1 + row * cell, "width": cell}
                tip = f"{share:.1%} of {true} is called {given}"
                chart.add("rect", "cell", "", tip, fill_opacity=share**0.6, height=cell, **box)
            if cell >= 16 and share >= (0.005 if cell > 24 else 0.05):
                style = "small middle inverse" if share > 0.5 else "small middle"
                chart.text(style, f"{100 * share:.0f}", left + (column + 0.5) * cell, middle)
    for column, given in enumerate(columns):
        middle = left + (column + 0.5) * cell
        if upright:
            chart.text("small middle", shortened(given, 9), middle, floor + 12)
        else:
            chart.text("small end", shortened(given, 9), middle + 3, floor + 4, turn=-90)
    chart.add("rect", "frame", x=left, y=1, width=cell * len(columns), height=floor - 1)
    chart.text("middle", "Class given", left + cell * len(columns) / 2, height - 4)
    chart.text("middle", "True class", 10, floor / 2, turn=-90)
    return chart
