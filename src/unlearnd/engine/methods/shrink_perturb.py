"""w <- keep * w + (1 - keep) * fresh start, then a short cosine schedule on the retained rows."""

import torch

from unlearnd.contracts.methods import ASSUMED_RECIPE, ShrinkPerturb
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep
from unlearnd.engine.task import Task
from unlearnd.engine.training import train

_FROM_RECIPE = {"optimizer", "lr", "batch_size"}


def shrink_perturb(
    model: Classifier, task: Task, params: ShrinkPerturb, on_step: OnStep
) -> ShrinkPerturb:
    overrides = params.model_dump(include=_FROM_RECIPE, exclude_none=True)
    recipe = (task.blueprint.recipe or ASSUMED_RECIPE).model_copy(
        update={**overrides, "schedule": "cosine", "patience": None}
    )
    enough = params.min_steps / task.retain.batch_count(recipe.batch_size)
    epochs = params.epochs or max(recipe.epochs / 5, enough)

    fresh = task.blueprint.fresh()
    with torch.no_grad():
        for weight, start in zip(model.parameters(), fresh.parameters(), strict=True):
            weight.lerp_(start, 1 - params.keep)
        # BatchNorm's statistics include the forget rows, and no longer fit the weights.
        for statistic, start_value in zip(model.buffers(), fresh.buffers(), strict=True):
            statistic.copy_(start_value)
    train(model, task.retain, recipe, on_step, epochs=epochs)
    return params.model_copy(update={**recipe.model_dump(include=_FROM_RECIPE), "epochs": epochs})
