"""Reinitialises the layers above a cut, and trains them on the retained rows.

The layers below the cut keep all that they knew, so the result is exact only if there are none.
"""

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.methods import ASSUMED_RECIPE, RestartTop
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.dataflow import LayerCut, cut_named, trace
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.short_recipe import compressed
from unlearnd.engine.training.top import train_top

_FROM_RECIPE = {"optimizer", "lr", "batch_size"}


def restart_top(
    model: Classifier, inputs: UnlearningInputs, params: RestartTop, on_step: OnStep
) -> RestartTop:
    """Restarts the model from `params.layer` upwards, and trains that part for one cycle."""
    cut = cut_at(model, inputs, params.layer)
    recipe = compressed(inputs.factory.recipe or ASSUMED_RECIPE).model_copy(
        update=params.model_dump(include=_FROM_RECIPE, exclude_none=True)
    )
    enough = params.min_steps / inputs.retain.batch_count(recipe.batch_size)
    epochs = params.epochs or max(recipe.epochs / 10, enough)

    fresh = inputs.factory.fresh().network.state_dict()
    model.network.load_state_dict({k: v for k, v in fresh.items() if k not in cut.lower}, False)
    if cut.lower:
        train_top(model, cut, inputs.retain, recipe, epochs, on_step)
    else:
        train(model, inputs.retain, recipe, on_step, epochs=epochs)
    resolved = {**recipe.model_dump(include=_FROM_RECIPE), "epochs": epochs, "layer": cut.layer}
    return params.model_copy(update=resolved)


def cut_at(model: Classifier, inputs: UnlearningInputs, layer: str | None) -> LayerCut:
    """Finds the cut at a layer, or at the first one inside a block. `None` is the middle cut."""
    cuts = trace(model, inputs.retain.example()).cuts
    if layer is None:
        return cuts[len(cuts) // 2]
    if found := cut_named(cuts, layer):
        return found
    raise InvalidInput(
        f"The network cannot be cut at {layer!r}: it has no such layer, or a shortcut leads around "
        f"it. Set `layer` to one of {some([cut.layer for cut in cuts], 50)}."
    )
