"""Trains a model by a recipe."""

import copy
import math
from collections.abc import Mapping
from itertools import islice

import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models import work
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks import in_parts
from unlearnd.engine.training.augment import augment
from unlearnd.engine.training.cuda_graph import CudaGraphStep
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, no_progress, steps_for, sure_steps
from unlearnd.engine.training.optimizers import groups_of
from unlearnd.engine.training.rows import MiniBatch, Rows

_FEWEST_REPLAYS = 200  # fewer steps do not repay recording a CUDA graph


def train(
    model: TaskModel,
    rows: Rows,
    recipe: Recipe,
    on_step: OnStep = no_progress,
    *,
    validation: Rows | None = None,
    epochs: float | None = None,
    part: tuple[float, float] = (0, 1),
    resumed: Mapping[str, Tensor] | None = None,
) -> OptimizerLoop:
    """Trains a model in place by a recipe, and leaves it in eval mode.

    `epochs` replaces the recipe's. Early stopping needs `validation` rows, which must never be test
    rows. A training in stages covers `part` of the schedule in each, and is `resumed` from the
    state of the loop that the stage before returned.
    """
    frozen = [weight for weight in model.parameters_under(recipe.frozen) if weight.requires_grad]
    for parameter in frozen:
        parameter.requires_grad_(False)
    spare = len(rows) % recipe.batch_size if recipe.drop_last else 0
    an_epoch = len(rows) - spare or len(rows)
    steps = steps_for(rows.at(rows.index[:an_epoch]), recipe.batch_size, epochs or recipe.epochs)
    anchors, groups = model.anchors(), groups_of(model, recipe)
    loop = OptimizerLoop(
        model.parameters(),
        recipe,
        steps,
        part=part,
        anchors=anchors,
        groups=groups,
        size=model.batch_size,
    )
    if recipe.patience and validation:
        loop.pace.sure_steps = sure_steps(steps, rows, recipe)
    if resumed:
        loop.resume(resumed)

    def loss(batch: MiniBatch) -> Tensor:
        return model.loss(augment(batch.x, recipe.augment), batch.y)

    is_replayed = loop.steps >= _FEWEST_REPLAYS and recipe.gradient_accumulation_steps == 1
    graph_step = _graph_step(model, rows, recipe.batch_size) if is_replayed else None
    best_loss, best_state, epochs_without_gain = math.inf, None, 0
    while loop.done < loop.steps and epochs_without_gain < (recipe.patience or math.inf):
        model.start_training()
        batches = rows.sample(an_epoch).shuffled(recipe.batch_size)
        if graph_step is None:
            loop.run(batches, loss, on_step)
        else:
            for batch in islice(batches, loop.steps - loop.done):
                if graph_step.fits(batch.x):
                    loop.watch(graph_step(augment(batch.x, recipe.augment), batch.y))
                    loop.update()
                    work.count_replay(len(batch.y))
                else:
                    loop.step_on(batch, loss)
                on_step(loop.done / loop.steps)
        if recipe.patience and validation:
            validation_loss = _summed_loss(model, validation)
            epochs_without_gain += 1
            if validation_loss < best_loss:
                best_loss, epochs_without_gain = validation_loss, 0
                best_state = copy.deepcopy(model.state_dict())
    if best_state is not None:
        model.load_state_dict(best_state)
    for parameter in frozen:
        parameter.requires_grad_()
    model.eval()
    return loop


def _summed_loss(model: TaskModel, rows: Rows) -> float:
    outputs = predict(model, rows.at(rows.index[:1])).shape[1]
    return sum(
        model.task.loss(predict(model, part), torch.from_numpy(part.labels), "sum").item()
        for part in map(rows.at, in_parts(rows.index, outputs))
    )


def _graph_step(model: TaskModel, rows: Rows, batch_size: int) -> CudaGraphStep | None:
    if model.device.type != "cuda" or not model.built_in or model.takes_tokens or batch_size < 2:
        return None
    model.start_training()
    x, y, _ = next(rows.in_order(batch_size))
    try:
        return CudaGraphStep(model, x, y)
    except RuntimeError:  # eager steps may wait for the device, and can split a batch
        return None
