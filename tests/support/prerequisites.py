"""Trains a model so that it has what a method needs: a record of its steps, or a start to hold."""

from dataclasses import replace

import numpy as np
import safetensors.torch

from unlearnd.contracts.methods import ALGORITHMS
from unlearnd.contracts.strategies import Recorded
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.strategies.recorded import train_recorded
from unlearnd.engine.strategies.states import States
from unlearnd.engine.training.record import TrainingRecord

PLAIN_SGD = {"optimizer": "sgd", "momentum": 0.0, "lr": 0.02, "class_weights": None, "augment": []}
BEYOND_A_PLAIN_MLP = {"transpose", "amnesiac_subtract", "deltagrad", "ntk"}
"""The methods that need a convolution, a record or a pretrained start."""


def _by_recipe(inputs, changes, **factory):
    recipe = inputs.factory.recipe.model_copy(update=changes)
    return replace(inputs, factory=replace(inputs.factory, recipe=recipe, **factory))


def _on_all_rows(inputs):
    return replace(inputs, retain=inputs.retain.joined(inputs.forget))


def recorded(inputs, folder, **changes):
    """Gives a model trained on the forget rows too, and the inputs with its record."""
    inputs = _by_recipe(inputs, changes | {"strategy": Recorded()})
    everything, states = _on_all_rows(inputs), States([], folder)
    stays = everything.retained_mask()
    hashes = np.random.default_rng(0).integers(2**64, size=len(stays), dtype=np.uint64)
    training = Training(everything, stays, Assignment(hashes, None, None), 0, states)
    model = train_recorded(training, Recorded()).model
    record = TrainingRecord.read({slot: folder / slot for slot in states.written}, stays)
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
