"""Makes the copies of a user's module that tracing works on."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from unlearnd.graph.run.values import tensors_in
from unlearnd.graph.trace.refusals import Unsupported

_NORMS = (parametrizations._WeightNorm, parametrizations._SpectralNorm)
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
_SHARDING = {"FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}


def inside_wrappers(module: nn.Module) -> nn.Module:
    """Gives the module inside DataParallel, torch.compile and activation checkpointing.

    The service recognises the prefixes that they leave in a checkpoint's keys.
    """
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return inside_wrappers(module.module)
    inner = next((module._modules[name] for name in _WRAPPED if name in module._modules), None)
    return module if inner is None else inside_wrappers(inner)


def cpu_copy(module: nn.Module) -> nn.Module:
    """Copies a module to the CPU, and takes off its wrappers."""
    for path, part in module.named_modules():
        _refuse_without_plain_weights(part, f"its part {path}" if path else "it")
    held = tensors_in([vars(part) for part in module.modules()])
    moved = {id(tensor): _on_the_cpu(tensor) for tensor in held if tensor.device.type != "cpu"}
    return _unwrapped(_copied(module, moved))


def plain_copy(module: nn.Module) -> nn.Module:
    """Copies a module to the CPU, in float32, and takes off its wrappers.

    Pruning, weight norm and spectral norm are folded into plain weights, as the service folds them
    when it reads the checkpoint.
    """
    plain = cpu_copy(module)
    plain.eval()
    for part in list(plain.modules()):
        _fold(part)
    plain.float()
    for parameter in plain.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    return plain


def in_mode(model: nn.Module, training: bool) -> nn.Module:
    """Gives a copy that shares the model's parameters, so that `forward` cannot change it."""
    copied = _copied(model, {id(parameter): parameter for parameter in model.parameters()})
    copied.train()  # some networks drop what they cached from their weights here
    copied.train(training)
    return copied


def _on_the_cpu(tensor: Tensor) -> Tensor:
    values = tensor.detach().cpu()
    return (
        nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values
    )


def _copied(module: nn.Module, shared: dict[int, Any]) -> nn.Module:
    # `deepcopy` refuses non-leaf tensors, such as features kept from an earlier call.
    held = tensors_in([vars(part) for part in module.modules()])
    detached = {id(tensor): tensor.detach().clone() for tensor in held if not tensor.is_leaf}
    try:
        return copy.deepcopy(module, detached | shared)
    except Exception as error:
        raise Unsupported(
            f"`copy.deepcopy` fails on it ({error}); remove the attribute that holds that object"
        ) from error


def _refuse_without_plain_weights(module: nn.Module, what: str) -> None:
    tensors: list[Tensor] = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    if isinstance(module, torch.jit.ScriptModule):
        raise Unsupported(f"{what} is TorchScript; pass the module that it was made from")
    if _SHARDING & {kind.__name__ for kind in type(module).__mro__}:
        raise Unsupported(
            f"{what} is sharded by FSDP or DeepSpeed; pass the saved weights as the checkpoint, "
            "and a plain copy of the module as `architecture`"
        )
    if type(module).get_extra_state is not nn.Module.get_extra_state:
        raise Unsupported(
            f"{what} saves extra state, which a download cannot hold; keep it in a buffer"
        )
    if any(map(nn.parameter.is_lazy, tensors)):
        raise Unsupported(f"{what} is a lazy layer without weights; run the model on a batch first")
    if any(tensor.is_meta for tensor in tensors):
        raise Unsupported(f"{what} is on the meta device; build the model on the CPU")
    if ".quantized." in type(module).__module__:
        raise Unsupported(f"{what} is quantised; pass the floating-point model")


def _unwrapped(module: nn.Module) -> nn.Module:
    module = inside_wrappers(module)
    if "_original_forward" in vars(module):  # Accelerate has put `forward` under autocast
        module.forward = vars(module).pop("_original_forward")
    for name, child in module._modules.items():
        module._modules[name] = child if child is None else _unwrapped(child)
    return module


def _fold(module: Any) -> None:
    for hook in list(module._forward_pre_hooks.values()):
        if isinstance(hook, prune.BasePruningMethod):
            prune.remove(module, hook._tensor_name)
        elif isinstance(hook, WeightNorm):
            nn.utils.remove_weight_norm(module, hook.name)
        elif isinstance(hook, SpectralNorm):
            nn.utils.remove_spectral_norm(module, hook.name)
            module._load_state_dict_pre_hooks.clear()  # torch leaves one that asks for the old keys
    chains = module.parametrizations if parametrize.is_parametrized(module) else {}
    if chains and all(len(chain) == 1 and type(chain[0]) in _NORMS for chain in chains.values()):
        # `remove_parametrizations` would change the class, which the user's module shares.
        weights = {name: getattr(module, name).detach() for name in chains}
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        for name, weight in weights.items():
            setattr(module, name, nn.Parameter(weight))
