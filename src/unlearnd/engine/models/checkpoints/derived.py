"""Weights that a checkpoint holds in several parts: pruned, or under weight or spectral norm.

The engine trains the plain weight that the parts give, and splits it again for the download. So
no mask, and no weight behind a mask, outlives a deletion: both were learnt from the rows.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.engine.models.checkpoints.reading import Weights

Kind = Literal["pruning", "weight norm", "spectral norm"]

# The keys of the parts, by torch's older and newer interfaces. The first has the weight's shape.
_PARTS: list[tuple[Kind, str, tuple[str, ...]]] = [
    ("pruning", "", ("_orig", "_mask")),
    ("spectral norm", "", ("_orig", "_u", "_v")),
    ("weight norm", "", ("_v", "_g")),
    ("spectral norm", "parametrizations.", (".original", ".0._u", ".0._v")),
    ("weight norm", "parametrizations.", (".original1", ".original0")),
]
_CONSEQUENCES: dict[Kind, str] = {
    "pruning": (
        "A mask was derived from the data, so deletions do not keep it: they train every weight, "
        "and a download's masks hide only weights that are zero. Prune the download again."
    ),
    "weight norm": "The service trains the plain weights, and splits them again for a download.",
    "spectral norm": (
        "The service trains the plain weights, without the bound on their norm. A download gives "
        "the audited outputs in eval mode; a pass in train mode scales them back to the bound."
    ),
}


@dataclass(frozen=True)
class Derived:
    """How a checkpoint holds one weight. It has the parts' keys and types, and no values."""

    kind: Kind
    parts: dict[str, tuple[torch.Size, torch.dtype]]

    @property
    def dtype(self) -> torch.dtype:
        """The weight's type in the checkpoint."""
        return next(iter(self.parts.values()))[1]

    def under(self, prefix: str) -> "Derived":
        """Gives a copy with a prefix before each key."""
        return replace(self, parts={prefix + key: part for key, part in self.parts.items()})

    def joined(self, weights: Weights) -> Tensor:
        """Computes the weight as its layer does in eval mode."""
        main, *others = (weights[key].float() for key in self.parts)
        if self.kind == "pruning":
            return main * others[0]
        if self.kind == "weight norm":
            return main * (others[0] / self._norms(main))
        return main / (others[0] @ self._matrix(main) @ others[1])

    def split(self, weight: Tensor) -> Weights:
        """Gives parts from which the layer computes this weight in eval mode."""
        weight = weight.float()
        if self.kind == "pruning":
            parts = [weight, weight != 0]
        elif self.kind == "weight norm":
            norms = self._norms(weight)
            parts = [weight.masked_fill(norms == 0, 1), norms]  # the layer divides by the first's
        else:
            left, values, right = torch.linalg.svd(self._matrix(weight), full_matrices=False)
            parts = [weight, left[:, 0] / values[0], right[0]]  # the layer then divides by 1
        described = zip(self.parts.items(), parts, strict=True)
        return {
            key: part.reshape(shape).to(dtype).clone(memory_format=torch.contiguous_format)
            for (key, (shape, dtype)), part in described
        }

    @property
    def _second_shape(self) -> torch.Size:
        return list(self.parts.values())[1][0]

    def _norms(self, weight: Tensor) -> Tensor:
        return weight.square().sum_to_size(self._second_shape).sqrt()

    def _matrix(self, weight: Tensor) -> Tensor:
        """Flattens a weight to a row for each output. A transposed convolution has those second."""
        outputs = 0 if weight.shape[:1] == self._second_shape else 1
        return weight.movedim(outputs, 0).flatten(1)


def with_plain_weights(
    weights: Weights, own_keys: Collection[str]
) -> tuple[Weights, dict[str, Derived]]:
    """Joins the parts of each weight, and says how each was held, by its plain key.

    Parts stay as they are where the network, whose keys are `own_keys`, has such parts itself.
    """
    plain, found = dict(weights), {}
    own = {key.rpartition(".")[2] for key in own_keys}
    for key, derived in _derived_in(weights):
        main = next(iter(derived.parts))
        if key in plain or main.rpartition(".")[2] in own:
            continue
        try:
            plain[key], found[key] = derived.joined(weights).reshape(weights[main].shape), derived
        except (RuntimeError, IndexError) as error:
            raise InvalidInput(
                f"The shapes of {some(derived.parts)} do not fit each other, as parts of a weight "
                f"under {derived.kind}. Remove that from the layer, and save the model again."
            ) from error
        for part in derived.parts:
            del plain[part]
    return plain, found


def _derived_in(weights: Weights) -> Iterator[tuple[str, Derived]]:
    for key in weights:
        for kind, inside, endings in _PARTS:
            stem = key.removesuffix(endings[0])
            if stem != key and all(stem + ending in weights for ending in endings):
                parts = {stem + end: weights[stem + end] for end in endings}
                layer, _, name = stem.rpartition(inside) if inside else ("", "", stem)
                yield layer + name, Derived(kind, {k: (t.shape, t.dtype) for k, t in parts.items()})
                break


def warnings_about(derived: dict[str, Derived]) -> list[str]:
    """Says what becomes of such weights."""
    keys = {kind: [k for k, d in derived.items() if d.kind == kind] for kind in _CONSEQUENCES}
    return [
        f"The checkpoint holds {some(held)} under {kind}. {_CONSEQUENCES[kind]}"
        for kind, held in keys.items()
        if held
    ]
