"""Rows a second in training: the engine's loop against the plain one."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.original import INPUT, Original, as_a_job_would
from benchmarks.speed.plain import PlainLoop
from benchmarks.speed.timing import header, row, seconds_of, spread
from unlearnd.contracts.architectures import CifarResnet, Mlp, Preprocessing, Resnet
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.features.encoding import encoded, fit_columns
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.precision import without_tf32
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

_CENSUS = ReadOptions(columns=[*(f"c{n}" for n in range(14)), "income"], label="income")
SGD = Recipe(optimizer="sgd", lr=0.01, epochs=1, batch_size=128)
RESNET_20 = ModelFactory(CifarResnet(), INPUT, (3, 32, 32), 10, SGD)
RESNET_18 = replace(RESNET_20, architecture=Resnet(depth=18, stem="cifar"))


def _census(data: Path, cache: Path) -> PreparedDataset:
    table = prepare_dataset(data / "adult.data", cache / "adult", _CENSUS)
    return encoded(table, fit_columns(table))


def measure(original: Original, data: Path, repeats: int) -> None:
    device, pictures = original.device, original.dataset
    if device != "cpu":
        compare({"ResNet-18": (RESNET_18, Rows.of(pictures, np.arange(49_920), device))}, repeats)
        return
    census = _census(data, original.cache)
    shape = tuple(census.summary.input_shape)
    mlp = ModelFactory(Mlp(hidden=[128, 64]), Preprocessing(), shape, 2, Recipe(epochs=1))
    cases = {
        "ResNet-20": (RESNET_20, Rows.of(pictures, np.arange(2560))),
        "MLP on a table": (mlp, Rows.of(census, np.arange(32_000))),
    }
    compare(cases, repeats)


def compare(cases: dict[str, tuple[ModelFactory, Rows]], repeats: int) -> None:
    """Prints a row for each model, trained on its rows' device."""
    header("Model", "Plain loop, rows/s", "Ours", "Ratio", "Ratio in float32")
    threads = torch.get_num_threads()
    for name, (factory, rows) in cases.items():
        factory = as_a_job_would(replace(factory, device=rows.device), rows)
        our_threads, recipe = torch.get_num_threads(), factory.recipe
        models = [factory.fresh(), replace(factory, mixed_precision=False).fresh()]
        epochs = [PlainLoop(models[0], rows, recipe).epoch]
        epochs += [partial(without_tf32()(train), model, rows, recipe) for model in models]
        rates = np.empty((repeats + 1, len(epochs)))
        for repeat in range(repeats + 1):
            for side, epoch in enumerate(epochs):
                torch.set_num_threads(our_threads if side else threads)
                rates[repeat, side] = len(rows) / seconds_of(epoch)
        torch.set_num_threads(threads)
        plain, ours, in_float32 = rates[1:].T  # the first round only warms up
        row(
            name,
            spread(plain, 0),
            spread(ours, 0),
            spread(ours / plain),
            spread(in_float32 / plain),
        )
