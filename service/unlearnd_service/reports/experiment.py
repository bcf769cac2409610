"""Renders the report page of an experiment, and draws its charts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unlearnd.contracts.experiment_report import (
    SHORT_RETRAINING,
    Best,
    ExperimentReport,
    Result,
    Spread,
)
from unlearnd_service.reports.page import PageContext, render, setting
from unlearnd_service.reports.svg import Chart, Scale, Ticks, draw_axes, shortened

_MOST_DOTS = 60
_PITCH = 24
_STYLES = {"original": "original", "retrained": "baseline"}
_REFERENCES = ("original", "retrained")


def experiment_page(report: ExperimentReport, context: PageContext) -> str:
    """Returns the page's HTML: the reference models, then the methods by rank."""
    chosen = {result.method: result for result in report.results if result.chosen}
    ranked = [chosen[best.method] for best in report.best if best.method in chosen]
    leading = [*(result for result in report.results if result.method in _REFERENCES), *ranked]
    leading += [result for result in report.results if result.method == SHORT_RETRAINING]
    return render(
        "experiment.html",
        context,
        report=report,
        leading=leading,
        distributions={
            measure: _distribution(leading, measure)
            for measure in ("metric", "forgetting", "utility")
        },
        settings_curves=list(_settings_curves(report.results)),
        epoch_curves=list(_epoch_curves(report.results, report.best)),
    )


def _padded(values: Sequence[float], start: float, end: float) -> Scale:
    low, high = min(values), max(values)
    margin = max(0.06 * (high - low), 0.002)
    return Scale(low - margin, high + margin, start, end)


def _distribution(results: Sequence[Result], measure: str) -> Chart | None:
    """Draws a line for each result: its runs as dots, over a box from quartile to quartile."""
    measured = (
        (result.method, [v for run in result.runs if (v := getattr(run, measure)) is not None])
        for result in results
    )
    if not (lines := [(method, values) for method, values in measured if values]):
        return None
    floor = _PITCH * len(lines) + 4
    chart = Chart(f"The {measure} of each run, by method", 340, floor + 18)
    left = 10 + 6 * max(len(method) for method, _ in lines)
    x = _padded([value for _, values in lines for value in values], left, 330)
    for value, label in x.ticks(4):
        chart.line("grid", [(x(value), 0), (x(value), floor)])
        chart.text("tick middle", label, x(value), floor + 13)
    for row, (method, values) in enumerate(lines):
        middle = 2 + (row + 0.5) * _PITCH
        style = _STYLES.get(method, "unlearned")
        low, median, high = (x(value) for value in np.quantile(values, [0.25, 0.5, 0.75]))
        chart.text("end", method, left - 6, middle + 3.5)
        chart.add("rect", f"region {style}", x=low, y=middle - 8, width=high - low, height=16)
        chart.line(f"whisker {style}", [(median, middle - 9), (median, middle + 9)])
        picks = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)
        for n, value in enumerate(np.sort(values)[picks]):
            jitter = 10 * ((0.5 + n * 0.618) % 1) - 5
            chart.add("circle", f"point {style}", cx=x(value), cy=middle + jitter, r=1.9)
    return chart


def _settings_curves(results: Sequence[Result]) -> Iterator[tuple[str, Chart]]:
    """Yields a chart for each parameter that a method varied, the others at their chosen values."""
    for chosen in (result for result in results if result.chosen):
        for name in chosen.settings:
            rivals = [
                result
                for result in results
                if result.method == chosen.method
                and name in result.settings
                and result.settings | {name: None} == chosen.settings | {name: None}
            ]
            if len(rivals) > 1 and any(rival.validation_metric for rival in rivals):
                yield chosen.method, _settings_curve(name, rivals)


def _axis_of_values(values: list[Any]) -> tuple[Scale, list[float], Ticks]:
    if all(type(value) in (int, float) for value in values):
        low, high = min(values), max(values)
        scale = Scale(low, high, 58, 212, logarithmic=low > 0 and high >= 10 * low)
        ends = [(value, setting(value)) for value in (low, high)]
        return scale, values, ticks if len(ticks := scale.ticks(4)) > 1 else ends
    labels = [(n, shortened(setting(v), 30 // min(len(values), 6))) for n, v in enumerate(values)]
    places = [float(n) for n in range(len(values))]
    return Scale(-0.3, len(values) - 0.7, 50, 220), places, labels[:: 1 + len(labels) // 7]


def _settings_curve(name: str, results: list[Result]) -> Chart:
    x, places, ticks = _axis_of_values([result.settings[name] for result in results])
    points = sorted(zip(places, results, strict=True), key=lambda point: point[0])
    measured = [(place, r.validation_metric) for place, r in points if r.validation_metric]
    y = _padded([end for _, spread in measured for end in _whisker_ends(spread)], 128, 8)
    chart = Chart(f"The validation metric against {name}", 230, 162)
    draw_axes(chart, x, y, (ticks, y.ticks(4)), (name, "Validation metric"), left=48)
    chart.line("curve unlearned", [(x(place), y(spread.mean)) for place, spread in measured])
    for place, result in points:
        if (spread := result.validation_metric) is None:
            chart.text("middle forget mark", "\N{MULTIPLICATION SIGN}", x(place), y.start - 2)
            continue
        chart.line("whisker unlearned", [(x(place), y(end)) for end in _whisker_ends(spread)])
        style, radius = ("point forget forgotten", 4) if result.chosen else ("dot unlearned", 2.5)
        tip = f"{name} {setting(result.settings[name])}: {spread.mean:.3f}"
        chart.add("circle", style, "", tip, cx=x(place), cy=y(spread.mean), r=radius)
    return chart


def _whisker_ends(spread: Spread) -> tuple[float, float]:
    return spread.mean - (spread.sd or 0), spread.mean + (spread.sd or 0)


def _epoch_curves(results: Sequence[Result], bests: Sequence[Best]) -> Iterator[tuple[str, Chart]]:
    """Yields a chart for each method: the chosen setting's mean, best and worst run over epochs."""
    means = {result.method: result.per_epoch for result in results if result.chosen}
    for best in bests:
        if (mean := means.get(best.method)) is None or len(mean.epochs) < 2:
            continue
        curves = [
            (style, run.per_epoch["epochs"], run.per_epoch["metric"])
            for style, run in (("whisker c2", best.best_run), ("whisker c3", best.worst_run))
            if run.per_epoch
        ]
        curves.append(("curve unlearned", mean.epochs, mean.mean))
        x = Scale(0, max(max(epochs) for _, epochs, _ in curves), 48, 220)
        y = _padded([value for _, _, values in curves for value in values], 128, 8)
        chart = Chart(f"{best.method}: the validation metric over epochs", 230, 162)
        draw_axes(chart, x, y, (x.ticks(4), y.ticks(4)), ("Epoch", "Validation metric"))
        for style, epochs, values in curves:
            chart.line(style, zip(map(x, epochs), map(y, values), strict=True))
        yield best.method, chart
