"""The thesis's protocol on MNIST: forget the sixes. Every model and every run is cached."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from benchmarks.pictures import attacks_on, cached, print_table, shown, split
from benchmarks.thesis.planes import BATCH_SIZE, FORMS
from benchmarks.verdicts.cases import Case, Setup
from unlearnd.contracts.architectures import MnistCnn, Preprocessing
from unlearnd.contracts.experiments import MethodGrid
from unlearnd.contracts.methods import Auto, ConcreteMethod
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.engine.experiment import Trials, summarise
from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.retraining import short_retraining
from unlearnd.engine.experiment.summary import SettingRuns, choose
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inference import predict

_EPOCH_FRACTION = 0.1
_MEASURES = ("metric", "retained_metric", "forgetting", "utility", "forget_test", "retain_test")
_SIX = 6
_FORMS = {name: (name, form) for name, form in FORMS.items()} | {
    "fanchuan, KL(uniform ‖ p)": (
        "fanchuan",
        FORMS["fanchuan"] | {"divergence": "uniform_to_model"},
    )
}


@dataclass(frozen=True)
class Size:
    rows: tuple[int, int, int]
    """For training, validation and testing."""
    recipe: Recipe
    baselines: int
    rates: list[float]
    choosing_runs: int
    """For each rate."""
    runs: int
    """With new seeds, for the chosen rate."""
    held_out: int
    """Retrained models that are not among the baselines."""


SIZES = {
    # On so short a schedule the thesis's start and rate leave the narrow head half trained.
    "small": Size(
        (4_000, 1_000, 2_000),
        Recipe(lr=1e-3, epochs=10, batch_size=BATCH_SIZE),
        baselines=2,
        rates=[1e-3, 3e-3, 1e-2],
        choosing_runs=1,
        runs=3,
        held_out=5,
    ),
    "full": Size(
        (60_000, 5_000, 5_000),
        Recipe(lr=1e-4, epochs=100, batch_size=BATCH_SIZE, patience=50, init="orthogonal"),
        baselines=6,
        rates=[float(f"1e-{n}") for n in range(8, 0, -1)],
        choosing_runs=10,
        runs=30,
        held_out=30,
    ),
}


class _Trials(Trials):
    """Also measures what the score's `forgetting` rewards."""

    def on_sixes(self, model: Classifier) -> Tensor:
        return predict(model, self.inputs.forget).softmax(1)

    def measure(
        self, model: Classifier, seconds: float | None = None, **options: Any
    ) -> MeasuredRun:
        run = super().measure(model, seconds, **options)
        if run.error is None:
            run.measures["certainty"] = self.on_sixes(model).max(1).values.mean().item()
        return run


class Study:
    def __init__(self, setup: Setup, size: Size) -> None:
        self._setup, self._size = setup, size
        self._case = Case("baseline", setup, lambda _: ForgetRule(classes=["6"]), size.baselines)

    def original(self) -> list[MeasuredRun]:
        return [self._measured("original", self._setup.original)]

    def retrained(self) -> list[MeasuredRun]:
        first = self._size.baselines
        return [
            self._measured(f"retrained {n}", lambda n=n: self._case.retrained(n))
            for n in range(first, first + self._size.held_out)
        ]

    def sweep(self, method: str, form: dict[str, Any]) -> list[SettingRuns]:
        grid = {name: [value] for name, value in form.items()} | {"lr": self._size.rates}
        epochs = round(_EPOCH_FRACTION * self._size.recipe.epochs)
        return [
            SettingRuns(setting, self._runs(setting.algorithm, range(self._size.choosing_runs)))
            for setting in MethodGrid(name=method, grid=grid).settings(epochs)
        ]

    def scored(self, algorithm: Auto | ConcreteMethod) -> list[MeasuredRun]:
        """`auto` runs as often as there are retrained models to stand beside."""
        size = self._size
        first, count = size.choosing_runs, size.held_out if algorithm.name == "auto" else size.runs
        return self._runs(algorithm, range(first, first + count), attack=True)

    def at_the_cost_of(self, runs: list[MeasuredRun]) -> list[MeasuredRun]:
        work = summarise("", runs).work.mean
        return self.scored(short_retraining(self._setup.original(), self._case.inputs, work))

    def made_up_outputs(self) -> dict[str, tuple[float, float]]:
        """The `forgetting` and the certainty of answers to the sixes that no model gives."""
        size, trials = self._size, self._trials
        models = (self._case.retrained(n) for n in range(size.baselines + size.held_out))
        outputs = torch.stack([trials.on_sixes(model) for model in models])
        baselines, held_out = outputs[: size.baselines], outputs[size.baselines :]
        even = torch.ones_like(outputs[0]).index_fill(1, torch.tensor(_SIX), 0) / 9
        made_up = {
            "even over the other digits": even,
            "the retrained models' mean": held_out.mean(0),
        }
        return {
            name: (
                1 - (p - baselines).norm(dim=2).mean().item() / 2**0.5,
                p.max(1).values.mean().item(),
            )
            for name, p in made_up.items()
        }

    @cached_property
    def _trials(self) -> _Trials:
        setup, case = self._setup, self._case
        baselines = [case.retrained(n) for n in range(self._size.baselines)]
        given = (setup.dataset, case.partition, setup.factory, setup.original(), baselines)
        return _Trials(*given, per_epoch=False)

    def _runs(
        self, algorithm: Auto | ConcreteMethod, seeds: range, attack: bool = False
    ) -> list[MeasuredRun]:
        attacked = seeds if attack else ()
        return [
            self._cached(
                algorithm.name,
                f"{algorithm.model_dump_json()} seed {seed}",
                lambda seed=seed: self._trials.run([algorithm], [seed], attacked=attacked)[0][0],
            )
            for seed in seeds
        ]

    def _measured(self, key: str, model: Callable[[], Classifier]) -> MeasuredRun:
        return self._cached(key.split()[0], key, lambda: self._trials.measure(model(), attack=True))

    def _cached(self, name: str, key: str, compute: Callable[[], MeasuredRun]) -> MeasuredRun:
        return cached(self._setup.folder / "results", name, key, MeasuredRun, compute)


def _one(run: MeasuredRun) -> str:
    return "{metric:.2f} ({retain_test:.2f})".format(**run.measures)


def show(study: Study) -> None:
    sweeps = {name: study.sweep(*form) for name, form in _FORMS.items()}
    rows = {"original": ("", study.original()), "retrained, held out": ("", study.retrained())}
    for method, records in sweeps.items():
        for best in (records[position].setting for position in choose(records)):
            rows[method] = best.values["lr"], study.scored(best.algorithm)
    rows["short retraining, as finetune"] = "", study.at_the_cost_of(rows["finetune"][1])
    rows["auto"] = "", study.scored(Auto())
    rows["auto, no fallback"] = "", study.scored(Auto(fallback="none"))

    def cells(runs: list[MeasuredRun]) -> list[str]:
        result = summarise("", runs)
        certainty = fmean(run.measures["certainty"] for run in runs if run.error is None)
        return [
            *(shown(getattr(result, key), 3) for key in _MEASURES),
            f"{certainty:.2f}",
            shown(result.work) if result.work else "",
            shown(result.class_recovery),
            attacks_on(result),
        ]

    print_table(
        "MNIST",
        ["Model", "Rate", *_MEASURES, "certainty", "work", "class_recovery", "Attacks"],
        ([name, rate, *cells(runs)] for name, (rate, runs) in rows.items()),
    )
    print_table(
        "MNIST: each run's metric (retain_test)",
        ["Model", "Runs"],
        (
            [name, ", ".join(_one(run) for run in runs if run.error is None)]
            for name, (_, runs) in rows.items()
            if name.startswith(("retrained", "auto"))
        ),
    )
    print_table(
        "MNIST: made-up answers to the sixes",
        ["Outputs", "forgetting", "certainty"],
        ([name, *(f"{x:.2f}" for x in found)] for name, found in study.made_up_outputs().items()),
    )
    print_table(
        "MNIST: the metric on validation rows, by rate",
        ["Method", *(str(record.setting.values["lr"]) for record in sweeps["finetune"])],
        (
            [method, *(shown(summarise(method, r.runs).validation_metric) for r in records)]
            for method, records in sweeps.items()
        ),
    )


def study_of(size: str, data: Path, cache: Path, device: str = "cpu") -> Study:
    setup = Setup(
        cache / f"mnist-{size}",
        lambda: split(data / "mnist.npz", *SIZES[size].rows),
        MnistCnn(),
        Preprocessing(),
        SIZES[size].recipe,
        device=device,
    )
    return Study(setup, SIZES[size])


def run(size: str, data: Path, cache: Path, device: str = "cpu") -> None:
    show(study_of(size, data, cache, device))
