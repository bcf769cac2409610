"""Reads a recipe from the objects that a training used. It imports none of their libraries."""

import math
import warnings
from functools import partial
from typing import Any

from unlearnd.contracts.errors import InvalidInput

_OPTIMIZERS = {
    "SGD": "sgd",
    "Adam": "adam",
    "AdamW": "adamw",
    "RMSprop": "rmsprop",
    "Adadelta": "adadelta",
}
_TRAINER_SCHEDULES = {
    "linear": "linear",
    "cosine": "cosine",
    "constant": "constant",
    "constant_with_warmup": "constant",
}
_TRANSFORMERS_LAMBDAS = {
    f"_get_{schedule}_schedule_with_warmup_lr_lambda": schedule for schedule in ("linear", "cosine")
}
_DEFAULTS = {"amsgrad": False, "maximize": False, "dampening": 0, "centered": False}
_DEFAULTS_FOR = {
    "adam": {"eps": 1e-8},
    "adamw": {"eps": 1e-8},
    "rmsprop": {"eps": 1e-8, "alpha": 0.99, "momentum": 0},
    "adadelta": {"eps": 1e-6, "rho": 0.9},
}
_BY_HAND = "Write the nearest recipe by hand, and try it with check_recipe."


def recipe_from_optimizer(
    optimizer: Any, *, epochs: int, batch_size: int, scheduler: Any = None, loss: Any = None
) -> dict[str, Any]:
    """Returns the `training` of a loop with this torch optimiser, scheduler and loss module.

    `StepLR` and `MultiStepLR` are taken to step once an epoch. What a recipe cannot state is
    refused or, where it matters little, named in a warning.
    """
    if (name := _OPTIMIZERS.get(type(optimizer).__name__)) is None:
        raise InvalidInput(f"A recipe has no optimiser {type(optimizer).__name__}. {_BY_HAND}")
    groups = optimizer.param_groups
    # A scheduler changes `lr` as it goes.
    rates = {float(g.get("max_lr", g.get("initial_lr", g["lr"]))) for g in groups}
    if len(rates) > 1:
        raise InvalidInput(f"A recipe has one rate, and this has {sorted(rates)}. {_BY_HAND}")
    group = max(groups, key=lambda g: sum(parameter.numel() for parameter in g["params"]))
    defaults = _DEFAULTS | _DEFAULTS_FOR.get(name, {})
    lost = [key for key, value in defaults.items() if group.get(key, value) != value]
    if len({g["weight_decay"] for g in groups}) > 1:
        lost.append("a weight decay for each group")
    if type(scheduler).__name__ == "OneCycleLR":
        lost.append("the exact shape of OneCycleLR")
    if lost:
        warnings.warn(f"The recipe leaves out: {', '.join(lost)}.", stacklevel=2)

    recipe: dict[str, Any] = {
        "optimizer": "adamw" if name == "adam" and group.get("decoupled_weight_decay") else name,
        "lr": rates.pop(),
        "epochs": epochs,
        "batch_size": batch_size,
        "weight_decay": group["weight_decay"],
    }
    if name == "sgd":
        recipe |= {"momentum": group["momentum"], "nesterov": group["nesterov"]}
    if "betas" in group:
        recipe["betas"] = [float(beta) for beta in group["betas"]]
    return recipe | _schedule(scheduler, epochs) | _loss(loss)


def _schedule(scheduler: Any, epochs: int) -> dict[str, Any]:
    match type(scheduler).__name__:
        case "NoneType":
            return {}
        case "MultiStepLR":
            return {"milestones": sorted(scheduler.milestones.elements()), "gamma": scheduler.gamma}
        case "StepLR":
            every = scheduler.step_size
            return {"milestones": list(range(every, epochs, every)), "gamma": scheduler.gamma}
        case "ExponentialLR":
            return {"milestones": list(range(1, epochs)), "gamma": scheduler.gamma}
        case "CosineAnnealingLR":
            return {"schedule": "cosine"}
        case "OneCycleLR":
            return {"schedule": "one_cycle"}
        case "SequentialLR" if warmed := _linear_warmup(scheduler, epochs):
            return warmed
        case "LambdaLR" if warmed := _transformers_warmup(scheduler.lr_lambdas[0], epochs):
            return warmed
        case other:
            raise InvalidInput(
                f"A recipe cannot be read from {other}. Leave `scheduler` out, and add `schedule`, "
                "`warmup_epochs` or `milestones` to the result."
            )


def _linear_warmup(sequence: Any, epochs: int) -> dict[str, Any] | None:
    """Reads a `LinearLR` warm-up, followed by a cosine or a linear decay to 0."""
    rise, fall = sequence._schedulers[0], sequence._schedulers[-1]
    if len(sequence._schedulers) != 2 or getattr(rise, "end_factor", None) != 1:
        return None
    if type(fall).__name__ == "CosineAnnealingLR":
        schedule, steps = "cosine", fall.T_max
    elif (getattr(fall, "start_factor", None), getattr(fall, "end_factor", None)) == (1, 0):
        schedule, steps = "linear", fall.total_iters
    else:
        return None
    (warmup,) = sequence._milestones
    return {"schedule": schedule, "warmup_epochs": epochs * warmup / (warmup + steps)}


def _transformers_warmup(factor: Any, epochs: int) -> dict[str, Any] | None:
    """Reads a scheduler from `get_linear_schedule_with_warmup` or its cosine version."""
    schedule = isinstance(factor, partial) and _TRANSFORMERS_LAMBDAS.get(factor.func.__name__)
    if not schedule or (given := factor.keywords).get("num_cycles", 0.5) != 0.5:
        return None
    share = given["num_warmup_steps"] / given["num_training_steps"]
    return {"schedule": schedule, "warmup_epochs": epochs * share}


def _loss(loss: Any) -> dict[str, Any]:
    match type(loss).__name__:
        case "NoneType":
            return {}
        case "CrossEntropyLoss" | "NLLLoss" if loss.reduction == "mean":
            weights = None if loss.weight is None else loss.weight.tolist()
            smoothing = getattr(loss, "label_smoothing", 0.0)
            return {"class_weights": weights, "label_smoothing": smoothing}
        case "BCEWithLogitsLoss" if loss.reduction == "mean" and loss.weight is None:
            if loss.pos_weight is None:
                return {"class_weights": None}
            weights = loss.pos_weight.flatten().tolist()
            return {"class_weights": weights if len(weights) > 1 else [1.0, *weights]}
        case "MSELoss" if loss.reduction == "mean":
            return {"loss": "mse"}
        case "L1Loss" if loss.reduction == "mean":
            return {"loss": "l1"}
        case "HuberLoss" if loss.reduction == "mean" and loss.delta == 1:
            return {"loss": "huber"}
        case "SmoothL1Loss" if loss.reduction == "mean" and loss.beta == 1:
            return {"loss": "huber"}
        case other:
            raise InvalidInput(
                "A recipe's loss is the mean cross-entropy or, for regression, the mean squared, "
                f"absolute or Huber error. This {other} is none of them. {_BY_HAND}"
            )


def recipe_from_training_arguments(arguments: Any, *, rows: int | None = None) -> dict[str, Any]:
    """Returns the `training` of a Hugging Face `Trainer` with these `TrainingArguments`.

    `rows` is the number of training rows. It is needed where the arguments count in steps.
    """
    optimizer, schedule = (
        getattr(value, "value", value) for value in (arguments.optim, arguments.lr_scheduler_type)
    )
    if not optimizer.startswith("adamw"):
        raise InvalidInput(f"A recipe has no optimiser {optimizer}. {_BY_HAND}")
    if schedule not in _TRAINER_SCHEDULES:
        raise InvalidInput(f"A recipe has no schedule {schedule}. {_BY_HAND}")
    batch_size: int = arguments.train_batch_size * arguments.gradient_accumulation_steps

    def in_epochs(steps: float) -> float:
        if rows is None:
            raise InvalidInput(
                "These arguments count in steps. Give the number of training `rows`."
            )
        return steps / math.ceil(rows / batch_size)

    steps = arguments.max_steps
    epochs = in_epochs(steps) if steps > 0 else arguments.num_train_epochs
    warmup = arguments.warmup_steps or getattr(arguments, "warmup_ratio", None) or 0
    if schedule == "constant":  # the Trainer ignores the warm-up then
        warmup = 0
    whole = max(1, round(epochs))
    if whole != epochs:
        warnings.warn(f"The recipe has {whole} epochs in place of {epochs:g}.", stacklevel=2)
    return {
        "optimizer": "adamw",
        "lr": arguments.learning_rate,
        "epochs": whole,
        "batch_size": batch_size,
        "weight_decay": arguments.weight_decay,
        "betas": [arguments.adam_beta1, arguments.adam_beta2],
        "schedule": _TRAINER_SCHEDULES[schedule],
        "warmup_epochs": warmup * whole if warmup < 1 else in_epochs(warmup),
        "label_smoothing": arguments.label_smoothing_factor,
        "clip_grad_norm": arguments.max_grad_norm or None,
    }
