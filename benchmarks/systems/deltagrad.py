"""DeltaGrad on logistic regression: its distance to the retrained weights, and its time."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import TypeVar

from benchmarks.pictures import print_table
from benchmarks.systems.common import distance, drawn, recorded, without
from benchmarks.verdicts import datasets
from benchmarks.verdicts.cases import Setup
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.methods import DeltaGrad
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import apply_method
from unlearnd.engine.strategies.plain import train_from_start

Result = TypeVar("Result")
RECIPE = Recipe(
    optimizer="sgd",
    momentum=0,
    lr=0.1,
    milestones=[10],
    gamma=0.5,
    epochs=20,
    batch_size=16_384,
    weight_decay=1e-4,
)
"""The authors' own example, on pixels from 0 to 1."""
_DRAWS = 3


def _timed(work: Callable[[], Result]) -> tuple[Result, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def run(data: Path, cache: Path) -> None:
    arrays = partial(datasets.pictures, data / "mnist.npz", 60_000)
    setup = Setup(cache / "deltagrad", arrays, Mlp(hidden=[]), Preprocessing(), RECIPE)
    everything, lines = without(setup), []
    original, record = recorded(setup, everything, setup.folder / "record")
    for deleted in (60, 600):
        found = defaultdict(list)
        for draw in range(_DRAWS):
            inputs = without(setup, drawn(everything.retain.index, deleted, draw))
            replay = partial(apply_method, original, replace(inputs, record=record))
            exact = replay(DeltaGrad(period=1))[0]
            (estimated, _), seconds = _timed(partial(replay, DeltaGrad()))
            found["untouched"].append(distance(original, exact))
            found["deltagrad"].append(distance(estimated, exact))
            found["auto"].append(
                distance(recorded(setup, inputs, setup.folder / "again")[0], exact)
            )
            found["seconds"].append(seconds)
            found["retraining"].append(_timed(partial(train_from_start, inputs, 0))[1])
        distances = (f"{fmean(found[key]):.1e}" for key in ("untouched", "deltagrad", "auto"))
        times = (f"{median(found[key]):.2f}" for key in ("seconds", "retraining"))
        lines.append([f"{deleted / len(everything.retain):.1%}", *distances, *times])
    print_table(
        f"DeltaGrad: distances from the exact replay. {record.steps} steps; {_DRAWS} draws",
        ["Deleted", "Untouched", "deltagrad", "The strategy's retraining", "Seconds", "Retraining"],
        lines,
    )
