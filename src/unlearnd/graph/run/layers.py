"""Converts a `Layer` to its `torch.nn` module, and back."""

from collections.abc import Iterable
from typing import Any

from torch import nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.layers import LAYER_ARGUMENTS, Layer

_LAYER_NAMES: dict[type, str] = {getattr(nn, name): name for name in LAYER_ARGUMENTS}
_USUAL_FOR_A_TABLE = (("max_norm", None), ("norm_type", 2), ("scale_grad_by_freq", False))
_ACTIVATIONS = {"relu": (F.relu, nn.ReLU), "gelu": (F.gelu, nn.GELU)}


def build_layers(layers: Iterable[tuple[object, Layer]]) -> list[nn.Module]:
    """Builds the torch module of each layer. Raises one error that lists all faulty layers.

    Each layer is paired with the name that the error uses for it.
    """
    built, faults = [], []
    for name, layer in layers:
        # The contract has checked the type and the argument names against its allow-list.
        arguments = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in (layer.model_extra or {}).items()
        }
        try:
            built.append(_build(layer.type, arguments))
        except MemoryError:
            raise
        except Exception as error:  # torch's constructors raise nearly every kind
            faults.append(f"layer {name} ({layer.type}): {error}")
    if faults:
        raise InvalidInput(f"Correct these layers of the architecture: {'; '.join(faults)}")
    return built


def _build(kind: str, arguments: dict[str, Any]) -> nn.Module:
    if kind != "TransformerEncoder":
        layer: nn.Module = getattr(nn, kind)(**arguments)
        return layer
    depth, eps = arguments.pop("num_layers", 1), arguments.pop("norm", None)
    nested = arguments.pop("enable_nested_tensor", False)
    inner = nn.TransformerEncoderLayer(**arguments)
    norm = eps and nn.LayerNorm(inner.linear1.in_features, eps, bias=arguments.get("bias", True))
    return nn.TransformerEncoder(inner, depth, norm or None, enable_nested_tensor=nested)


def layer_type(module: nn.Module) -> str | None:
    """Names the torch layer on the allow-list that a module is or derives from, if there is one."""
    for ancestor in type(module).__mro__:
        if ancestor in _LAYER_NAMES:
            return _LAYER_NAMES[ancestor]
    # In one process, this is the BatchNorm for inputs of any rank.
    return "SyncBatchNorm" if isinstance(module, _BatchNorm) else None


def describe_layer(module: nn.Module) -> Layer:
    """Describes a torch layer by its type and its constructor's arguments."""
    kind = layer_type(module)
    assert kind is not None
    known = _arguments_without_attribute(module)
    arguments = {
        name: known[name] if name in known else getattr(module, name)
        for name in LAYER_ARGUMENTS[kind]
    }
    if kind == "Embedding":
        arguments = dict(item for item in arguments.items() if item not in _USUAL_FOR_A_TABLE)
    plain = {k: list(v) if isinstance(v, tuple | list) else v for k, v in arguments.items()}
    return Layer(type=kind, **plain)


def _arguments_without_attribute(module: Any) -> dict[str, Any]:
    match module:
        case nn.TransformerEncoder():
            return _arguments_without_attribute(module.layers[0]) | {
                "norm": getattr(module.norm, "eps", None),
                "enable_nested_tensor": module.use_nested_tensor,
            }
        case nn.TransformerEncoderLayer():
            return {
                "d_model": module.linear1.in_features,
                "nhead": module.self_attn.num_heads,
                "dim_feedforward": module.linear1.out_features,
                "dropout": module.dropout.p,
                "activation": _activation_name(module.activation),
                "layer_norm_eps": module.norm1.eps,
                "batch_first": module.self_attn.batch_first,
                "norm_first": module.norm_first,
                "bias": module.linear1.bias is not None,
            }
        case nn.MultiheadAttention():
            return {
                "bias": module.in_proj_bias is not None,
                "add_bias_kv": module.bias_k is not None,
            }
    bias = getattr(module, "bias", None)
    return {"bias": bias if isinstance(bias, bool) else bias is not None}


def _activation_name(activation: object) -> str:
    for name, (function, layer) in _ACTIVATIONS.items():
        if activation is function or type(activation) is layer:
            return name
    raise ValueError("its activation is neither relu nor gelu")
