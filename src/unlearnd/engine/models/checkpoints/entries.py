"""Finds the state dicts inside a checkpoint, and picks one."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from unlearnd.contracts.errors import InvalidInput, some

Weights = dict[str, Tensor]

HOW_TO_SAVE = "Save it with torch.save(model.state_dict(), file) or as safetensors."
_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "weights", "module")
_DEEPEST_WRAPPING = 5


def sets_in(saved: object, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Weights]]:
    """Yields each set of weights, with the names that lead to it joined by slashes."""
    if not isinstance(saved, Mapping) or len(above) > _DEEPEST_WRAPPING:
        return
    if not _is_weights(saved):
        for name, value in saved.items():
            if isinstance(name, str):  # an optimiser's moments are under numbers
                yield from sets_in(value, (*above, name))
    elif any(tensor.ndim > 1 for tensor in saved.values()):
        yield "/".join(above), {key: tensor.detach() for key, tensor in saved.items()}


def take(saved: object, weights_key: str | None) -> tuple[Weights, str]:
    """Gives the set that `weights_key` names, or else the usual one, and its name.

    After a set's name, `weights_key` may go on with a prefix of its keys, which is taken off.
    """
    if weights_key is None:
        return _usual(saved)
    sets = dict(sets_in(saved))
    if weights_key in sets:
        return sets[weights_key], weights_key
    for name, weights in sets.items():
        prefix = weights_key.removeprefix(f"{name}/").replace("/", ".").rstrip(".") + "."
        if inside := {
            k.removeprefix(prefix): t for k, t in weights.items() if k.startswith(prefix)
        }:
            return inside, weights_key
    prefixes = (f"{name}/{key.partition('.')[0]}" for name, held in sets.items() for key in held)
    choices = dict.fromkeys(choice.strip("/") for choice in (*sets, *prefixes) if choice)
    raise InvalidInput(
        f"The checkpoint has no weights under {weights_key!r}. Leave `weights_key` out, or set it "
        f"to one of {some(choices)}."
    )


def _usual(saved: object) -> tuple[Weights, str]:
    names: tuple[str, ...] = ()
    for _ in range(_DEEPEST_WRAPPING):
        if not isinstance(saved, Mapping):
            break
        if _is_weights(saved):
            return {key: tensor.detach() for key, tensor in saved.items()}, "/".join(names)
        inner = [key for key in _WRAPPERS if isinstance(saved.get(key), Mapping)][:1]
        inner = inner or [key for key, value in saved.items() if _is_weights(value)]
        if not inner and (beside := _beside_bookkeeping(saved)):
            return beside, "/".join(names)
        if not inner and len(saved) == 1:  # such as the `app` of torch's distributed recipes
            inner = [key for key, value in saved.items() if isinstance(value, Mapping)]
        if len(inner) != 1:
            sets = dict(sets_in(saved, names))
            raise InvalidInput(
                f"The checkpoint has no single set of weights; it holds {some(saved)}. "
                + (f"Set `weights_key` to one of {some(sets)}." if sets else HOW_TO_SAVE)
            )
        saved, names = saved[inner[0]], (*names, str(inner[0]))
    raise InvalidInput(f"The checkpoint holds no named weights. {HOW_TO_SAVE}")


def _beside_bookkeeping(saved: Mapping[object, object]) -> Weights:
    """Gives the tensors of a state dict to which an epoch or the like was added."""
    tensors = {k: v for k, v in saved.items() if isinstance(k, str) and isinstance(v, Tensor)}
    has_a_layer = any(tensor.ndim > 1 for tensor in tensors.values())
    return {key: tensor.detach() for key, tensor in tensors.items() if has_a_layer}


def _is_weights(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in value.items())
    )
