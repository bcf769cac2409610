"""Renders the report page of a deletion or an audit."""

from unlearnd.contracts.plots import Plots, RowPlots
from unlearnd.contracts.report import Report
from unlearnd_service.reports import attack_charts, class_charts, space_charts
from unlearnd_service.reports.explanation import explain
from unlearnd_service.reports.page import PageContext, render
from unlearnd_service.reports.words import SIGNALS, ClassNames


def deletion_page(report: Report, rows: RowPlots | None, context: PageContext) -> str:
    """Returns the page's HTML.

    `rows` is None for an anonymous copy, and once the plots of single rows are destroyed.
    """
    plots = report.plots or Plots()
    names = ClassNames(context.class_names, report.forget.removed_classes)
    space = rows.space if rows else None
    return render(
        "deletion.html",
        context,
        report=report,
        plots=plots,
        rows=rows,
        names=names,
        retrained=report.retrained,
        regression=report.task == "regression",
        by_strategy=report.strategy is not None and report.strategy.made_the_result,
        explanation=explain(report),
        gauge=attack_charts.gauge,
        colour_of=space_charts.colour_of,
        charts={
            "accuracy": plots.classes and class_charts.accuracy_chart(plots.classes, names),
            "confusion": plots.classes and class_charts.confusion_charts(plots.classes, names),
            "entropy": plots.entropy
            and attack_charts.entropy_charts(plots.entropy, SIGNALS[report.task]),
            "roc": plots.roc and attack_charts.roc_chart(plots.roc),
            "space": space and space_charts.space_charts(space),
        },
    )
