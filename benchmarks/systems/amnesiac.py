"""Amnesiac subtraction on MNIST with 100 threes: what it removes, and where it collapses."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.pictures import print_table
from benchmarks.systems.common import drawn, percent_correct, recorded, spread, without
from benchmarks.verdicts.cases import Setup
from benchmarks.verdicts.datasets import Arrays
from unlearnd.contracts.architectures import Layer, Preprocessing, Sequential
from unlearnd.contracts.methods import AmnesiacSubtract
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.figures import best_threshold
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.classifier import Classifier

RECIPES = {
    "Adam": Recipe(lr=1e-3, epochs=4, batch_size=32),
    "plain SGD": Recipe(optimizer="sgd", momentum=0, lr=0.05, epochs=4, batch_size=32),
    "SGD, momentum 0.9": Recipe(optimizer="sgd", lr=0.005, epochs=4, batch_size=32),
}
NETWORK = Sequential(
    layers=[
        Layer(type="Conv2d", in_channels=1, out_channels=8, kernel_size=3, stride=2, padding=1),
        Layer(type="ReLU"),
        Layer(type="Conv2d", in_channels=8, out_channels=16, kernel_size=3, stride=2, padding=1),
        Layer(type="ReLU"),
        Layer(type="Flatten"),
        Layer(type="Linear", in_features=16 * 7 * 7, out_features=10),
    ]
)
_THREE, _THREES, _DRAWS = 3, 100, 5
_REMOVED = (2, 8, 17, 35, 87, 178, 376, 1170)


def _with_few_threes(path: Path) -> Arrays:
    with np.load(path) as stored:
        arrays = dict(stored)
    stays = (arrays["y_train"] != _THREE) | (np.cumsum(arrays["y_train"] == _THREE) <= _THREES)
    return arrays | {key: arrays[key][stays] for key in ("x_train", "y_train")}


class _Study:
    def __init__(self, data: Path, folder: Path, recipe: Recipe) -> None:
        arrays = partial(_with_few_threes, data / "mnist.npz")
        self.setup = Setup(folder, arrays, NETWORK, Preprocessing(), recipe)
        self.rows = (everything := without(self.setup)).retain
        self.original, self.record = recorded(self.setup, everything, folder / "record")
        self.test = np.flatnonzero(self.setup.dataset.test)

    def subtracted(self, forget: Index) -> Classifier:
        inputs = replace(without(self.setup, forget), record=self.record)
        return apply_method(self.original, inputs, AmnesiacSubtract())[0]

    def percent_of_steps(self, forget: Index) -> float:
        goes = np.isin(np.arange(len(self.setup.dataset)), forget)
        return 100 * fmean(goes[batch].any() for batch in self.record.batches())

    def collapse(self, count: int) -> tuple[str, str]:
        sets = [drawn(self.rows.index, count, draw) for draw in range(_DRAWS)]
        accuracies = [percent_correct(self.subtracted(s), self.rows.at(self.test)) for s in sets]
        return f"{fmean(map(self.percent_of_steps, sets)):.1f}", spread(accuracies)

    def threes(self) -> list[list[str]]:
        members, is_three = self.rows.index[self.rows.labels == _THREE], self.rows.targets == _THREE
        unseen, others = self.test[is_three[self.test]], self.test[~is_three[self.test]]
        before = Predictions(self.original, self.rows).scores
        threshold = best_threshold(before(members).confidence, before(unseen).confidence)
        models = {
            "original": self.original,
            f"subtracted, {self.percent_of_steps(members):.1f}% of steps": self.subtracted(members),
            "retrained": recorded(
                self.setup, without(self.setup, members), self.setup.folder / "again"
            )[0],
        }

        def cells(model: Classifier) -> list[str]:
            recall = (Predictions(model, self.rows).scores(members).confidence > threshold).mean()
            accuracies = (percent_correct(model, self.rows.at(rows)) for rows in (unseen, others))
            return [f"{recall:.2f}", *(f"{accuracy:.1f}" for accuracy in accuracies)]

        return [[name, *cells(model)] for name, model in models.items()]


def run(data: Path, cache: Path) -> None:
    for name, recipe in RECIPES.items():
        study = _Study(data, cache / "amnesiac", recipe)
        accuracy = percent_correct(study.original, study.rows.at(study.test))
        print_table(
            f"Amnesiac, {name}: test accuracy, from {accuracy:.1f}, over {_DRAWS} draws of rows",
            ["Rows", "Steps, %", "Accuracy"],
            ([count, *study.collapse(count)] for count in _REMOVED),
        )
        print_table(
            f"Amnesiac, {name}: the threes",
            ["Model", "The attack's recall", "Unseen threes", "Other digits"],
            study.threes(),
        )
