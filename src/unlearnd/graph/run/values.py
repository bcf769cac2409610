"""Converts a step's arguments, and tensors, to JSON and back."""

import base64
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from unlearnd.contracts.graph import LooseTensor

_FORMATS = {"contiguous_format": torch.contiguous_format, "channels_last": torch.channels_last}


def dtype_name(dtype: torch.dtype) -> str:
    """Names a dtype as a graph stores it. Every floating-point type becomes float32."""
    return "float32" if dtype.is_floating_point else str(dtype).removeprefix("torch.")


def tensors_in(value: object) -> Iterator[Tensor]:
    """Yields the tensors in an argument or a result, however they are nested."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop, value.step))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def encode(value: Any, result_number: Callable[[Any], int | None]) -> Any:
    """Converts a step's argument to JSON.

    `result_number` gives the number of the step that produced a value, or None for a literal.
    """

    def each(items: Sequence[Any]) -> list[Any]:
        return [encode(item, result_number) for item in items]

    if (number := result_number(value)) is not None:
        return {"result": number}
    match value:
        case None | bool() | str():
            return value
        case numbers.Integral():
            return int(value)
        case numbers.Real():
            return float(value) if math.isfinite(value) else {"float": str(float(value))}
        case list() | range():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case slice():
            return {"slice": each([value.start, value.stop, value.step])}
        case torch.dtype():
            return {"dtype": dtype_name(value)}
        case torch.device():
            return {"constant": "device"}
        case torch.memory_format():
            name = str(value).removeprefix("torch.")
            return {"constant": name if name in _FORMATS else "contiguous_format"}
        case type() if value in (bool, int, float):
            return {"dtype": dtype_name(torch.empty(0, dtype=value).dtype)}  # type: ignore[call-overload]
    if value is Ellipsis:
        return {"constant": "ellipsis"}
    raise ValueError(f"a {type(value).__name__} cannot be an argument of a step")


def decode(argument: Any, results: Sequence[Any], device: torch.device) -> Any:
    """Converts a step's argument back from JSON. Any device in it becomes `device`."""
    if isinstance(argument, list):
        return [decode(item, results, device) for item in argument]
    if not isinstance(argument, dict):
        return argument
    [(tag, value)] = argument.items()
    match tag:
        case "result":
            return results[value]
        case "tuple":
            return tuple(decode(value, results, device))
        case "slice":
            return slice(*decode(value, results, device))
        case "dtype":
            return getattr(torch, value)
        case "float":
            return float(value)
    return {"ellipsis": ..., "device": device, **_FORMATS}[value]


def describe_tensor(
    tensor: Tensor, kind: Literal["parameter", "buffer", "constant"]
) -> LooseTensor:
    """Describes a tensor that is outside any layer.

    Its values are included unless it is a parameter, whose values are in the checkpoint.
    """
    dtype, data = dtype_name(tensor.dtype), None
    if kind != "parameter":
        flat = tensor.detach().to("cpu", getattr(torch, dtype)).flatten().contiguous()
        data = base64.b64encode(bytes(flat.view(torch.uint8).tolist())).decode()
    return LooseTensor(kind=kind, shape=list(tensor.shape), dtype=dtype, data=data)


def stored_values(tensor: LooseTensor) -> Tensor:
    """Rebuilds a buffer or a constant from the values in its description."""
    content = bytearray(base64.b64decode(tensor.data or "", validate=True))
    dtype = getattr(torch, tensor.dtype)
    flat = (
        torch.frombuffer(content, dtype=dtype).clone() if content else torch.empty(0, dtype=dtype)
    )
    return flat.reshape(tensor.shape)
