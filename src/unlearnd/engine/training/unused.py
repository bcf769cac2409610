"""Finds and renews the weights that a model's `forward` never reads.

No method changes them and no attack sees them, so an EMA copy would ship the whole old model.
"""

from collections.abc import Sequence
from itertools import islice

import torch

from unlearnd.contracts.errors import some
from unlearnd.contracts.graph import Graph
from unlearnd.contracts.report import UnusedWeights
from unlearnd.engine.models.checkpoints.layout import is_of_the_loss
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded

_BATCHES, _BATCH_SIZE = 16, 16


def unused_keys(model: TaskModel, inputs: UnlearningInputs) -> list[str]:
    """Lists the floating-point tensors that no forward pass reads, over a sample of rows."""
    if inputs.factory.reads_every_weight or model.built_in or not model.may_hold_unused_weights:
        return []
    if not trace(model, inputs.retain.example()).unused:
        return []
    state = model.network.state_dict()
    unused = [key for key, tensor in state.items() if not is_of_the_loss(key, tensor)]
    # A graph takes one path. Other networks may choose layers by the row, as experts are chosen.
    batches = 1 if isinstance(inputs.factory.architecture, Graph) else _BATCHES
    with seeded(0):
        for batch in islice(inputs.retain.shuffled(_BATCH_SIZE), batches):
            unread = set(trace(model, batch.x).unused)
            if not (unused := [key for key in unused if key in unread]):
                break
    return unused


@torch.no_grad()
def renew(model: TaskModel, inputs: UnlearningInputs, unused: Sequence[str]) -> UnusedWeights:
    """Copies the used weights into a module that mirrors them, and reinitialises all others."""
    state, sources = model.network.state_dict(), _mirrored(model, set(unused))
    with seeded(0):
        fresh = inputs.factory.fresh().network.state_dict()
    architecture = inputs.factory.architecture
    for key in architecture.kept_buffers if isinstance(architecture, Graph) else []:
        fresh[key] = torch.zeros_like(state[key])  # a graph starts them at the uploaded values
    for key in unused:
        state[key].copy_(state[sources[key]] if key in sources else fresh[key])
    return UnusedWeights(
        replaced=[key for key in unused if key in sources],
        reset=[key for key in unused if key not in sources],
    )


def describe(renewed: UnusedWeights) -> str:
    """Says in a sentence what became of the unused weights."""
    fates = {"now copy the unlearned weights": renewed.replaced, "were reset": renewed.reset}
    told = " and ".join(f"{some(keys)} {fate}" for fate, keys in fates.items() if keys)
    return f"Of the weights that the model does not use, {told}."


def _mirrored(model: TaskModel, unused: set[str]) -> dict[str, str]:
    """Maps the keys of each unused module to those of the one used module with its shapes."""
    shapes = {
        path: {k: t.shape for k, t in module.state_dict().items() if t.is_floating_point()}
        for path, module in model.network.named_modules()
        if path
    }
    used = [p for p, keys in shapes.items() if not any(f"{p}.{key}" in unused for key in keys)]
    sources: dict[str, str] = {}
    for path, keys in shapes.items():
        if keys and all(f"{path}.{key}" in unused - sources.keys() for key in keys):
            alike = [other for other in used if shapes[other] == keys]
            if len(alike) == 1:
                sources |= {f"{path}.{key}": f"{alike[0]}.{key}" for key in keys}
    return sources
