"""The tables, as Markdown. Accuracies are percentages, averaged over a study's cases."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from benchmarks.boundary.studies import Study
from benchmarks.boundary.trials import Column, Trials
from benchmarks.pictures import print_table
from unlearnd.contracts.methods import BoundaryExpandShrink, ConcreteMethod
from unlearnd.contracts.report import Accuracies

FRACTIONS = (0.02, 0.1, 0.3, 1.0)
EPSILONS = (0.002, 0.02, 0.25, 0.5)
_SWEPT = ["forget", "forget_test", "retain_test"]


def _percent(shares: Iterable[float | None]) -> str:
    shares = list(shares)
    return "diverged" if None in shares else f"{100 * fmean(shares):.1f}"


def _settings(algorithm: dict[str, Any]) -> str:
    numbers = [f"{algorithm[key]:.2g}" for key in ("lr", "alpha") if key in algorithm]
    return " ".join([*numbers, algorithm.get("batch_norm", "")]).strip()


def _recovered(column: Column) -> str:
    if (found := column.residual) is None:
        return column.recovery
    return f"{column.recovery}, {found.value:.2f} ({found.low:.2f} to {found.high:.2f})"


def comparison(study: Study) -> None:
    trials = [Trials(case) for case in study.cases]
    models = {"original": [t.original() for t in trials]}
    models["retrained"] = [t.retrained() for t in trials]
    for name, grid in study.grids.items():
        models[name] = [t.method(t.choose(grid)) for t in trials]
    models["auto"] = [t.auto() for t in trials]
    for name in ("boundary_shrink", "finetune"):
        pairs = zip(trials, models[name], strict=True)
        models[f"short retraining, as {name}"] = [t.at_the_cost_of(one) for t, one in pairs]

    def cells(columns: list[Column]) -> Iterable[str]:
        findings = [column.findings for column in columns]
        for rows in Accuracies.model_fields:
            yield _percent(getattr(found.accuracy.unlearned, rows) for found in findings)
        yield _percent(found.membership.unlearned.member_rate for found in findings)
        yield "; ".join(dict.fromkeys(map(_recovered, columns)))
        work = sum(column.work or 0 for column in columns)
        yield f"1/{sum(t.retraining_work for t in trials) / work:.1f}" if work else ""
        yield "; ".join(dict.fromkeys(_settings(column.algorithm) for column in columns))

    measures = [*Accuracies.model_fields, "Attack", "Recovery", "Work", "Settings"]
    rows = ([name, *cells(columns)] for name, columns in models.items())
    print_table(study.name, ["Model", *measures], rows)
    for column in models["auto"]:
        print(f"\nauto ran {column.algorithm}: {column.findings.verdict}. {column.findings.reason}")


def _swept(trials: Trials, *settings: ConcreteMethod) -> list[str]:
    measured = [trials.accuracies(params) for params in settings]
    return [_percent([getattr(accuracies, rows)]) for accuracies in measured for rows in _SWEPT]


def sweeps(study: Study) -> None:
    """Each changes one thing in the settings that the comparison chose."""
    trials = Trials(study.cases[0])
    shrink, expand = (trials.choose(study.grids[f"boundary_{n}"]) for n in ("shrink", "expand"))
    forget = trials.case.inputs.forget

    def on_share(params: ConcreteMethod, fraction: float) -> ConcreteMethod:
        """With as many steps as on all rows, or the sweep would be one of length."""
        steps = params.epochs * forget.batch_count(params.batch_size)
        epochs = round(steps / forget.share(fraction).batch_count(params.batch_size))
        return params.model_copy(update={"forget_fraction": fraction, "epochs": epochs})

    print_table(
        "The fraction of Df that is used",
        ["Fraction", *(f"{name} {rows}" for name in ("Shrink", "Expand") for rows in _SWEPT)],
        ([f, *_swept(trials, on_share(shrink, f), on_share(expand, f))] for f in FRACTIONS),
    )

    def at(epsilon: float) -> list[ConcreteMethod]:
        ways = ("runner_up", "keep")
        return [shrink.model_copy(update={"epsilon": epsilon, "unflipped": way}) for way in ways]

    print_table(
        "Shrink's epsilon",
        ["Epsilon", *(f"{way} {rows}" for way in ("runner_up", "keep") for rows in _SWEPT)],
        ([epsilon, *_swept(trials, *at(epsilon))] for epsilon in EPSILONS),
    )

    def in_order(order: str) -> list[object]:
        shared = shrink.model_dump(exclude={"name", "lr"})
        rates = (shrink.lr / 3, shrink.lr)
        best = trials.choose([BoundaryExpandShrink(order=order, lr=lr, **shared) for lr in rates])
        return [order, *_swept(trials, best), _settings(best.model_dump())]

    orders = map(in_order, ("expand_first", "shrink_first"))
    print_table("Both methods in turn", ["Order", *_SWEPT, "Settings"], orders)
