"""Describes a torch optimiser, with its groups and its history, as fields of a recipe."""

import re
from collections.abc import Collection, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from unlearnd.client.recipes.history import History, curve_of, is_same
from unlearnd.client.recipes.refusals import cannot_state
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe_parts import OPTIONS, WITH_BETAS

_ONLY_FOR_SPEED = {"foreach", "fused", "capturable", "differentiable"}
_PARALLEL = ("DataParallel", "DistributedDataParallel")
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
# The service trains a pruned or normalised weight as a plain one.
_DERIVED = re.compile(r"(?:parametrizations\.)?(weight|bias)(?:_orig|_g|_v|\.original\d*)$")


class _Group(NamedTuple):
    """One of an optimiser's `param_groups`, with only the parameters that were trained."""

    weights: list[Any]
    settings: dict[str, Any]
    rates: Sequence[float]
    momenta: Sequence[float]

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.weights)

    @property
    def shape(self) -> list[float]:
        """The rates as shares of the highest."""
        peak = max(self.rates)
        return [max(rate, 0) / peak if peak else 1.0 for rate in self.rates]


def unwrapped(optimizer: Any) -> Any:
    """Gives the optimiser inside the wrapper of Accelerate or Lightning."""
    is_wrapper = type(optimizer).__module__.startswith(("accelerate", "lightning", "pytorch_light"))
    return unwrapped(optimizer.optimizer) if is_wrapper else optimizer


def steps_taken(optimizer: Any) -> int:
    """Gives the number of an optimiser's steps, or 0 if it does not count them."""
    return max(_step_counts(optimizer), default=0)


def _step_counts(optimizer: Any) -> set[int]:
    return {int(state.get("step", 0)) for state in optimizer.state.values()} - {0}


def has_trained(optimizer: Any, weight: Any) -> bool:
    """Tells whether the optimiser's state shows a step on this parameter."""
    state = optimizer.state.get(weight, {})
    return bool(state["step"]) if "step" in state else state.get("momentum_buffer") is not None


def settings_of(optimizer: Any, group: dict[str, Any]) -> dict[str, Any]:
    """Gives a group's settings without the rate and the momentum, which a `History` holds."""
    followed = {"lr", "momentum", "betas", *_ONLY_FOR_SPEED}
    settings = {key: group[key] for key in optimizer.defaults if key not in followed}
    return settings | ({"beta2": float(group["betas"][1])} if "betas" in group else {})


def optimizer_fields(optimizer: Any, history: History, model: Any) -> dict[str, Any]:
    """Describes the optimiser. `model` names the parameters of its groups, and the frozen ones."""
    kind = type(optimizer)
    name = kind.__name__.lower()
    if not kind.__module__.startswith("torch.optim") or name not in OPTIONS or name == "muon":
        raise cannot_state(f"the optimiser {kind.__module__}.{kind.__name__}")
    groups = _trained_groups(optimizer, history)
    main = max(groups, key=lambda group: (max(group.rates) > 0, group.size))
    fields = {
        **_shared_fields(name, main, groups),
        "lr": max(main.rates),
        "weight_decay": float(main.settings["weight_decay"]),
        "trained_weights": sum(group.size for group in groups),
    }
    if len(set(main.rates)) > 1:
        fields["curve"] = curve_of(main.shape)
    own = [(group, differs) for group in groups if (differs := _differences(group, main))]
    if model is None:
        if own:
            raise InvalidInput(
                "The optimiser's groups differ in their rate or weight decay. Pass your module as "
                "`model`, so that the recipe can name their parameters."
            )
        return fields
    names = dict(_named(model))
    trained = {id(weight) for group in groups for weight in group.weights}
    if not trained <= set(map(id, names.values())):
        raise cannot_state("the training of parameters outside `model`, such as a loss's")
    if own:
        fields["groups"] = [
            {"parameters": _layers(names, set(map(id, group.weights))), **differs}
            for group, differs in own
        ]
    if frozen := _layers(names, set(map(id, names.values())) - trained):
        fields |= {"frozen": frozen, "needs_init": True}
    return fields


def _trained_groups(optimizer: Any, history: History) -> list[_Group]:
    if len(counts := _step_counts(optimizer)) > 1:
        raise cannot_state(
            "layers that were frozen for a part of the training: some took "
            f"{min(counts)} steps, and others {max(counts)}"
        )
    held = [weight for group in optimizer.param_groups for weight in group["params"]]
    trained = {id(w) for w in held if w.requires_grad or has_trained(optimizer, w)}
    groups = [
        _Group(
            [weight for weight in group["params"] if id(weight) in trained or not trained],
            settings_of(optimizer, group),
            rates,
            momenta,
        )
        for group, rates, momenta in zip(
            optimizer.param_groups, history.rates, history.momenta, strict=True
        )
    ]
    return [group for group in groups if group.weights]


def _shared_fields(name: str, main: _Group, groups: list[_Group]) -> dict[str, Any]:
    """Gives the fields that a recipe has once for all groups."""
    settings = {key: value for key, value in main.settings.items() if key != "weight_decay"}
    differing = {key for g in groups for key, value in settings.items() if g.settings[key] != value}
    if not all(is_same(group.momenta, main.momenta) for group in groups):
        differing.add("momentum")
    if differing:
        raise cannot_state(f"groups that differ in {', '.join(sorted(differing))}")
    if name in ("adam", "adamw"):
        name = "adamw" if settings.pop("decoupled_weight_decay", name == "adamw") else "adam"
    fields: dict[str, Any] = {"optimizer": name}
    momentum = main.momenta[0]
    if len(set(main.momenta)) > 1:
        fields["momentum_curve"] = curve_of(main.momenta)
        momentum = round(fmean(main.momenta), 3)  # for a short retraining, which has no curve
    if name == "sgd":
        fields |= {"momentum": momentum, "nesterov": settings.pop("nesterov")}
    elif name in WITH_BETAS:
        fields["betas"] = [momentum, settings.pop("beta2")]
    elif momentum:
        settings["momentum"] = momentum
    options = {key: value for key, value in settings.items() if value != OPTIONS[name].get(key, 0)}
    if unknown := sorted(options.keys() - OPTIONS[name].keys()):
        raise cannot_state(f"the optimiser's {', '.join(unknown)}")
    return fields | ({"options": options} if options else {})


def _differences(group: _Group, main: _Group) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if max(group.rates) != max(main.rates):
        found["lr_factor"] = max(group.rates) / max(main.rates)
    if (decay := group.settings["weight_decay"]) != main.settings["weight_decay"]:
        found["weight_decay"] = float(decay)
    if not is_same(group.shape, main.shape):
        found["curve"] = curve_of(group.shape)
    return found


def _named(module: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the parameters under the names that they have without wrappers."""
    for name, weight in module.named_parameters(recurse=False):
        yield f"{above}{name}", weight
    for name, child in module._modules.items():
        is_wrapper = type(module).__name__ in _PARALLEL or name in _WRAPPED
        if child is not None:
            yield from _named(child, above if is_wrapper else f"{above}{name}.")


def _layers(names: dict[str, Any], chosen: Collection[int]) -> list[str]:
    """Names the parameters with these ids, by the largest layers that hold no others."""

    def paths(name: str) -> list[str]:
        parts = _DERIVED.sub(r"\1", name).split(".")
        return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]

    mixed = {path for name, w in names.items() if id(w) not in chosen for path in paths(name)}
    own = (paths(name) for name, weight in names.items() if id(weight) in chosen)
    return list(dict.fromkeys(next((p for p in each if p not in mixed), each[-1]) for each in own))
