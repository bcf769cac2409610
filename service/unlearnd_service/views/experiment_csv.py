"""Writes an experiment's report as CSV tables."""

import csv
import io
import json
from collections.abc import Iterator

from unlearnd.contracts.experiment_report import (
    Comparison,
    CsvTable,
    Epsilon,
    Measures,
    Recovery,
    Result,
    Run,
    Spread,
)

Line = dict[str, object]

_COLUMNS: dict[CsvTable, list[str]] = {
    "results": [
        "chosen",
        "runs",
        "diverged",
        *(f"{name}_{part}" for name in Measures.model_fields for part in Spread.model_fields),
        *(f"epsilon_{name}" for name in Epsilon.model_fields),
        "stacked",
        "algorithm",
        "error",
        "same_cost_as",
        *(f"recovery_{name}" for name in Recovery.model_fields),
    ],
    "runs": list(Run.model_fields),
    "epochs": ["epoch", "metric_mean", "metric_sd"],
}


def as_csv(report: Comparison, table: CsvTable) -> str:
    """Returns one table of the report, with a column for each parameter of its settings."""
    parameters = dict.fromkeys(name for result in report.results for name in result.settings)
    text = io.StringIO()
    writer = csv.DictWriter(text, ["method", *parameters, *_COLUMNS[table]], extrasaction="ignore")
    writer.writeheader()
    for result in report.results:
        for line in _lines(result, table):
            cells = {"method": result.method, **result.settings, **line}
            writer.writerow({column: _cell(value) for column, value in cells.items()})
    return text.getvalue()


def _lines(result: Result, table: CsvTable) -> Iterator[Line]:
    if table == "runs":
        yield from map(dict, result.runs)
    elif table == "results":
        line: Line = dict(result) | {"runs": len(result.runs)}
        for name in (*Measures.model_fields, "epsilon", "recovery"):
            line |= {f"{name}_{part}": value for part, value in getattr(result, name) or ()}
        yield {column: line.get(column) for column in _COLUMNS[table]}
    elif curve := result.per_epoch:
        for point in zip(curve.epochs, curve.mean, curve.sd, strict=True):
            yield dict(zip(_COLUMNS[table], point, strict=True))


def _cell(value: object) -> object:
    """Formats a cell. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, bool | list | dict):
        return json.dumps(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
