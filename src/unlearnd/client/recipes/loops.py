"""Reads the recipe of a training loop: afterwards from its objects, or by watching it."""

import os
from array import array
from typing import Any, Self

from unlearnd.client.recipes import starts
from unlearnd.client.recipes.history import History
from unlearnd.client.recipes.losses import loss_fields
from unlearnd.client.recipes.optimizers import (
    has_trained,
    optimizer_fields,
    settings_of,
    unwrapped,
)
from unlearnd.client.recipes.refusals import cannot_state, checked
from unlearnd.client.recipes.schedulers import history_of
from unlearnd.contracts.errors import InvalidInput

_CLIPPED_WITHIN = 1e-5  # of the limit; torch also adds 1e-6 to the norm
_NORMS_A_READING = 256


def recipe_from_optimizer(
    optimizer: Any,
    *,
    epochs: float,
    batch_size: int,
    scheduler: Any = None,
    loss: Any = None,
    model: Any = None,
) -> dict[str, Any]:
    """Returns the `training` of a finished loop with this optimiser, scheduler and loss module.

    The scheduler is replayed on a copy. `model` is needed if layers were frozen, or if the
    optimiser's groups differ. Raises `InvalidInput` for what a recipe cannot state, and for rates
    that only a `Recorder` would know.
    """
    optimizer = unwrapped(optimizer)
    fields = optimizer_fields(optimizer, history_of(optimizer, scheduler, epochs), model)
    return checked({"epochs": epochs, "batch_size": batch_size} | fields | loss_fields(loss))


class StepLog:
    """Notes an optimiser's rates before each step, and whether anything else has changed."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = unwrapped(optimizer)
        self._history = History(len(self.optimizer.param_groups))
        self._first: list[dict[str, Any]] = []
        self._changed = ""

    @property
    def is_resumed(self) -> bool:
        """Whether the optimiser has taken steps that the log lacks."""
        weights = (w for group in self.optimizer.param_groups for w in group["params"])
        return not self._history and any(has_trained(self.optimizer, w) for w in weights)

    def note(self) -> None:
        """Notes a step. It never raises: the training matters more than its recipe."""
        groups = self.optimizer.param_groups
        now = [
            settings_of(self.optimizer, group)
            | {"frozen layers": [weight.requires_grad for weight in group["params"]]}
            for group in groups
        ]
        self._first = self._first or now
        if len(now) != len(self._history.rates):
            self._changed = "parameter groups"
            return
        for then, settings in zip(self._first, now, strict=True):
            if settings != then:
                self._changed = next(key for key in settings if settings[key] != then[key])
        self._history.note(groups)

    def history(self) -> History:
        """Gives the rates of all steps."""
        if self._changed:
            raise cannot_state(f"a change of the {self._changed} during the training")
        if not self._history:
            raise InvalidInput("No step of the optimiser was recorded. Train first.")
        return self._history


class Recorder:
    """Watches a training loop, which runs inside its `with` block, and then gives the recipe.

    It notes the rates of every step, whatever set them, the clipping of gradients, and the
    starting weights. Those become the recipe's `init`: a file in the folder `keep_in`, or by
    default a temporary one that lasts until the program ends. With `from_scratch`, which says that
    they were drawn at random, the recipe states only how to draw them.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Any,
        *,
        from_scratch: bool = False,
        keep_in: str | os.PathLike[str] | None = None,
    ) -> None:
        self._model, self._log = model, StepLog(optimizer)
        self._from_scratch, self._keep_in = from_scratch, keep_in
        self._start: dict[str, Any] = {}
        self._norms = array("d")
        self._unread_norms: list[Any] = []

    def __enter__(self) -> Self:
        if self._log.is_resumed:
            raise InvalidInput(
                "This optimiser has trained already, so the present weights are not the start. "
                "Record the whole training, or use recipe_from_optimizer."
            )
        if not self._start:
            drawn = self._from_scratch and starts.drawn_like(self._model)
            self._start = drawn or {"init": starts.keep(self._model, self._keep_in)}
        self._hook = self._log.optimizer.register_step_pre_hook(self._note)
        return self

    def __exit__(self, *_: object) -> None:
        self._hook.remove()

    def _note(self, optimizer: Any, *_: object) -> None:
        self._log.note()
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        gradients = [w.grad for w in weights if w.grad is not None and not w.grad.is_sparse]
        if norms := [gradient.detach().float().norm() for gradient in gradients]:
            squares = (norm.to(norms[0].device) ** 2 for norm in norms)
            self._unread_norms.append(sum(squares) ** 0.5)
        if len(self._unread_norms) == _NORMS_A_READING:  # reading makes the host wait for a GPU
            self._read_norms()

    def _read_norms(self) -> None:
        self._norms.extend(map(float, self._unread_norms))
        self._unread_norms = []

    def _clipping(self) -> dict[str, float]:
        """Finds the limit of `clip_grad_norm_`: the largest norm, if several steps had just it."""
        self._read_norms()
        limit = max((norm for norm in self._norms if norm < float("inf")), default=0)
        at_limit = sum(0 <= limit - norm <= _CLIPPED_WITHIN * limit + 1e-6 for norm in self._norms)
        stated = float(f"{limit:.3g}")
        is_round = abs(stated - limit) <= _CLIPPED_WITHIN * limit + 1e-6  # unlike a tie by chance
        return {"clip_grad_norm": stated} if limit and at_limit > 1 and is_round else {}

    def recipe(
        self, *, epochs: float, batch_size: int, loss: Any = None, best_epoch: int | None = None
    ) -> dict[str, Any]:
        """Returns the `training` of the `epochs` that ran.

        If you kept the weights of an earlier epoch, `best_epoch` gives its number, from 1, and the
        recipe ends there.
        """
        history = self._log.history()
        if best_epoch is not None:
            if not 1 <= best_epoch <= epochs:
                raise InvalidInput(f"`best_epoch` must lie between 1 and {epochs:g}.")
            history = history.first(max(1, round(len(history) * best_epoch / epochs)))
        return checked(
            {"epochs": best_epoch or epochs, "batch_size": batch_size}
            | optimizer_fields(self._log.optimizer, history, self._model)
            | self._clipping()
            | loss_fields(loss)
            | self._start
        )
