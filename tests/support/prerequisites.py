"""Trains a model so that it has what a method needs: a record of its steps, or a start to hold."""

from dataclasses import replace

import numpy as np
import safetensors.torch

from benchmarks.systems.common import recorded_by
from unlearnd.contracts.methods import ALGORITHMS
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.strategies.plain import train_from_start

PLAIN_SGD = {"optimizer": "sgd", "momentum": 0.0, "lr": 0.02, "class_weights": None, "augment": []}
_OF_LANGUAGE = {name for name, kind in ALGORITHMS.items() if "language_model" in kind.needs}
OF_CLASSIFIERS = [name for name in ALGORITHMS if name not in {"auto", *_OF_LANGUAGE}]
BEYOND_A_PLAIN_MLP = {"transpose", "amnesiac_subtract", "deltagrad", "ntk", *_OF_LANGUAGE}
"""The methods that need a convolution, a record, a pretrained start or a language model."""
MEASURES_OF_LANGUAGE = {
    *("forget_loss", "held_out_loss", "extraction"),
    *("truth_ratio", "forget_quality", "model_utility", "forget_rouge", "retain_rouge"),
}
"""The measures of an experiment that a classifier lacks."""


def _by_recipe(inputs, changes, **factory):
    recipe = inputs.factory.recipe.model_copy(update=changes)
    return replace(inputs, factory=replace(inputs.factory, recipe=recipe, **factory))


def _on_all_rows(inputs):
    return replace(inputs, retain=inputs.retain.joined(inputs.forget))


def recorded(inputs, folder, **changes):
    """Gives a model trained on the forget rows too, and the inputs with its record."""
    inputs, count = _by_recipe(inputs, changes), len(inputs.retain.targets)
    hashes = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
    model, record = recorded_by(Assignment(hashes, None, None), _on_all_rows(inputs), folder)
    return model, replace(inputs, record=record)


def fine_tuned(start, inputs, folder, decay=0.1, **changes):
    """Gives a model trained on the forget rows too, from `start` and held near it."""
    path = folder / "start.safetensors"
    state = {key: t.cpu().contiguous().clone() for key, t in start.network.state_dict().items()}
    safetensors.torch.save_file(state, path)
    changes |= {"init": "file_start", "decay_to_init": decay}
    inputs = _by_recipe(inputs, changes, pretrained=path)
    return train_from_start(_on_all_rows(inputs), 0), inputs


def suited(name, original, inputs, folder):
    """Gives the model and its inputs, trained anew if the method needs that."""
    needs = ALGORITHMS[name].needs
    if "record" in needs:
        return recorded(inputs, folder, **PLAIN_SGD)
    if "decay_to_init" in needs:
        return fine_tuned(original, inputs, folder)
    return original, inputs
