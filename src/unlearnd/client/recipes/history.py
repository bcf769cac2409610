"""Keeps the rates that an optimiser had, and turns them into a recipe's curves."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

from unlearnd.client.recipes.refusals import cannot_state
from unlearnd.contracts.recipe_parts import MOST_POINTS

_TOLERANCES = (1e-9, 1e-6, 1e-4, 1e-3)  # as shares of the value
_FEW_POINTS = 1000
_NEGLIGIBLE = 1e-6  # of the peak


def momentum_of(group: dict[str, Any]) -> float:
    """Gives the momentum of one of an optimiser's `param_groups`, or the first of its `betas`."""
    return float(group["betas"][0] if "betas" in group else group.get("momentum", 0))


class History:
    """The rate and the momentum of each parameter group, at even intervals of a training."""

    def __init__(self, groups: int) -> None:
        self.rates = [array("d") for _ in range(groups)]
        self.momenta = [array("d") for _ in range(groups)]

    def __len__(self) -> int:
        return len(self.rates[0])

    def note(self, param_groups: Sequence[dict[str, Any]]) -> None:
        """Adds an interval, with the values that the groups have now."""
        for group, rates, momenta in zip(param_groups, self.rates, self.momenta, strict=True):
            rates.append(float(group["lr"]))
            momenta.append(momentum_of(group))

    def first(self, intervals: int) -> "History":
        """Gives the history of the first intervals alone."""
        part = History(0)
        part.rates = [values[:intervals] for values in self.rates]
        part.momenta = [values[:intervals] for values in self.momenta]
        return part


def is_same(first: Sequence[float], second: Sequence[float]) -> bool:
    """Tells whether two series are equal but for rounding."""
    pairs = zip(first, second, strict=True)
    return all(math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-15) for a, b in pairs)


def curve_of(values: Sequence[float]) -> dict[str, Any]:
    """Gives the `Curve` of these values. Only one with many turns is smoothed, by up to 0.1%."""
    for tolerance in _TOLERANCES:
        if len(corners := _corners(values, tolerance)) <= _FEW_POINTS:
            break
    if len(corners) > MOST_POINTS:
        raise cannot_state(f"a rate that changes its course more than {MOST_POINTS:,} times")
    points = [[number, float(f"{values[number]:.12g}")] for number in corners]
    return {"intervals": len(values), "points": points}


def _corners(values: Sequence[float], tolerance: float) -> list[int]:
    """Picks, in one pass, positions between which straight lines stay within the tolerance."""
    corners, floor = [0], _NEGLIGIBLE * max(values)
    lowest, highest = -math.inf, math.inf  # the slopes that suit the values since the last corner
    for number in range(1, len(values)):
        slope = (values[number] - values[corners[-1]]) / (number - corners[-1])
        if not lowest <= slope <= highest:
            corners.append(number - 1)
            lowest, highest = -math.inf, math.inf
            slope = values[number] - values[number - 1]
        leeway = tolerance * max(values[number], floor) / (number - corners[-1])
        lowest, highest = max(lowest, slope - leeway), min(highest, slope + leeway)
    return sorted({*corners, len(values) - 1})
