"""Finds a network's `Anatomy` by looking at it and running it."""

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from unlearnd.engine.models import work
from unlearnd.engine.models.anatomy import Anatomy
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.generators import gpus_in_use


@torch.no_grad()
def anatomy_of(model: Classifier, example: Tensor) -> Anatomy:
    """Describes a model, and leaves it in eval mode. It uses up no random numbers."""
    named = dict(model.network.named_parameters())
    name_of = {parameter: name for name, parameter in named.items()}
    shared = model.network.named_parameters(remove_duplicate=False)
    with work.counting(None), torch.random.fork_rng(gpus_in_use()):
        outputs = model.eval()(example).shape[1]
        is_rowwise = not (model.batch_norms() or _draws_in_training(model, example))
    return Anatomy(
        sizes={name: parameter.numel() for name, parameter in named.items()},
        aliases={name: name_of[parameter] for name, parameter in shared if name not in named},
        head=[name_of[parameter] for parameter in model.output_parameters(outputs).values()],
        kernels=[name_of[kernel] for kernel in square_kernels(model)],
        outputs=outputs,
        is_rowwise=is_rowwise,
    )


def _draws_in_training(model: Classifier, example: Tensor) -> bool:
    def generators() -> Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus_in_use())])

    before, statistics = generators(), [buffer.clone() for buffer in model.buffers()]
    model.train()(example)
    for buffer, kept in zip(model.eval().buffers(), statistics, strict=True):
        buffer.copy_(kept)
    return not torch.equal(before, generators())


def square_kernels(model: Classifier) -> list[nn.Parameter]:
    """Lists the convolution kernels that transposing their last two dimensions would change."""
    weights = (layer.weight for layer in model.modules() if isinstance(layer, _ConvNd))
    return [
        weight
        for weight in dict.fromkeys(weights)
        if isinstance(weight, nn.Parameter)
        and weight.ndim > 3
        and weight.shape[-1] == weight.shape[-2] > 1
    ]
