"""SSSE on logistic regression: how near it lands to the retrained weights."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.pictures import print_table
from benchmarks.systems.common import distance, drawn, without
from benchmarks.verdicts import datasets
from benchmarks.verdicts.cases import Setup
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.methods import Ssse
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded

_LEVELS = (1e-2, 1e-4)
"""Of weight decay, and of damping."""


def optimum(inputs: UnlearningInputs, decay: float) -> Classifier:
    """The weights that minimise the retained rows' loss, which a seed has no part in."""
    with seeded(0):
        model = inputs.factory.fresh()
    network, (x, y, _) = model.network.double(), inputs.retain.whole()
    optimizer = torch.optim.LBFGS(
        network.parameters(),
        max_iter=2000,
        tolerance_grad=1e-9,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def objective(x: Tensor) -> Tensor:
        optimizer.zero_grad()
        penalty = decay / 2 * sum(weight.square().sum() for weight in network.parameters())
        (loss := model.task.loss(network(x), y) + penalty).backward()
        return loss

    optimizer.step(partial(objective, x.double()))
    return model.float()


def run(data: Path, cache: Path) -> None:
    arrays = partial(datasets.adult, data / "adult.data")
    setup = Setup(cache / "ssse", arrays, Mlp(hidden=[]), Preprocessing(), Recipe(epochs=1))
    everything, lines = without(setup), []
    rows = everything.retain
    sets = {
        "1% at random": drawn(rows.index, len(rows) // 100, 0),
        "10% at random": drawn(rows.index, len(rows) // 10, 0),
        "the oldest of one class": rows.index[
            (rows.whole().x[:, 0].numpy() > 1.2) & (rows.labels == 1)
        ],
    }
    for decay in _LEVELS:
        original = optimum(everything, decay)
        for name, forget in sets.items():
            inputs = without(setup, forget)
            models = [apply_method(original, inputs, Ssse(damping=d))[0] for d in _LEVELS]
            # The formula takes the penalty to be a fixed sum, which fewer rows then share.
            targets = [optimum(inputs, decay * n) for n in (1, len(rows) / len(inputs.retain))]
            distances = (
                "{:.3f} ({:.3f})".format(*(distance(model, target) for target in targets))
                for model in (original, *models)
            )
            lines.append([f"{decay:g}", f"{name}: {len(forget)} rows", *distances])
    print_table(
        "SSSE: the distance from the retrained weights (with the same total penalty)",
        ["Weight decay", "Forget", "Untouched", *(f"Damping {damping:g}" for damping in _LEVELS)],
        lines,
    )
