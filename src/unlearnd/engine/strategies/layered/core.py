"""Trains the network on the core, whose few rows give it only a small share of the steps."""

from contextlib import ExitStack
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.recipe_parts import ParameterGroup
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.modes import freezing
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.layered.trunk import Trunk
from unlearnd.engine.training.augment import augment
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, steps_for
from unlearnd.engine.training.muon import COEFFICIENTS, is_kernel
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import MiniBatch, Rows
from unlearnd.engine.training.schedules import recipe_rate_factor
from unlearnd.engine.training.short_recipe import short_recipe
from unlearnd.engine.training.splitter import Splitter
from unlearnd.engine.training.top import fit_top

_HEAD_FACTOR = 10  # on the recipe's rate: until a new head fits, it teaches the layers below little
_STEP_SIZE = 0.004
"""A convolutional network's largest step, as a share of each tensor's size."""
_HEAD_SIZE, _LEAST_SIZE = 2.0, 0.01  # what a new output layer, and a tensor of zeros, count as
_LABEL_SMOOTHING, _WARM_UP, _LARGEST_BATCH = 0.1, 0.1, 32
_MOMENTUM, _ITERATIONS = 0.6, 3


def train_core(
    training: Training,
    model: Classifier,
    core: Rows,
    epochs: int | None,
    trunk: Trunk | None,
    on_step: OnStep,
) -> None:
    """Trains a fresh model in place, by a form of the recipe that suits few steps."""
    recipe = training.recipe
    if epochs:
        recipe = recipe.with_schedule("one_cycle", epochs=epochs)
    if recipe.pretrained_file is None:
        short = short_recipe(model, training.inputs).recipe
        settings = short.model_dump(include={"optimizer", "lr", "weight_decay"})
        train(model, core, recipe.with_schedule(short.schedule, **settings), on_step)
        return
    heads = [model.output_path] if model.has_output_layer else []
    faster = [ParameterGroup(parameters=[head], lr_factor=_HEAD_FACTOR) for head in heads]
    with_a_new_head = recipe.model_copy(update={"groups": faster + recipe.groups})
    has_convolutions = model.batch_norms() and any(map(is_kernel, model.parameters()))
    if trunk is None and has_convolutions:
        _train_convolutions(model, core, recipe, on_step)
    elif trunk is None:
        train(model, core, with_a_new_head, on_step)
    else:
        core, state = trunk.outputs(core.index), model.network.state_dict(keep_vars=True)
        with trunk.skipped_by(model), freezing(state[key] for key in trunk.cut.lower):
            if has_convolutions:
                _train_convolutions(model, core, recipe.model_copy(update={"augment": []}), on_step)
            else:
                steps = steps_for(core, recipe.batch_size, recipe.epochs)
                fit_top(model, trunk.cut, model, core, with_a_new_head, steps, on_step)


def _train_convolutions(model: Classifier, core: Rows, recipe: Recipe, on_step: OnStep) -> None:
    """Fine-tunes by Muon, while BatchNorm keeps its pretrained statistics.

    A batch's own statistics upset the pretrained features, and a core has too few steps to recover.
    Without them the recipe's rate may diverge, so each tensor's steps follow its size.
    """
    size, head = min(recipe.batch_size, _LARGEST_BATCH), set(model.output_layer.parameters())
    frozen = model.parameters_under(recipe.frozen) | (_too_wide(model, core, size) - head)
    weights: list[Tensor] = [w for w in model.parameters() if w.requires_grad and w not in frozen]
    sizes = {w: w.new_tensor(_HEAD_SIZE) if w in head else _size(w) for w in weights}
    momenta = {w: torch.zeros_like(w) for w in weights if is_kernel(w) and w not in head}
    settings = {"optimizer": "adamw", "lr": _STEP_SIZE, "weight_decay": 0.0}
    adam = recipe.with_schedule("linear", warmup_epochs=_WARM_UP * recipe.epochs, **settings)
    steps = steps_for(core, size, recipe.epochs)
    others = {weight: size for weight, size in sizes.items() if weight not in momenta}
    loop = OptimizerLoop(weights, adam, steps, lr_factors=others)
    splitter = Splitter(recipe.gradient_accumulation_steps)
    task = model.task.with_loss_of(recipe.model_copy(update={"label_smoothing": _LABEL_SMOOTHING}))

    def loss(batch: MiniBatch) -> Tensor:
        return task.loss(model(augment(batch.x, recipe.augment)), batch.y)

    with freezing(frozen):
        model.start_training("frozen")
        for batch in islice(core.endless(size), steps):
            loop.watch(splitter.backward(batch, loss, weights))
            rate = _STEP_SIZE * recipe_rate_factor(adam, loop.done, steps)
            with torch.no_grad(), model.training_precision():
                for kernel, momentum in momenta.items():
                    if kernel.grad is not None:
                        kernel.sub_(_direction(kernel.grad, momentum).mul_(rate * sizes[kernel]))
                        kernel.grad = None  # so that AdamW skips it
            loop.update()
            on_step(loop.done / steps)
    model.eval()


@torch.no_grad()
def _too_wide(model: Classifier, core: Rows, batch_size: int) -> set[Tensor]:
    """Finds the kernels with more channels than a batch has pixels at their layer.

    A batch says too little about such a kernel, and its step would cost more than the batch does.
    """
    kernels, example = set[Tensor](), core.example()

    def look(layer: Any, _: object, output: Tensor) -> None:
        if batch_size * output[0, 0].numel() < min(layer.weight.flatten(1).shape):
            kernels.add(layer.weight)

    with ExitStack() as hooks:
        for layer in model.weighted_layers().values():
            if is_kernel(layer.get_parameter("weight")):
                hooks.enter_context(layer.register_forward_hook(look))
        model.eval()(example)
    return kernels


def _direction(gradient: Tensor, momentum: Tensor) -> Tensor:
    """Updates a kernel's momentum, and gives it orthogonalised, with a root mean square of one.

    Compared with `Muon`, the momentum is short, which a few dozen steps need. The iterations are
    few and in a form that is stable in bfloat16, or they would cost more than the batch.
    """
    momentum.mul_(_MOMENTUM).add_(gradient)
    x = gradient.add(momentum, alpha=_MOMENTUM).flatten(1)
    x = x / (x.norm() + 1e-12)
    a, b, c = COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.float() / _size(x.float(), 1e-12)).view(gradient.shape)


def _size(tensor: Tensor, least: float = _LEAST_SIZE) -> Tensor:
    return tensor.detach().square().mean().sqrt().clamp(min=least)
