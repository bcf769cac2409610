"""The thesis's three sets of 2,000 points. It publishes no generators, so these stand in."""

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import make_circles, make_moons

from benchmarks.verdicts.datasets import Arrays

POINTS, NOISE = 2000, 0.1


def _split(x: NDArray[np.float64], y: NDArray[np.int64]) -> Arrays:
    """The points come in a random order: 56% for training, 24% for validation, 20% for testing."""
    parts = {"train": slice(1120), "val": slice(1120, 1600), "test": slice(1600, None)}
    arrays: Arrays = {}
    for split, rows in parts.items():
        arrays |= {f"x_{split}": x[rows].astype(np.float32), f"y_{split}": y[rows]}
    return arrays


def moons() -> Arrays:
    return _split(*make_moons(POINTS, noise=NOISE, random_state=0))


def circles() -> Arrays:
    """The inner ring has the label 1."""
    return _split(*make_circles(POINTS, noise=NOISE, factor=0.5, random_state=0))


def spirals() -> Arrays:
    """Two arms of one and a half turns, half a turn apart, from radius 0.5 to 3.5."""
    random = np.random.default_rng(0)
    y = random.permutation(POINTS) % 2
    radius = random.uniform(0.5, 3.5, POINTS)
    angle = np.pi * (radius + y)
    x = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return _split(x + random.normal(0, NOISE, (POINTS, 2)), y)
