"""Fits a linear top by L-BFGS: a logistic or linear regression on the features below it."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn, optim

from unlearnd.contracts.errors import Diverged
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.products import linear
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch, Rows

_ITERATIONS = 20
_PENALTY = 0.05  # on the summed loss, for features whose mean squared length is 1
_CLASSES_AT_A_PENALTY_OF_ONE = 10
"""Fine-tuned features hold the classes in their few largest directions, one for each. A higher
penalty keeps the top to those."""
_CURVATURE = 0.01  # of the loss near its minimum, where most rows are classified surely
_VALUES_A_BLOCK, _MOST_VALUES_KEPT = 2**20, 2**26
_ROWS_FOR_COVARIANCE, _WIDEST_COVARIANCE = 8192, 2048


def fit_linear(model: Classifier, features: Rows, on_step: OnStep, *, is_fine_tuned: bool) -> None:
    """Sets the output layer to the minimum of the task's loss, with an L2 penalty."""
    layer = model.output_layer
    assert isinstance(layer, nn.Linear)
    sample = features.take(torch.arange(min(len(features), _ROWS_FOR_COVARIANCE))).x
    if not (mean := sample.mean(0)).isfinite().all():
        raise Diverged("The lower layers' features are not finite. Lower `lr`.")
    mean *= layer.bias is not None
    penalty = _PENALTY
    if is_fine_tuned and model.task.has_classes:
        penalty = max(penalty, min(1, _CLASSES_AT_A_PENALTY_OF_ONE / layer.out_features))
    to_weights, penalties = _coordinates(sample.sub_(mean), penalty / len(features))
    values = sample.new_zeros(layer.in_features, layer.out_features, requires_grad=True)
    offsets = sample.new_zeros(layer.out_features, requires_grad=layer.bias is not None)
    is_rough = model.mixed_precision and model.task.has_probabilities  # a number needs more digits
    blocks = _blocks(features, mean, torch.bfloat16 if is_rough else torch.float32)
    passes = iter(range(1, 10 * _ITERATIONS))

    def loss() -> float:
        values.grad = offsets.grad = None
        (total := (penalties * values**2).sum() / 2).backward()
        weights = to_weights(values)
        # In any other layout than a Linear layer's, MKL is up to ten times slower at few outputs.
        shared = weights.detach().T.contiguous().requires_grad_()
        for x, y, _ in blocks():
            logits = model.task.shaped(linear(x, shared.to(x.dtype)) + offsets / _CURVATURE**0.5)
            (part := model.task.loss(logits, y) * (y.numel() / len(features))).backward()
            total = total.detach() + part.detach()
        weights.T.backward(shared.grad)
        on_step(min(1, next(passes) / _ITERATIONS))
        return total.item()

    free = [tensor for tensor in (values, offsets) if tensor.requires_grad]
    optim.LBFGS(free, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe").step(
        loss
    )
    with torch.no_grad():
        layer.weight.copy_(to_weights(values).T)
        if layer.bias is not None:
            layer.bias.copy_(offsets / _CURVATURE**0.5 - layer.weight @ mean)


def _coordinates(centred: Tensor, penalty: float) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """Gives coordinates in which the loss curves about equally, and the penalty on each.

    The penalty is plain L2 for features that are half whitened. Directions in which the features
    vary little then count too, and noise in them is not blown up.
    """
    if centred.shape[1] <= _WIDEST_COVARIANCE:
        variances, axes = torch.linalg.eigh((linear(centred.T, centred.T) / len(centred)).double())
    else:
        variances, axes = centred.square().mean(0).double(), None
    variances = variances.clamp(min=1e-30)
    scales = (variances / variances.mean() + 1e-4) ** -0.25
    scales /= (variances * scales**2).sum().sqrt().clamp(min=1e-6)
    steps = (_CURVATURE * variances * scales**2 + penalty) ** -0.5
    penalties, sizes = (t.float()[:, None] for t in (penalty * steps**2, scales * steps))
    if axes is None:
        return sizes.mul, penalties
    return (axes.float() * sizes.T).matmul, penalties


def _blocks(features: Rows, mean: Tensor, dtype: torch.dtype) -> Callable[[], Iterable[MiniBatch]]:
    """Gives passes over the centred features, which stay in memory unless they are many."""

    def read() -> Iterable[MiniBatch]:
        batches = features.in_order(max(1, _VALUES_A_BLOCK // len(mean)))
        return (batch._replace(x=batch.x.sub_(mean).to(dtype)) for batch in batches)

    if len(features) * len(mean) > _MOST_VALUES_KEPT:
        return read
    kept = list(read())
    return lambda: kept
