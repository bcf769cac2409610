"""Renders the report page of an experiment."""

from unlearnd.contracts.experiment_report import SHORT_RETRAINING, ExperimentReport
from unlearnd_service.reports import experiment_charts as charts
from unlearnd_service.reports.page import PageContext, render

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
            measure: charts.distribution(leading, measure)
            for measure in ("metric", "forgetting", "utility")
        },
        settings_curves=list(charts.settings_curves(report.results)),
        epoch_curves=list(charts.epoch_curves(report.results, report.best)),
    )
