"""Keeps the names under which release 0686012 offered the engine as a library. Each use warns."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeVar, cast

ALIASES = {
    # Modules, below `unlearnd`.
    "data.encoding": "data.features.encoding",
    "data.partition": "data.selection.partition",
    "data.prepare": "data.ingest.prepare",
    "data.rules": "data.selection.rules",
    "engine.audit.observed": "engine.audit.predictions",
    "engine.blueprint": "engine.models.factory",
    "engine.checkpoints": "engine.models.checkpoints",
    "engine.classifier": "engine.models.classifier",
    "engine.deletion": "engine.run",
    "engine.hardware": "engine.training.device",
    "engine.inference": "engine.training.inference",
    "engine.loop": "engine.training.loop",
    "engine.rows": "engine.training.rows",
    "engine.stacked": "engine.experiment.stacked",
    "engine.stacked.stack": "engine.experiment.stacked.stack",
    "engine.task": "engine.training.inputs",
    # Classes and functions that were renamed, or that left their module.
    "engine.audit:Anchor": "engine.audit:UtilityReference",
    "engine.audit:Judge": "engine.audit:CheckSuite",
    "engine.audit.observed:Observed": "engine.audit.predictions:Predictions",
    "engine.auto.budget:INFERENCE": "engine.models.work:INFERENCE",
    "engine.blueprint:Blueprint": "engine.models.factory:ModelFactory",
    "engine.deletion:Deletion": "engine.run:UnlearningRun",
    "engine.loop:Descent": "engine.training.loop:OptimizerLoop",
    "engine.loop:unobserved": "engine.training.loop:no_progress",
    "engine.task:Task": "engine.training.inputs:UnlearningInputs",
    "engine.training:train": "engine.training.recipe:train",
    "engine.training:train_from_start": "engine.strategies.plain:train_from_start",
    # Attributes and keyword arguments, of what `with_old_names` decorates.
    ".anchor": ".reference",
    ".blueprint": ".factory",
    ".hit": ".correct",
    ".hits": ".correct",
    ".judge": ".suite",
    ".observe": ".predictions_of",
    ".scene": ".context",
    ".task": ".inputs",
    ".yardstick": ".evaluator",
}

_ROOT = "unlearnd."
_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])


def _warn(old: str, new: str) -> None:
    warnings.warn(f"`{old}` is now `{new}`.", DeprecationWarning, stacklevel=3)


def old_names_of(module: str) -> Callable[[str], Any]:
    """Makes a module's `__getattr__`, which finds its old names at their new places."""
    old = module.removeprefix(_ROOT)

    def find(name: str) -> Any:
        if name == "__all__":  # for `import *`
            return _names_in(old)
        new = ALIASES.get(f"{old}:{name}")
        if not new and not name.startswith("__") and hasattr(_moved_to(old), name):
            new = f"{ALIASES[old]}:{name}"
        if not new:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        found = resolve_name(_ROOT + new)
        _warn(f"{module}.{name}", _ROOT + new.replace(":", "."))
        return found

    return find


def _moved_to(old: str) -> ModuleType | None:
    return import_module(_ROOT + ALIASES[old]) if old in ALIASES else None


def _names_in(old: str) -> list[str]:
    renamed = [alias.partition(":")[2] for alias in ALIASES if alias.startswith(f"{old}:")]
    return [*renamed, *(name for name in dir(_moved_to(old)) if not name.startswith("_"))]


def with_old_names(target: _Decorated) -> _Decorated:
    """Lets a function take its old keywords, and a class its old keywords and attributes."""
    if isinstance(target, type):
        cls: Any = target
        cls.__getattr__ = _old_attribute
        for constructor in vars(cls).keys() & {"__init__", "__new__"}:  # a named tuple's `__new__`
            setattr(cls, constructor, with_old_names(getattr(cls, constructor)))
        return target

    # An old name may be in use again with another meaning, as `task` is.
    parameters = inspect.signature(target).parameters
    renamed = {
        old[1:]: new[1:]
        for old, new in ALIASES.items()
        if old.startswith(".") and new[1:] in parameters and old[1:] not in parameters
    }

    @functools.wraps(target)
    def call(*args: Any, **kwargs: Any) -> Any:
        for old in kwargs.keys() & renamed.keys():
            _warn(old, renamed[old])
            # The old keyword wins: `dataclasses.replace` also passes the field under its new name.
            kwargs[renamed[old]] = kwargs.pop(old)
        return target(*args, **kwargs)

    return cast(_Decorated, call)


def _old_attribute(self: object, name: str) -> Any:
    new = ALIASES.get(f".{name}", "").removeprefix(".")
    if not new or new not in dir(self):
        # Raises the ordinary error, or again the one from inside a property.
        return object.__getattribute__(self, name)
    _warn(f"{type(self).__name__}.{name}", new)
    return getattr(self, new)


class _MovedModules(MetaPathFinder, Loader):
    """Imports a module that has moved as an empty one, which forwards every name."""

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        old = fullname.removeprefix(_ROOT)
        if not fullname.startswith(_ROOT) or old not in ALIASES:
            return None
        # `from package import name` looks the name up twice, and so would warn twice.
        has_submodules = any(alias.startswith(f"{old}.") for alias in ALIASES)
        return ModuleSpec(fullname, self, is_package=has_submodules)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = old_names_of(module.__name__)


def install() -> None:
    """Makes the old module paths importable."""
    # It goes first, because an updated checkout may keep a moved package's folder for its
    # `__pycache__`, and Python would import that folder as an empty package.
    sys.meta_path.insert(0, _MovedModules())
