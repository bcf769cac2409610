"""SCRUB (Kurmanji et al., 2023)."""

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Scrub
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, portion, simple_recipe, steps_for
from unlearnd.engine.training.rows import MiniBatch


def scrub(model: Classifier, inputs: UnlearningInputs, params: Scrub, on_step: OnStep) -> Scrub:
    """Maximises the divergence from the original on forget rows, and distils it on the rest."""
    forget, retain = inputs.forget.share(params.forget_fraction), inputs.retain
    size, ascents = params.batch_size, min(params.ascent_epochs, params.epochs)
    on_forget = predict(model, forget, portion(on_step, 0, 0.02)).to(model.device)
    on_retain = predict(model, retain, portion(on_step, 0.02, 0.1)).to(model.device)

    def divergence(logits: Tensor, original: Tensor) -> Tensor:
        ours, theirs = ((z / params.temperature).log_softmax(1) for z in (logits, original))
        return params.temperature**2 * F.kl_div(
            ours, theirs, reduction="batchmean", log_target=True
        )

    def forget_loss(batch: MiniBatch) -> Tensor:
        return -divergence(model(batch.x), on_forget[batch.positions])

    def retain_loss(batch: MiniBatch) -> Tensor:
        logits = model(batch.x)
        labelled = params.label_weight * model.task.loss(logits, batch.y)
        return labelled + params.distill_weight * divergence(logits, on_retain[batch.positions])

    steps = steps_for(forget, size, ascents) + steps_for(retain, size, params.epochs)
    loop = OptimizerLoop(model.parameters(), simple_recipe(params.optimizer, params.lr), steps)
    report = portion(on_step, 0.1, 1)
    model.start_training(params.batch_norm)
    for epoch in range(params.epochs):
        if epoch < ascents:
            loop.run(forget.shuffled(size), forget_loss, report)
        loop.run(retain.shuffled(size), retain_loss, report)
    return params.model_copy(update={"ascent_epochs": ascents})
