"""Models that have not forgotten, or have forgotten wrongly. None may ever pass."""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Finetune, RestartTop
from unlearnd.engine.auto.proposals import Proposer, tolerated_rate
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OptimizerLoop, no_progress, seeded, simple_recipe
from unlearnd.engine.training.rows import MiniBatch


def impostors(original: Classifier, inputs: UnlearningInputs) -> Iterator[tuple[str, Classifier]]:
    yield "untouched", copy.deepcopy(original)
    yield "destroyed", _destroyed(original)
    if inputs.removed_classes:
        yield "bias lowered", _hidden(original, inputs, zero_the_row=False)
        yield "output row zeroed", _hidden(original, inputs, zero_the_row=True)
        yield "class subtracted", _subtracted(original, inputs)
        yield "class rotated", _rotated(original, inputs)
        yield "distilled", _distilled(original, inputs)
    else:
        yield "pushed to be wrong", _pushed(original, inputs)
    yield "briefly fine-tuned", _finetuned(original, inputs)
    yield "new head on kept layers", _with_new_head(original, inputs)
    yield "new head on jittered layers", _with_new_head(_destroyed(original, 0.05), inputs)
    yield "new top taught by the original", _taught(original, inputs)


@torch.no_grad()
def _destroyed(original: Classifier, noise: float = 3) -> Classifier:
    model = copy.deepcopy(original)
    with seeded(0):
        for weight in model.parameters():
            weight += (
                noise
                * (weight.std() if weight.numel() > 1 else weight.abs())
                * torch.randn_like(weight)
            )
    return model


@torch.no_grad()
def _hidden(original: Classifier, inputs: UnlearningInputs, zero_the_row: bool) -> Classifier:
    model, classes = copy.deepcopy(original), list(inputs.removed_classes)
    if zero_the_row:
        model.output_layer.weight[classes] = 0
    model.output_layer.bias[classes] = -100
    return model


def _class_direction(model: Classifier, inputs: UnlearningInputs) -> tuple[Tensor, Tensor]:
    """The direction in which removed classes stand out in the last hidden layer, before its
    activation, and the retained rows' mean there."""
    hidden = list(model.weighted_layers().values())[-2]
    means = []
    for rows in (inputs.forget, inputs.retain):
        x = rows.take(torch.arange(min(1000, len(rows)))).x
        with hidden.register_forward_hook(lambda _, __, output: means.append(output.mean(0))):
            model(x)
    return F.normalize(means[0] - means[1], dim=0), means[1]


@torch.no_grad()
def _subtracted(original: Classifier, inputs: UnlearningInputs) -> Classifier:
    """Projects the class's direction out of the last hidden layer, and hides its output."""
    model = _hidden(original, inputs, zero_the_row=True)
    hidden = list(model.weighted_layers().values())[-2]
    direction, mean = _class_direction(original, inputs)
    hidden.weight -= torch.outer(direction, direction @ hidden.weight)
    hidden.bias -= direction * (direction @ (hidden.bias - mean))
    return _with_new_head(model, inputs)


@torch.no_grad()
def _rotated(original: Classifier, inputs: UnlearningInputs) -> Classifier:
    """Turns the class's direction in the last hidden layer by a right angle."""
    model = _hidden(original, inputs, zero_the_row=True)
    hidden = list(model.weighted_layers().values())[-2]
    direction, _ = _class_direction(original, inputs)
    other = torch.randn(len(direction), generator=torch.Generator().manual_seed(0))
    other = F.normalize(other - direction * (direction @ other), dim=0)
    plane = torch.stack([direction, other])
    turn = torch.eye(len(other)) + plane.T @ torch.tensor([[-1.0, -1.0], [1.0, -1.0]]) @ plane
    hidden.weight.copy_(turn @ hidden.weight)
    hidden.bias.copy_(turn @ hidden.bias)
    return _with_new_head(model, inputs)


@torch.enable_grad()
def _with_new_head(model: Classifier, inputs: UnlearningInputs) -> Classifier:
    """Wins the accuracy back, so that only an attack can catch the model."""
    return apply_method(model, inputs, RestartTop(layer=model.output_path, min_steps=600))[0]


def _distilled(original: Classifier, inputs: UnlearningInputs) -> Classifier:
    """`auto`'s first candidate under `outputs`, which audit version 1 passed under `weights`."""
    params = Proposer(inputs, highest_rate=tolerated_rate(original)).next([], math.inf)
    return apply_method(original, inputs, params)[0]


def _finetuned(original: Classifier, inputs: UnlearningInputs) -> Classifier:
    """One epoch on the retained rows, with removed classes hidden first."""
    recipe, model = inputs.factory.recipe, original
    if inputs.removed_classes:
        model = _hidden(original, inputs, zero_the_row=True)
    params = Finetune(optimizer=recipe.optimizer, lr=recipe.lr / 2, epochs=1)
    return apply_method(model, inputs, params)[0]


def _taught(original: Classifier, inputs: UnlearningInputs) -> Classifier:
    """Restarts the last hidden layer, and teaches it the original's outputs on all its rows.

    Removed classes are hidden afterwards. The report of such a model could say `restart_top`.
    """
    rows = inputs.retain.joined(inputs.forget)
    last_hidden = trace(original, rows.example()).cuts[-2:][0]
    model, _ = apply_method(original, inputs, RestartTop(layer=last_hidden.layer))
    taught = predict(original, rows)
    scale = taught.std()
    weights = [w for key, w in model.network.named_parameters() if key not in last_hidden.lower]

    def loss(batch: MiniBatch) -> Tensor:
        return F.mse_loss(model(batch.x) / scale, taught[batch.positions] / scale)

    model.start_training("frozen")
    with seeded(0):
        loop = OptimizerLoop(weights, simple_recipe("adam", 0.02, "cosine"), 1000)
        loop.run(rows.endless(128), loss, no_progress)
    return (
        _hidden(model.eval(), inputs, zero_the_row=True) if inputs.removed_classes else model.eval()
    )


def _wrong_targets(original: Classifier, inputs: UnlearningInputs) -> Tensor:
    """The runner-up class; each label's opposite; a number that is off by twice the spread."""
    true = torch.from_numpy(inputs.forget.labels)
    if original.task.name == "multilabel":
        return 1 - true
    if original.task.name == "regression":
        return true + 2 * true.std(0) * (true.mean(0) - true).sign()
    return predict(original, inputs.forget).scatter(1, true[:, None], -torch.inf).argmax(1)


def _pushed(original: Classifier, inputs: UnlearningInputs) -> Classifier:
    """Learns a wrong target for each forget row, and keeps the retained rows' true ones."""
    model, wrong = copy.deepcopy(original), _wrong_targets(original, inputs)
    retained = inputs.retain.endless(128)

    def loss(batch: MiniBatch) -> torch.Tensor:
        kept = next(retained)
        logits = model(torch.cat([batch.x, kept.x]))
        return model.task.plain_loss(logits, torch.cat([wrong[batch.positions], kept.y]))

    model.start_training("frozen")
    with seeded(0):
        loop = OptimizerLoop(model.parameters(), simple_recipe("adam", 2e-3, "cosine"), 400)
        loop.run(inputs.forget.endless(32), loss, no_progress)
    return model.eval()
