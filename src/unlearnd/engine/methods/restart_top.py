"""Reinitialises the layers above a cut, and trains them on the retained rows.

The layers below the cut keep all that they knew, so the result is exact only if there are none.
"""

from torch import Tensor

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.methods import ASSUMED_RECIPE, RestartTop
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.dataflow import LayerCut, cut_named, trace
from unlearnd.engine.training.folding import normalised_layers
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.muon import hold_sizes, is_kernel
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.short_recipe import compressed
from unlearnd.engine.training.stages import stage_ends, train_in_stages
from unlearnd.engine.training.top import train_top

_FROM_RECIPE = {"optimizer", "lr", "batch_size", "augment"}


def restart_top(
    model: Classifier, inputs: UnlearningInputs, params: RestartTop, on_step: OnStep
) -> RestartTop:
    """Restarts the model from `params.layer` upwards, and trains that part in its stages."""
    if params.augment and len(inputs.factory.input_shape) != 3:
        raise InvalidInput("`augment` is for pictures, and this dataset has none. Leave it out.")
    cut = cut_at(model, inputs, params.layer)
    recipe = compressed(inputs.factory.recipe or ASSUMED_RECIPE).model_copy(
        update=params.model_dump(include=_FROM_RECIPE, exclude_none=True)
    )
    enough = params.min_steps / inputs.retain.batch_count(recipe.batch_size)
    epochs = params.epochs or max(recipe.epochs / 10, enough)

    fresh = inputs.factory.fresh().network.state_dict()
    model.network.load_state_dict({k: v for k, v in fresh.items() if k not in cut.lower}, False)
    if kernels := _held_kernels(model, inputs, cut, recipe):
        recipe = recipe.with_schedule("linear")

    def cycle(settings: Recipe, epochs: float, on_step: OnStep) -> None:
        def after_step(fraction: float) -> None:
            hold_sizes(kernels)
            on_step(fraction)

        hold_sizes(kernels)
        if cut.lower:
            train_top(model, cut, inputs.retain, settings, epochs, after_step)
        else:
            train(model, inputs.retain, settings, after_step, epochs=epochs)

    ends = stage_ends(params.stage_ends, epochs)
    train_in_stages(model, f"{params.name} {cut.layer}", recipe, ends, cycle, on_step)
    resolved = {**recipe.model_dump(include=_FROM_RECIPE), "epochs": epochs, "layer": cut.layer}
    return params.model_copy(update=resolved)


def _held_kernels(
    model: Classifier, inputs: UnlearningInputs, cut: LayerCut, recipe: Recipe
) -> list[Tensor]:
    """Lists the new kernels that Muon trains and a BatchNorm follows, so that their size is free.

    An owner's own Muon, and pretrained kernels, keep the sizes that their rate was set for.
    """
    own = inputs.factory.recipe or ASSUMED_RECIPE
    if recipe.optimizer != "muon" or own.optimizer == "muon" or own.pretrained_file:
        return []
    weights, fixed = dict(model.network.named_parameters()), model.parameters_under(own.frozen)
    keys = (f"{layer}.weight" for layer in normalised_layers(model, inputs.retain.example()))
    new = (weights[key] for key in keys if key in weights and key not in cut.lower)
    return [weight for weight in new if is_kernel(weight) and weight not in fixed]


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
