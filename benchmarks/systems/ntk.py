"""NTK forgetting on five classes of CIFAR-10, from weights that learnt the other five."""

import copy
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch

from benchmarks.pictures import print_table
from benchmarks.systems.common import distance, drawn, percent_correct, spread, without
from benchmarks.verdicts.cases import Setup, convnet
from benchmarks.verdicts.datasets import Arrays
from unlearnd.contracts.architectures import Layer, Preprocessing, Sequential
from unlearnd.contracts.methods import Ntk
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.vectors import assign, flat

_CLASSES, _ROWS_A_CLASS, _FORGOTTEN = 5, 100, 25
NETWORK = Sequential(
    layers=[
        *convnet([3, 16, 32, 32], 32, batch_norm=False).layers[:-1],
        Layer(type="Linear", in_features=128, out_features=_CLASSES),
    ]
)
PRETRAINING = Recipe(lr=2e-3, epochs=8, schedule="cosine")
RECIPE = Recipe(
    optimizer="sgd", lr=0.01, epochs=31, batch_size=128, init="pretrained", decay_to_init=0.1
)
RECIPES = [RECIPE, RECIPE.model_copy(update={"decay_to_init": 0.01, "epochs": 93})]
"""So small a network fits its rows only under less than the authors' penalty."""
_PREPROCESSING = Preprocessing(mean=[0.5], std=[0.25])


def _five_classes(path: Path, first: int, rows_a_class: int) -> Arrays:
    arrays = {}
    with np.load(path) as stored:
        for split, most in (("train", rows_a_class), ("test", None)):
            y = stored[f"y_{split}"].astype(np.int64) - first
            rows = np.concatenate([np.flatnonzero(y == label)[:most] for label in range(_CLASSES)])
            arrays |= {f"x_{split}": stored[f"x_{split}"][rows], f"y_{split}": y[rows]}
    return arrays


def _pretrained(data: Path, folder: Path) -> Path:
    """With a new head, which is part of the start that the penalty holds the weights near."""
    arrays = partial(_five_classes, data / "cifar10.npz", _CLASSES, 4000)
    model = Setup(folder, arrays, NETWORK, _PREPROCESSING, PRETRAINING).original()
    with seeded(0):
        model.network[-1].reset_parameters()
    state = {key: weight.contiguous() for key, weight in model.network.state_dict().items()}
    safetensors.torch.save_file(state, folder / "start.safetensors")
    return folder / "start.safetensors"


def _stretched(original: Classifier, moved: Classifier, length: float) -> Classifier:
    model, start = copy.deepcopy(original), flat(original.parameters())
    step = flat(moved.parameters()) - start
    assign(list(model.parameters()), start + step * length / step.norm())
    return model


def _table(setup: Setup) -> None:
    everything = without(setup)
    original, rows = train_from_start(everything, 0), everything.retain
    test, found = rows.at(np.flatnonzero(setup.dataset.test)), defaultdict(list)
    for label in range(_CLASSES):
        inputs = without(setup, drawn(rows.index[rows.labels == label], _FORGOTTEN, label))
        models = {
            "original": original,
            "retrained": (retrained := train_from_start(inputs, 0)),
            "ntk": (moved := apply_method(original, inputs, Ntk())[0]),
            "ntk, not rescaled": apply_method(original, inputs, Ntk(rescale=False))[0],
            "ntk, as far as retraining": _stretched(original, moved, distance(original, retrained)),
        }
        for name, model in models.items():
            errors = (100 - percent_correct(model, s) for s in (inputs.forget, inputs.retain, test))
            found[name].append([*errors, distance(model, original), distance(model, retrained)])
    forms, weights = [".1f"] * 3 + [".2f"] * 2, len(flat(original.parameters()))
    print_table(
        f"NTK, {weights:,} weights, decay {setup.recipe.decay_to_init}: errors in %, over "
        f"{_FORGOTTEN} rows of each class in turn",
        ["Model", "Forget", "Retain", "Test", "From the original", "From the retrained", "Each"],
        (
            [name, *map(spread, zip(*runs, strict=True), forms), [round(run[0]) for run in runs]]
            for name, runs in found.items()
        ),
    )
    reshuffled = distance(original, train_from_start(everything, 1))
    print(f"\nAnother order of the batches moves the original by {reshuffled:.2f}.", flush=True)


def run(data: Path, cache: Path) -> None:
    arrays = partial(_five_classes, data / "cifar10.npz", 0, _ROWS_A_CLASS)
    start = _pretrained(data, cache / "ntk-start")
    for recipe in RECIPES:
        _table(Setup(cache / "ntk", arrays, NETWORK, _PREPROCESSING, recipe, start))
