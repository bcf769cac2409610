"""Prints one plane's tables as Markdown."""

import numpy as np

from benchmarks.pictures import attacks_on, print_table, shown
from benchmarks.thesis.planes import FORMS, RATES, REGRET_C, Study
from unlearnd.contracts.experiment_report import Result
from unlearnd.contracts.experiments import Setting
from unlearnd.engine.experiment import summarise
from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.summary import SettingRuns, choose

_AUTO_RUNS_A_STEP = 10  # its runs do not stack, so they are cached in smaller steps
_ATTACKED_RUNS = 10
_PARTS = ("retained_metric", "forgetting", "utility", "forget_test", "retain_test", "work")
_FINER_RATES = [0.0003, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.01]
_OTHER_KL = {"divergence": ["uniform_to_model"]}
_FANCHUAN_FORMS = {
    "The thesis's": {},
    "With the competition's KL": _OTHER_KL,
    "With its detach too": _OTHER_KL | {"detach_retain": [True]},
}


def _result(runs: list[MeasuredRun]) -> Result:
    return summarise("", runs)


def _on_validation(record: SettingRuns) -> str:
    result = _result(record.runs)
    lost = f" ({result.diverged} diverged)" if 0 < result.diverged < len(record.runs) else ""
    return shown(result.validation_metric) + lost


def show(study: Study) -> None:
    choosing, scoring = range(study.runs), range(study.runs, 2 * study.runs)
    sweeps = {method: study.sweep(study.settings(method, lr=RATES), choosing) for method in FORMS}
    print_table(
        f"{study.name}: the metric on validation rows by rate, {study.runs} runs each",
        ["Rate", *sweeps],
        (
            [f"{rate:g}", *(_on_validation(s[n]) for s in sweeps.values())]
            for n, rate in enumerate(RATES)
        ),
    )
    _at_published_rates(study, scoring)
    _regret_by_c(study)
    if study.name == "spirals":  # the one place where the thesis's form misses its figure
        _fanchuan_by_form(study)
    _final(study, sweeps, scoring)


def _final(study: Study, sweeps: dict[str, list[SettingRuns]], seeds: range) -> None:
    attacked, measure = seeds[:_ATTACKED_RUNS], study.trials.measure

    def line(name: str, runs: list[MeasuredRun], rate: str = "", published: str = "") -> list[str]:
        result = _result(runs)
        means = [f"{part.mean:.3f}" if (part := getattr(result, key)) else "" for key in _PARTS]
        return [name, rate, shown(result.metric), published, *means, attacks_on(result)]

    def scored(setting: Setting, seeds: range = seeds) -> list[MeasuredRun]:
        return study.sweep([setting], seeds, attacked)[0].runs

    def best_of(records: list[SettingRuns]) -> tuple[list[MeasuredRun], str]:
        chosen = records[choose(records)[0]].setting
        return scored(chosen), f"{chosen.values['lr']:g}"

    retrained = [
        measure(model, attack=n < len(attacked)) for n, model in enumerate(study.retrained)
    ]
    lines = [
        line("original", [measure(study.original, attack=True)]),
        line("retrained, held out", retrained),
    ]
    for method, records in sweeps.items():
        rate, mean, deviation = study.plane.published[method]
        lines.append(
            line(f"`{method}`", *best_of(records), f"{mean:.2f} ± {deviation:.2f} ({rate:g})")
        )
    for name, settings in (
        ("`fanchuan`, KL(uniform ‖ p)", study.settings("fanchuan", lr=RATES, **_OTHER_KL)),
        ("`boundary_shrink`", study.settings("boundary_shrink", lr=RATES)),
    ):
        lines.append(line(name, *best_of(study.sweep(settings, range(study.runs_for_c)))))
    rival = study.at_the_cost_of(best_of(sweeps["finetune"])[0])
    lines.append(line("short retraining, as `finetune`", scored(rival)))
    (auto,) = study.settings("auto", fallback=["none"])
    steps = (seeds[n : n + _AUTO_RUNS_A_STEP] for n in range(0, len(seeds), _AUTO_RUNS_A_STEP))
    lines.append(line("`auto`", [run for step in steps for run in scored(auto, step)]))
    print_table(
        f"{study.name}: test rows, {study.runs} runs each. {len(study.case.inputs.forget)} forget "
        f"rows; the original took {study.original_epochs} epochs, so methods get {study.epochs}",
        ["", "Rate", "metric", "Published (rate)", *_PARTS, "Attacks"],
        lines,
    )


def _at_published_rates(study: Study, seeds: range) -> None:
    lines = []
    for method, (rate, mean, _) in study.plane.published.items():
        (setting,) = study.settings(method, lr=[rate])
        metric = _result(study.sweep([setting], seeds)[0].runs).metric
        low, middle, high = np.percentile(study.by_other_baselines(setting, seeds), [5, 50, 95])
        others = f"{middle:.2f} ({low:.2f} to {high:.2f})"
        lines.append([f"`{method}`", f"{rate:g}", f"{mean:.2f}", shown(metric), others])
    print_table(
        f"{study.name}: test rows, at the published rates",
        ["", "Rate", "Published", "Metric", "By other baselines: median (5% to 95%)"],
        lines,
    )


def _regret_by_c(study: Study) -> None:
    records = iter(
        study.sweep(study.settings("regret", lr=RATES, c=REGRET_C), range(study.runs_for_c))
    )

    def mean(record: SettingRuns) -> str:
        return shown(_result(record.runs).validation_metric).partition(" ")[0]

    print_table(
        f"{study.name}: Regret's mean metric on validation rows, {study.runs_for_c} runs each",
        ["Rate", *(f"C = {c:g}" for c in REGRET_C)],
        [[f"{rate:g}", *(mean(next(records)) for _ in REGRET_C)] for rate in RATES],
    )


def _fanchuan_by_form(study: Study) -> None:
    seeds, lines = range(3 * study.runs_for_c), []
    for name, form in _FANCHUAN_FORMS.items():
        records = study.sweep(study.settings("fanchuan", lr=_FINER_RATES, **form), seeds)
        lines.append([name, *map(_on_validation, records)])
    print_table(
        f"{study.name}: Fanchuan's metric on validation rows, {len(seeds)} runs each",
        ["Form", *(f"{rate:g}" for rate in _FINER_RATES)],
        lines,
    )
    for divergence in ("model_to_uniform", "uniform_to_model"):
        print(f"\nThe first gradient's norm, {divergence}: {study.first_gradient(divergence):.3g}")
