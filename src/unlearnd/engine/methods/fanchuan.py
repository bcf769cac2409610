"""The winning method of the NeurIPS 2023 unlearning competition."""

from torch import Tensor

from unlearnd.contracts.methods import Fanchuan
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, simple_recipe, steps_for, task_loss
from unlearnd.engine.training.rows import MiniBatch


def fanchuan(
    model: Classifier, inputs: UnlearningInputs, params: Fanchuan, on_step: OnStep
) -> Fanchuan:
    """Trains the forget rows towards uniform outputs, then alternates contrast and repair.

    Each epoch pushes the forget rows' outputs away from retained rows', then fine-tunes on the
    retained rows.
    """
    params = with_rates(params)
    forget = inputs.forget.share(params.forget_fraction)
    partners = inputs.retain.endless(params.batch_size)

    def erasing(batch: MiniBatch) -> Tensor:
        return towards_uniform(model(batch.x), params)

    def contrasting(batch: MiniBatch) -> Tensor:
        return contrastive(model(batch.x), model(next(partners).x), params)

    weights, pass_steps = list(model.parameters()), forget.batch_count(params.batch_size)
    repair_steps = steps_for(inputs.retain, params.retain_batch_size, params.epochs)
    for_erasing, for_contrast, for_repair = phase_recipes(params)
    erase = OptimizerLoop(weights, for_erasing, pass_steps)
    contrast = OptimizerLoop(weights, for_contrast, pass_steps * params.epochs)
    repair = OptimizerLoop(weights, for_repair, repair_steps)

    def report(_: float) -> None:
        parts = (erase, contrast, repair)
        on_step(sum(part.done for part in parts) / sum(part.steps for part in parts))

    model.start_training(params.batch_norm)
    erase.run(forget.shuffled(params.batch_size), erasing, report)
    for _ in range(params.epochs):
        contrast.run(forget.shuffled(params.batch_size), contrasting, report)
        repair.run(inputs.retain.shuffled(params.retain_batch_size), task_loss(model), report)
    return params


def with_rates(params: Fanchuan) -> Fanchuan:
    """Fills in the learning rates that default to multiples of `lr`."""
    uniform_lr = 1.25 * params.lr if params.uniform_lr is None else params.uniform_lr
    contrast_lr = 0.075 * uniform_lr if params.contrastive_lr is None else params.contrastive_lr
    return params.model_copy(update={"uniform_lr": uniform_lr, "contrastive_lr": contrast_lr})


def phase_recipes(params: Fanchuan) -> tuple[Recipe, Recipe, Recipe]:
    """Gives the optimisers of erasing, contrast and repair, for parameters `with_rates`."""
    return (
        simple_recipe(params.optimizer, params.uniform_lr or 0),
        simple_recipe(params.optimizer, params.contrastive_lr or 0, params.contrastive_schedule),
        simple_recipe(params.optimizer, params.lr, weight_decay=params.weight_decay),
    )


def towards_uniform(logits: Tensor, params: Fanchuan) -> Tensor:
    """Gives the KL divergence between the outputs and a uniform distribution, up to a constant."""
    log_p = logits.log_softmax(-1)
    if params.divergence == "uniform_to_model":
        return -log_p.mean()
    return (log_p.exp() * log_p).sum(-1).mean()


def contrastive(forget_logits: Tensor, retain_logits: Tensor, params: Fanchuan) -> Tensor:
    """Gives the contrastive loss between a forget batch's outputs and a retained batch's."""
    forgotten, retained = forget_logits, retain_logits
    if params.contrast == "probabilities":
        forgotten, retained = forgotten.softmax(-1), retained.softmax(-1)
    similarity = forgotten @ (retained.detach() if params.detach_retain else retained).T
    return -(similarity / params.temperature).log_softmax(-1).mean()
