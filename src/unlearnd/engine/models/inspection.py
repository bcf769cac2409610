"""Finds a network's `Anatomy`, and the layers that methods perturb, by running it."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models import work
from unlearnd.engine.models.anatomy import Anatomy
from unlearnd.engine.models.modes import restoring_buffers
from unlearnd.engine.models.task_model import TaskModel


@torch.no_grad()
def anatomy_of(model: TaskModel, example: Tensor) -> Anatomy:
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


def _draws_in_training(model: TaskModel, example: Tensor) -> bool:
    def generators() -> Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus_in_use())])

    before = generators()
    with restoring_buffers(model):
        model.train()(example)
    model.eval()
    return not torch.equal(before, generators())


def square_kernels(model: TaskModel) -> list[nn.Parameter]:
    """Lists the convolution kernels that transposing their last two dimensions would change."""
    weights = (layer.weight for layer in model.modules() if isinstance(layer, _ConvNd))
    return [
        weight
        for weight in dict.fromkeys(weights)
        if isinstance(weight, nn.Parameter)
        and weight.ndim > 3
        and weight.shape[-1] == weight.shape[-2] > 1
    ]


def convolutions_or_linears(model: TaskModel, example: Tensor) -> list[_ConvNd | nn.Linear]:
    """Lists the model's convolutions or, if it has none, its Linear layers, in running order.

    Layers that never run are left out, as are frozen ones, which could not be repaired. Of layers
    that share a weight only the first is listed.
    """
    by_weight: dict[int, _ConvNd | nn.Linear] = {}

    def note(layer: _ConvNd | nn.Linear, _: object, output: Tensor) -> None:
        if layer.weight.requires_grad and output.requires_grad:
            by_weight.setdefault(id(layer.weight), layer)

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, _ConvNd | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(note))
        model.eval()(example)
    if not (ran := list(by_weight.values())):
        raise InvalidInput("No Linear or convolution layer of this model can learn. Use auto.")
    return [layer for layer in ran if isinstance(layer, _ConvNd)] or ran


def gpus_in_use() -> list[int]:
    """Lists the GPUs whose random generators count beside the CPU's. It never starts CUDA."""
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
