"""Charts the membership attack, and where each check's value lies in its range."""

from unlearnd.contracts.plots import EntropyPlot, Side
from unlearnd.contracts.report import Check
from unlearnd_service.reports.svg import Chart, Scale, draw_axes, staircase
from unlearnd_service.reports.words import SIDES, Signal


def entropy_charts(plot: EntropyPlot, signal: Signal) -> dict[Side, Chart]:
    """Draws each model's histograms of the signal, on forget and held-out rows."""
    tallest = max(max(shares) for shares in (*plot.forget.values(), *plot.held_out.values()))
    x = Scale(plot.edges[0], plot.edges[-1], 46, 220, plot.logarithmic)
    y = Scale(0, tallest, 128, 8)
    charts = {}
    for side in plot.forget:
        title = f"{SIDES[side]}: {signal.plotted} on forget rows and on held-out rows"
        chart = Chart(title, 230, 162)
        ticks = x.ticks(4), y.ticks(4, percent=True)
        draw_axes(chart, x, y, ticks, (signal.axis, "Share of rows"))
        for style, shares in (("held-out", plot.held_out[side]), ("forget", plot.forget[side])):
            outline = staircase(plot.edges, shares)
            chart.line(f"histogram {style}", [(x(edge), y(share)) for edge, share in outline])
        charts[side] = chart
    return charts


def roc_chart(curves: dict[Side, list[float]]) -> Chart:
    """Draws the membership attack's ROC curve for each model."""
    chart = Chart("The attack's ROC curves", 340, 280)
    x, y = Scale(0, 1, 50, 322), Scale(0, 1, 246, 8)
    ticks = x.ticks(percent=True), y.ticks(percent=True)
    draw_axes(chart, x, y, ticks, ("Held-out rows wrongly accused", "Forget rows found"))
    chart.line("chance", [(x(0), y(0)), (x(1), y(1))])
    for side in sorted(curves, key=lambda side: side == "unlearned"):
        rates = curves[side]
        points = [(x(n / (len(rates) - 1)), y(rate)) for n, rate in enumerate(rates)]
        chart.line(f"curve {side}", [(x(0), y(0)), *points])
    return chart


def gauge(check: Check) -> Chart | None:
    """Draws a check's value against its expected range, or returns None if it lacks either."""
    if check.value is None or check.expected is None:
        return None
    low, high = check.expected
    known = [low, high, check.value, *([] if check.original is None else [check.original])]
    x = Scale(min(known), max(known), 6, 114)
    chart = Chart("The value before and after, against the expected range", 120, 14)
    chart.line("axis", [(0, 7), (120, 7)])
    chart.add("rect", "range", x=x(low) - 1, y=1, width=max(0, x(high) - x(low)) + 2, height=12)
    if check.original is not None:
        chart.add("circle", "dot original", cx=x(check.original), cy=7, r=4.5)
    chart.add("circle", "dot unlearned", cx=x(check.value), cy=7, r=3.2)
    return chart
