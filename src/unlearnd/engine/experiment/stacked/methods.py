"""The methods that can run stacked.

Their formulas are those of `engine.methods`, mapped over the runs; only the order of the steps is
repeated here.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap

from unlearnd.contracts.methods import (
    Auto,
    ConcreteMethod,
    Fanchuan,
    Finetune,
    Regret,
    Retrain,
    ShrinkPerturb,
)
from unlearnd.engine.experiment.stacked.loop import StackedOptimizerLoop, StackedRows
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.experiment.stacked.training import train_stack
from unlearnd.engine.methods.fanchuan import contrastive, phase_recipes, towards_uniform, with_rates
from unlearnd.engine.methods.regret import covered, penalty
from unlearnd.engine.methods.retrain import recipe_for as retraining_recipe
from unlearnd.engine.methods.shrink_perturb import perturb
from unlearnd.engine.methods.shrink_perturb import recipe_for as shrinking_recipe
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, no_progress, seeded, simple_recipe, steps_for
from unlearnd.engine.training.rows import MiniBatch

_NOT_IN_A_STACK = {"augment", "frozen", "warmup_epochs", "milestones", "gamma"}
_NOT_IN_A_STACK |= {"nesterov", "betas", "clip_grad_norm", "decay_to_init"}
_NOT_IN_A_STACK |= {"groups", "decay_biases_and_norms", "drop_last"}
_MAY_DIFFER = {"optimizer", "lr", "uniform_lr", "contrastive_lr", "weight_decay", "c", "keep"}
"""The parameters that may differ between the runs of one stack."""


def _finetune(
    stack: Stack,
    inputs: UnlearningInputs,
    runs: Sequence[Finetune | Regret],
    on_step: OnStep,
    penalties: Callable[[], Tensor | float] = float,
) -> Sequence[Finetune | Regret]:
    shared, rows = runs[0], StackedRows(inputs.retain, stack.generators)
    steps = steps_for(inputs.retain, shared.batch_size, shared.epochs)
    stack.template.start_training(shared.batch_norm)
    loop = StackedOptimizerLoop(stack, [simple_recipe(r.optimizer, r.lr) for r in runs], steps)
    loop.run(rows.endless(shared.batch_size), lambda b: stack.task_losses(b) + penalties(), on_step)
    return runs


def _regret(
    stack: Stack, inputs: UnlearningInputs, runs: list[Regret], on_step: OnStep
) -> list[Regret]:
    layers, keys = covered(stack.template, inputs, runs[0])
    named = stack.template.network.named_parameters()
    is_covered = torch.cat([torch.full_like(w, key in keys).flatten() for key, w in named])
    original_weights = stack.weights.detach().clone()
    c = is_covered.new_tensor([run.c for run in runs])
    each_penalty = vmap(partial(penalty, squared=runs[0].squared))

    def penalties() -> Tensor:
        unweighted: Tensor = each_penalty((stack.weights - original_weights) * is_covered)
        return c * unweighted

    _finetune(stack, inputs, runs, on_step, penalties)
    return [run.model_copy(update={"layers": layers}) for run in runs]


def _fanchuan(
    stack: Stack, inputs: UnlearningInputs, runs: list[Fanchuan], on_step: OnStep
) -> list[Fanchuan]:
    runs = [with_rates(run) for run in runs]
    shared, size = runs[0], runs[0].batch_size
    forget = StackedRows(inputs.forget, stack.generators).share(shared.forget_fraction)
    retain = StackedRows(inputs.retain, stack.generators)
    partners, pass_steps = retain.endless(size), forget.batch_count(size)

    def uniform_losses(batch: MiniBatch) -> Tensor:
        losses: Tensor = vmap(partial(towards_uniform, params=shared))(stack(batch.x))
        return losses

    def contrastive_losses(batch: MiniBatch) -> Tensor:
        pairs = stack(batch.x), stack(next(partners).x)
        losses: Tensor = vmap(partial(contrastive, params=shared))(*pairs)
        return losses

    repair_steps = steps_for(inputs.retain, shared.retain_batch_size, shared.epochs)
    for_erasing, for_contrast, for_repair = zip(*map(phase_recipes, runs), strict=True)
    erase = StackedOptimizerLoop(stack, for_erasing, pass_steps)
    contrast = StackedOptimizerLoop(stack, for_contrast, pass_steps * shared.epochs)
    repair = StackedOptimizerLoop(stack, for_repair, repair_steps)

    def report(_: float) -> None:
        parts = (erase, contrast, repair)
        on_step(sum(part.done for part in parts) / sum(part.steps for part in parts))

    stack.template.start_training(shared.batch_norm)
    erase.run(forget.shuffled(size), uniform_losses, report)
    for _ in range(shared.epochs):
        contrast.run(forget.shuffled(size), contrastive_losses, report)
        repair.run(retain.shuffled(shared.retain_batch_size), stack.task_losses, report)
    return runs


def _retrain(
    stack: Stack, inputs: UnlearningInputs, runs: list[Retrain], on_step: OnStep
) -> list[Retrain]:
    recipes, resolved = zip(*(retraining_recipe(inputs, run) for run in runs), strict=True)
    stack.change_each(lambda _, model: model.load_state_dict(inputs.factory.fresh().state_dict()))
    epochs = recipes[0].epochs * (runs[0].fraction or 1)
    train_stack(stack, inputs.retain, recipes, on_step, validation=inputs.validation, epochs=epochs)
    return list(resolved)


def _shrink_perturb(
    stack: Stack, inputs: UnlearningInputs, runs: list[ShrinkPerturb], on_step: OnStep
) -> list[ShrinkPerturb]:
    recipes, resolved = zip(*(shrinking_recipe(inputs, run) for run in runs), strict=True)
    stack.change_each(lambda run, model: perturb(model, inputs, runs[run].keep))
    train_stack(stack, inputs.retain, recipes, on_step, epochs=resolved[0].epochs)
    return list(resolved)


_METHODS: dict[str, Callable[[Stack, UnlearningInputs, Any, OnStep], Sequence[ConcreteMethod]]] = {
    "finetune": _finetune,
    "regret": _regret,
    "fanchuan": _fanchuan,
    "retrain": _retrain,
    "shrink_perturb": _shrink_perturb,
}


def stack_key(params: Auto | ConcreteMethod, inputs: UnlearningInputs) -> str | None:
    """Gives a key that settings share if they can run in one stack; `None` if they cannot stack."""
    recipe = inputs.factory.recipe
    if recipe is not None and recipe.class_weights:  # a stack takes plain means over its batches
        return None
    only_alone = recipe is not None and any(
        recipe.model_dump(include=_NOT_IN_A_STACK, exclude_defaults=True)
    )
    if params.name not in _METHODS or (only_alone and isinstance(params, Retrain | ShrinkPerturb)):
        return None
    if params.only_layers or (isinstance(params, Retrain) and params.stage_ends):
        return None
    optimizer = params.model_dump().get("optimizer") or (recipe and recipe.optimizer)
    if optimizer == "muon":  # it needs whole kernels, and a stack's weights are flat
        return None
    return params.model_dump_json(exclude=_MAY_DIFFER)


def apply_stacked(
    stack: Stack,
    inputs: UnlearningInputs,
    runs: Sequence[ConcreteMethod],
    on_step: OnStep = no_progress,
) -> Sequence[ConcreteMethod]:
    """Applies each run's method in place, like `apply_method`; gives the resolved parameters."""
    keys = {stack_key(run, inputs) for run in runs}
    if len(runs) != len(stack) or len(keys) != 1 or None in keys:
        raise ValueError("A stack needs settings for each of its runs, all of one `stack_key`.")
    return _METHODS[runs[0].name](stack, inputs, list(runs), on_step)


def train_stack_from_start(
    inputs: UnlearningInputs, seeds: Sequence[int], on_step: OnStep = no_progress
) -> Stack:
    """Trains one stack that holds, for each seed, the model that `train_from_start` gives."""
    with seeded(0):
        stack = Stack(inputs.factory.fresh(), seeds)
    _retrain(stack, inputs, [Retrain()] * len(seeds), on_step)
    return stack
