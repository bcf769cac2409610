"""Finds the rates that a scheduler gave, by running a copy of it again from its start."""

import copy
import dis
import inspect
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from unlearnd.client.recipes.history import History, is_same, momentum_of
from unlearnd.client.recipes.optimizers import steps_taken
from unlearnd.client.recipes.refusals import cannot_know
from unlearnd.contracts.errors import InvalidInput


def history_of(optimizer: Any, scheduler: Any, epochs: float) -> History:
    """Gives the rates of a training, in which the scheduler is taken to have stepped evenly.

    The replay must end at the rates that the optimiser has, or something else changed them too.
    """
    scheduler = getattr(scheduler, "scheduler", scheduler)  # Accelerate wraps it
    if scheduler is None or scheduler == "constant":
        return _constant(optimizer, is_stated=scheduler is not None)
    if any(kind.__name__ == "ReduceLROnPlateau" for kind in type(scheduler).__mro__):
        if not _has_its_first_rates(optimizer):
            raise cannot_know("ReduceLROnPlateau does not keep when it lowered them")
        return _constant(optimizer, is_stated=True)
    if getattr(scheduler, "optimizer", optimizer).param_groups is not optimizer.param_groups:
        raise InvalidInput("This scheduler belongs to another optimiser. Pass the training's own.")
    groups = [{key: _plain(value) for key, value in g.items()} for g in optimizer.param_groups]
    stand_in = SimpleNamespace(param_groups=groups, defaults=optimizer.defaults, step=None)
    twin, history = _copy(scheduler, stand_in), History(len(groups))
    taken, moments = _moments(scheduler, epochs, steps_taken(optimizer))
    with warnings.catch_warnings(action="ignore"):  # that no optimiser has stepped
        _rewind(twin)
        ended = _state(groups)
        for count, moment in enumerate(moments, 1):
            history.note(groups)
            twin.step(*moment)
            if count == taken:
                ended = _state(groups)
    if not is_same(ended, _state(optimizer.param_groups)):
        raise cannot_know(
            f"this {type(scheduler).__name__} alone would not have ended at the optimiser's "
            "present rate, so a warm-up by hand or a second scheduler changed it too"
        )
    return history


def _constant(optimizer: Any, *, is_stated: bool) -> History:
    groups = optimizer.param_groups
    if any("initial_lr" in group for group in groups):
        raise cannot_know("a scheduler changed them, and it was not passed as `scheduler`")
    if not (is_stated or _has_its_first_rates(optimizer)):
        raise cannot_know(
            f"the optimiser was made with the rate {float(optimizer.defaults['lr']):g}, which no "
            'group has now. If the groups\' own rates never changed, pass `scheduler="constant"`'
        )
    history = History(len(groups))
    history.note(groups)
    return history


def _has_its_first_rates(optimizer: Any) -> bool:
    """A group's own first rate is kept nowhere, so a group with the default rate speaks for all."""
    default = optimizer.defaults["lr"]
    is_fixed = isinstance(default, int | float)  # a tensor is changed in place
    return is_fixed and any(group["lr"] == default for group in optimizer.param_groups)


def _plain(value: Any) -> Any:
    """Turns a rate that is a tensor, which a scheduler would change in place, into a number."""
    return float(value) if getattr(value, "ndim", None) == 0 else value


def _state(groups: Sequence[dict[str, Any]]) -> list[float]:
    return [value for group in groups for value in (float(group["lr"]), momentum_of(group))]


def _copy(scheduler: Any, optimizer: Any) -> Any:
    if not hasattr(scheduler, "last_epoch") and not hasattr(scheduler, "_schedulers"):
        raise cannot_know(f"{type(scheduler).__name__} is none of torch's schedulers")
    if _keeps_a_state_of_its_own(scheduler):
        raise cannot_know(f"{type(scheduler).__name__} has a state that cannot be rewound")
    twin = copy.copy(scheduler)
    twin.optimizer = optimizer
    if hasattr(scheduler, "_schedulers"):
        twin._schedulers = [_copy(part, optimizer) for part in scheduler._schedulers]
    return twin


def _keeps_a_state_of_its_own(scheduler: Any) -> bool:
    """Tells whether a class from outside torch sets attributes, or steps another scheduler."""
    *kinds, _ = type(scheduler).__mro__
    foreign = [kind for kind in kinds if not kind.__module__.startswith("torch.optim")]
    if not foreign:
        return False
    methods = [
        method
        for kind in foreign
        for name, method in vars(kind).items()
        if inspect.isfunction(method) and name not in ("__init__", "load_state_dict")
    ]
    return (
        foreign == kinds
        or any(hasattr(value, "last_epoch") for value in vars(scheduler).values())
        or any(step.opname == "STORE_ATTR" for m in methods for step in dis.get_instructions(m))
    )


def _rewind(scheduler: Any) -> None:
    """Repeats what the constructors did to the scheduler and its optimiser."""
    _reset_rates(scheduler)
    _begin(scheduler)


def _reset_rates(scheduler: Any) -> None:
    for group in scheduler.optimizer.param_groups:
        group["lr"] = group.get("initial_lr", group["lr"])


def _begin(scheduler: Any) -> None:
    for part in (parts := getattr(scheduler, "_schedulers", [])):
        _begin(part)
    if hasattr(scheduler, "_milestones"):  # SequentialLR undoes all first steps but one
        scheduler.last_epoch = 0
        _rewind(parts[sum(milestone <= 0 for milestone in scheduler._milestones)])
    elif not parts:
        scheduler.last_epoch = -1
        if hasattr(scheduler, "T_0"):
            scheduler.T_cur, scheduler.T_i = -1, scheduler.T_0
        scheduler._initial_step()


def _moments(scheduler: Any, epochs: float, updates: int) -> tuple[int, list[tuple[float, ...]]]:
    """Counts the scheduler's steps so far, and lists the arguments of a step for each interval.

    `updates` is the number of the optimiser's steps, or 0 if it does not count them.
    """
    if fraction := getattr(scheduler, "T_cur", 0) % 1:  # `step(epoch + batch / batches)`
        batches = round(1 / (1 - fraction))
        taken = (scheduler.last_epoch + 1) * batches
        if taken == epochs * batches:
            return taken, [(n // batches + n % batches / batches,) for n in range(taken)]
    if isinstance(getattr(scheduler, "T_cur", 0), float):
        raise cannot_know("the scheduler was stepped to fractions of epochs")
    taken = _steps_of(scheduler)
    # It may also step in each accumulated batch, and in those that a float16 overflow skips.
    in_each_batch = taken == updates or (taken > updates and taken % epochs == 0)
    if taken and (taken == epochs or in_each_batch):
        return taken, [()] * taken
    if taken + 1 in (epochs, updates):  # no step after the last interval
        return taken, [()] * (taken + 1)
    if not taken and not updates and (planned := _planned_steps(scheduler, epochs)):
        return 0, [()] * planned
    raise cannot_know(
        f"the scheduler has taken {taken} steps, which is neither one in each of {epochs:g} epochs "
        "nor one in each batch. Read the recipe after the training, with the `epochs` that ran"
    )


def _steps_of(scheduler: Any) -> int:
    if not hasattr(scheduler, "last_epoch"):  # ChainedScheduler
        return _steps_of(scheduler._schedulers[0])
    return int(scheduler.last_epoch)


def _planned_steps(scheduler: Any, epochs: float) -> int | None:
    """Gives the steps of a scheduler that has not run, if its settings leave no doubt of them."""
    factor = getattr(scheduler, "lr_lambdas", [None])[0]
    of_transformers = getattr(factor, "keywords", {}).get("num_training_steps")
    if total := getattr(scheduler, "total_steps", of_transformers):
        return int(total)
    drop = max(getattr(scheduler, "milestones", ()), default=getattr(scheduler, "step_size", 0))
    return int(epochs) if getattr(scheduler, "T_max", 0) == epochs or 1 < drop <= epochs else None
