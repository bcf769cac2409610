"""Describes one of torch's loss modules as fields of a recipe."""

from typing import Any

from unlearnd.client.recipes.refusals import cannot_state

_BINARY = {"loss": "binary_cross_entropy"}


def loss_fields(loss: Any) -> dict[str, Any]:
    """Describes a loss module. `None` stands for the task's usual loss."""
    if loss is None:
        return {}
    kind = type(loss)
    if not kind.__module__.startswith("torch.nn."):
        name = getattr(loss, "__name__", kind.__name__)
        raise cannot_state(f"the loss {name}, which is none of torch.nn's loss modules")
    if (reduction := getattr(loss, "reduction", "mean")) != "mean":
        raise cannot_state(f"a loss with the reduction {reduction!r}; it takes a batch's mean")
    match kind.__name__:
        case "CrossEntropyLoss" | "NLLLoss":
            return _cross_entropy(loss)
        case "BCEWithLogitsLoss" | "BCELoss" if loss.weight is not None:
            raise cannot_state(f"the `weight` of {kind.__name__}, though it can a `pos_weight`")
        case "BCEWithLogitsLoss" if loss.pos_weight is not None:
            return _BINARY | {"pos_weight": loss.pos_weight.flatten().tolist()}
        case "BCEWithLogitsLoss" | "BCELoss":
            return dict(_BINARY)
        case "MSELoss":
            return {"loss": "mse"}
        case "L1Loss":
            return {"loss": "l1"}
        case "HuberLoss":
            return {"loss": "huber", "loss_delta": loss.delta}
        case "SmoothL1Loss":
            return {"loss": "smooth_l1", "loss_delta": loss.beta} if loss.beta else {"loss": "l1"}
        case other:
            raise cannot_state(f"the loss {other}")


def _cross_entropy(loss: Any) -> dict[str, Any]:
    if loss.ignore_index >= 0:
        raise cannot_state(f"a loss that leaves out the class {loss.ignore_index} (`ignore_index`)")
    return {
        "loss": "cross_entropy",
        "class_weights": None if loss.weight is None else loss.weight.tolist(),
        "label_smoothing": getattr(loss, "label_smoothing", 0.0),
    }
