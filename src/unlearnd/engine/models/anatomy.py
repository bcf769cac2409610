"""What methods need to know of a network. It imports no torch, so the API can refuse at once."""

from collections.abc import Iterable

from pydantic import BaseModel, ByteSize

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.methods import ConcreteMethod, DeltaGrad, Ntk, ShrinkPerturb, Ssse
from unlearnd.contracts.methods.base import HEAD
from unlearnd.contracts.recipe import Recipe

_BOUND_BY_THE_RECIPE = (Ntk, Ssse, ShrinkPerturb)
"""The methods that repeat or approximate the recipe's training, and so obey its `frozen`."""


def in_bytes(size: int) -> str:
    """Formats a size for a message."""
    return f"{ByteSize(size).human_readable(separator=' ')} ({size:,} bytes)"


class Anatomy(BaseModel):
    """A network's parameters, by their names in its checkpoint."""

    sizes: dict[str, int]
    """The number of weights in each parameter. A shared parameter is listed once."""
    aliases: dict[str, str]
    """The other names of shared parameters, each with the name in `sizes`."""
    head: list[str]
    kernels: list[str]
    """The convolution kernels that are square, and larger than one by one."""
    outputs: int
    is_rowwise: bool
    """Whether a row's outputs in training depend on neither its batch nor chance."""

    def under(self, layers: Iterable[str]) -> list[str]:
        """Lists the parameters of these layers. Raises `InvalidInput` for a layer without any."""
        names = {name: name for name in self.sizes} | self.aliases
        found = {
            layer: {own for name, own in names.items() if f"{name}.".startswith(f"{layer}.")}
            or set(self.head if layer == HEAD else ())
            for layer in layers
        }
        if unknown := [layer for layer, own in found.items() if not own]:
            known = dict.fromkeys(name.partition(".")[0] for name in names)
            raise InvalidInput(
                f"No weights are in the `layers` {some(unknown)}. Use {some(known, 50)}, a part "
                f"of one, or {HEAD!r}."
            )
        chosen = set().union(*found.values())
        return [name for name in self.sizes if name in chosen]

    def trained_by(self, recipe: Recipe | None) -> list[str]:
        """Lists the parameters that a recipe does not freeze."""
        prefixes = tuple(f"{layer}." for layer in (recipe.frozen if recipe else ()))
        names = {name: name for name in self.sizes} | self.aliases
        frozen = {own for name, own in names.items() if f"{name}.".startswith(prefixes)}
        return [name for name in self.sizes if name not in frozen]

    def count(self, names: Iterable[str]) -> int:
        """Counts the weights in these parameters."""
        return sum(self.sizes[name] for name in names)

    def changed_by(self, method: ConcreteMethod, recipe: Recipe | None) -> list[str]:
        """Lists the parameters that a method may change."""
        chosen = self.under(method.only_layers) if method.only_layers else list(self.sizes)
        if isinstance(method, _BOUND_BY_THE_RECIPE):
            trained = set(self.trained_by(recipe))
            chosen = [name for name in chosen if name in trained]
        if not chosen:
            raise InvalidInput("`training.frozen` holds all of these `layers`. Name others.")
        return chosen

    def check(self, method: ConcreteMethod, recipe: Recipe | None, rows: int) -> None:
        """Raises `InvalidInput` if the network lacks what a method needs, or is too large for it.

        `rows` counts the training rows that the method would read.
        """
        changed = self.changed_by(method, recipe)
        if "convolutions" in method.needs and not set(self.kernels).intersection(changed):
            where = "these `layers` have" if method.only_layers else "this network has"
            raise InvalidInput(
                f"{method.name} needs a convolution with a square kernel of 2 by 2 or more, and "
                f"{where} none. Use shrink_perturb or auto."
            )
        if isinstance(method, DeltaGrad) and not self.is_rowwise:
            raise InvalidInput(
                "deltagrad takes a row's gradient out of its batch's, and with BatchNorm or "
                "dropout a row has no gradient of its own. Use amnesiac_subtract or auto."
            )
        if isinstance(method, Ntk | Ssse):
            self._check_size(method, self.count(changed), rows)

    def _check_size(self, method: Ntk | Ssse, weights: int, rows: int) -> None:
        if isinstance(method, Ntk):
            columns = rows * self.outputs
            size = 4 * weights * columns + 2 * 8 * columns**2
            what = f"the Jacobian and kernel of {rows:,} rows with {self.outputs} outputs"
            fix = "Name fewer `layers`"
        else:
            block = method.block_size_for(weights)
            size = 8 * (weights + block) * block
            what = f"a Fisher in blocks of {block:,}"
            fix = "Lower `block_size`, name fewer `layers`"
        if size > method.max_bytes:
            raise InvalidInput(
                f"{method.name} would take {in_bytes(size)} of memory, for {weights:,} weights and "
                f"{what}, and its limit is {in_bytes(method.max_bytes)}. {fix}, raise `max_bytes`, "
                "or use auto.",
                code="too_large_for_method",
                fields=["algorithm"],
            )


def is_demanding(method: ConcreteMethod) -> bool:
    """Tells whether a method has prerequisites that some models lack."""
    special = not {"record", "convolutions"}.isdisjoint(method.needs)
    return bool(method.only_layers) or special or isinstance(method, Ntk | Ssse)


def check_recipe(method: ConcreteMethod, recipe: Recipe | None) -> None:
    """Raises `InvalidInput` if a model was not trained as the method's formula assumes."""
    if "decay_to_init" in method.needs and not (recipe and recipe.decay_to_init):
        raise InvalidInput(
            f"{method.name} is for a model that was fine-tuned from pretrained weights, with a "
            "penalty for leaving them. Train it with `training.init` and `training.decay_to_init`, "
            "or use auto."
        )
    if "plain_sgd" in method.needs and recipe and (fields := recipe.beyond_plain_sgd):
        raise InvalidInput(
            f"{method.name} replays plain SGD, and the recipe departs from that in {some(fields)}. "
            'Train with "optimizer": "sgd" and "momentum": 0, without clipping, class weights or '
            "augmentation; or use amnesiac_subtract."
        )
