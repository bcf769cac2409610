"""The thesis's protocol on moons, circles and spirals. Every step is cached."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from pydantic import RootModel

from benchmarks.pictures import cached
from benchmarks.thesis import generators
from benchmarks.verdicts.cases import Case, Setup
from benchmarks.verdicts.datasets import Arrays
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.base import FIRST_RESERVED_SEED
from unlearnd.contracts.experiments import MethodGrid, Setting
from unlearnd.contracts.methods import Fanchuan
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.experiment import Trials, summarise
from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.retraining import retrain_each, short_retraining
from unlearnd.engine.experiment.scoring import Scorer
from unlearnd.engine.experiment.stacked.methods import apply_stacked
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.experiment.summary import SettingRuns
from unlearnd.engine.methods.fanchuan import towards_uniform
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.vectors import flat


@dataclass(frozen=True)
class Plane:
    arrays: Callable[[], Arrays]
    where: str
    lr: float
    epochs: int
    published: dict[str, tuple[float, float, float]]
    """For each method: its rate, and the mean and the deviation of its metric."""


PLANES = {
    "moons": Plane(
        generators.moons,
        "label == 0 and x0 > 0.5",
        0.005,
        100,
        {
            "finetune": (0.1, 0.72, 0.24),
            "regret": (1e-3, 0.83, 0.12),
            "fanchuan": (0.05, 0.87, 0.02),
        },
    ),
    "circles": Plane(
        generators.circles,
        "label == 1 and x0 > 0",
        0.002,
        300,
        {
            "finetune": (0.01, 0.84, 0.06),
            "regret": (1e-4, 0.91, 0.02),
            "fanchuan": (0.01, 0.86, 0.04),
        },
    ),
    "spirals": Plane(
        generators.spirals,
        "label == 0 and x0**2 + x1**2 > 2.75**2",
        0.002,
        300,
        {
            "finetune": (0.02, 0.84, 0.15),
            "regret": (0.02, 0.84, 0.13),
            "fanchuan": (5e-3, 0.95, 0.01),
        },
    ),
}

NETWORK = Mlp(hidden=[5, 10, 15])
BATCH_SIZE = 32
FORMS = {
    "finetune": {"optimizer": "adam", "batch_size": BATCH_SIZE},
    "regret": {"optimizer": "adam", "batch_size": BATCH_SIZE},
    "fanchuan": {  # the thesis's Algorithm 1
        "batch_size": BATCH_SIZE,
        "retain_batch_size": BATCH_SIZE,
        "contrast": "probabilities",
        "divergence": "model_to_uniform",
        "detach_retain": False,
        "contrastive_schedule": "constant",
        "weight_decay": 0,
    },
}
RATES = [1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.5]
REGRET_C = [0, 0.01, 1, 50, 100, 500, 1e3, 1e4, 1e6]
_RUNS = {"small": (10, 3), "full": (100, 10)}
"""For each setting of a table or of the rates' sweep, and of C's sweep."""
_ORIGINAL_SEED = 1000
_EPOCH_FRACTION = 0.2
_Runs, _Means = RootModel[list[list[MeasuredRun]]], RootModel[list[float]]


class Study:
    def __init__(self, name: str, size: str, cache: Path) -> None:
        self.name, self.plane = name, PLANES[name]
        self.runs, self.runs_for_c = _RUNS[size]
        self._folder = cache / name
        recipe = Recipe(
            lr=self.plane.lr,
            epochs=self.plane.epochs,
            batch_size=BATCH_SIZE,
            patience=50,
            init="orthogonal",
        )
        setup = Setup(self._folder, self.plane.arrays, NETWORK, Preprocessing(), recipe)
        self.case = Case(name, setup, lambda _: ForgetRule(where=self.plane.where), 0)

    @cached_property
    def _original(self) -> tuple[Classifier, int]:
        setup = self.case.setup
        everything = UnlearningInputs.of(
            setup.factory, setup.dataset, partition_rows(setup.dataset)
        )
        return self._trained("original", everything, _ORIGINAL_SEED)

    @property
    def original(self) -> Classifier:
        return self._original[0]

    @property
    def original_epochs(self) -> int:
        return self._original[1]

    @property
    def epochs(self) -> int:
        return round(_EPOCH_FRACTION * self.original_epochs)

    @cached_property
    def trials(self) -> Trials:
        """With one baseline, as in the thesis."""
        setup, partition = self.case.setup, self.case.partition
        baseline, _ = self._trained("baseline", self.case.inputs, FIRST_RESERVED_SEED)
        return Trials(
            setup.dataset, partition, setup.factory, self.original, [baseline], per_epoch=False
        )

    @cached_property
    def retrained(self) -> list[Classifier]:
        """Held out: no run is scored against them in a table, and none is left out."""
        path, inputs = self._folder / f"retrained-{self.runs}.pt", self.case.inputs
        if not path.exists():
            seeds = range(FIRST_RESERVED_SEED + 1, FIRST_RESERVED_SEED + 1 + self.runs)
            states = [made.model.state_dict() for made in retrain_each(inputs, seeds)]
            torch.save(states, path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        models = [inputs.factory.fresh() for _ in range(self.runs)]
        for model, state in zip(models, torch.load(path, weights_only=True), strict=True):
            model.load_state_dict(state)
        return models

    def settings(self, method: str, **grid: list[object]) -> list[Setting]:
        form = {name: [value] for name, value in FORMS.get(method, {}).items()}
        return MethodGrid(name=method, grid=form | grid).settings(self.epochs)

    def sweep(
        self, settings: list[Setting], seeds: range, attacked: range = range(0)
    ) -> list[SettingRuns]:
        algorithms = [setting.algorithm for setting in settings]
        made = cached(
            self._folder,
            algorithms[0].name,
            f"{self.name}, {seeds}, {attacked}: {[one.model_dump_json() for one in algorithms]}",
            _Runs,
            lambda: _Runs(self.trials.run(algorithms, seeds, attacked=attacked)),
        )
        return [
            SettingRuns(setting, runs) for setting, runs in zip(settings, made.root, strict=True)
        ]

    def at_the_cost_of(self, runs: list[MeasuredRun]) -> Setting:
        work = summarise("", runs).work.mean
        return Setting(algorithm=short_retraining(self.original, self.case.inputs, work))

    def first_gradient(self, divergence: str) -> float:
        """The norm of the gradient that Fanchuan's first step gets from the forget rows."""
        logits = self.original(self.case.inputs.forget.whole().x)
        loss = towards_uniform(logits, Fanchuan(divergence=divergence))
        return flat(torch.autograd.grad(loss, list(self.original.parameters()))).norm().item()

    def by_other_baselines(self, setting: Setting, seeds: range) -> list[float]:
        """The setting's mean metric, had each of the retrained models been the baseline."""

        def score() -> _Means:
            inputs, test = self.case.inputs, self.trials.evaluator.test
            stack = Stack(self.original, seeds)
            apply_stacked(stack, inputs, [setting.algorithm] * len(seeds))
            logits = stack.predict(inputs.retain.at(np.arange(len(inputs.retain.targets))))
            baselines = (Predictions(model, inputs.retain) for model in self.retrained)
            scorers = (Scorer([baseline], inputs.forget.index, test) for baseline in baselines)
            return _Means([s(lambda rows: logits[:, rows])[:, 0].nanmean().item() for s in scorers])

        key = f"{self.name}, {seeds}, by other baselines: {setting.values}"
        return cached(self._folder, setting.algorithm.name, key, _Means, score).root

    def _trained(self, name: str, inputs: UnlearningInputs, seed: int) -> tuple[Classifier, int]:
        """The model, and the epochs after which its training ended."""
        folder = self._folder / name
        if not (folder / "epochs.json").exists():
            progress: list[float] = []
            model = train_from_start(inputs, seed, progress.append)
            CheckpointLayout.of(model.network).save(model.network, folder)
            (folder / "epochs.json").write_text(str(round(progress[-1] * self.plane.epochs)))
        epochs = json.loads((folder / "epochs.json").read_text())
        return inputs.factory.load(folder / "model.safetensors")[0], epochs
