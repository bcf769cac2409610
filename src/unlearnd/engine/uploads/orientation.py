"""Finds out from a checkpoint whether its training followed the pictures' rotation tags."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.rotation import tagged_rows
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.rows import Rows

_MOST_ROWS, _FEWEST_ROWS = 512, 8
_STANDARD_ERRORS = 3
_READINGS = {"upright": "turned upright", "stored": "as they are stored"}


def with_orientation(
    spec: ModelSpec, checkpoint: Path, weights_key: str | None, excluded: Mask, device: str
) -> tuple[ModelSpec, list[str]]:
    """Fills in `input.orientation` where pictures have tags, and warns if that is in doubt."""
    data = PreparedDataset(spec.dataset)
    if spec.preprocessing.orientation or not (tagged := tagged_rows(data) & ~excluded).any():
        return spec, []
    trained, held_out = (
        np.random.default_rng(0).permutation(np.flatnonzero(tagged & split))[:_MOST_ROWS]
        for split in (data.train, ~data.train)
    )
    scores = {}
    for reading in _READINGS:
        with suppress(InvalidInput):  # the network may take only one of two shapes
            candidate = _read(spec, reading)
            rows = np.concatenate([trained, held_out])
            scores[reading] = _confidences(candidate, checkpoint, weights_key, rows, device)
    if len(scores) == 2:
        gains = scores["stored"] - scores["upright"]
        is_stored, is_clear = _shows_stored(gains[: len(trained)], gains[len(trained) :])
    else:
        is_stored, is_clear = "stored" in scores, False
    reading = "stored" if is_stored else "upright"
    doubt = (
        f"{tagged.sum()} pictures have an EXIF rotation tag, and the checkpoint does not show "
        f"clearly which way it saw them. They are read {_READINGS[reading]}; `input.orientation` "
        "overrules that."
    )
    return _read(spec, reading), [] if is_clear else [doubt]


def _read(spec: ModelSpec, reading: str) -> ModelSpec:
    steps = spec.preprocessing.model_copy(update={"orientation": reading})
    return replace(spec, preprocessing=steps)


def _confidences(
    spec: ModelSpec, checkpoint: Path, weights_key: str | None, rows: Index, device: str
) -> Floats:
    data, factory = open_on_device(spec, device)
    model = Predictions(factory.load(checkpoint, weights_key)[0], Rows.of(data, rows, device))
    return model.scores(rows).confidence


def _shows_stored(trained: Floats, held_out: Floats) -> tuple[bool, bool]:
    """Tells from what pictures gain as stored whether they were seen so, and whether that is clear.

    A model may do better on upright pictures whichever it saw. What it remembers shows in the
    difference between training rows and others, so that comes first.
    """
    if min(len(trained), len(held_out)) >= _FEWEST_ROWS:
        difference = trained.mean() - held_out.mean()
        if abs(difference) > _STANDARD_ERRORS * np.hypot(_error(trained), _error(held_out)):
            return bool(difference > 0), True
    gains = trained if len(trained) else held_out
    is_clear = len(gains) >= _FEWEST_ROWS and abs(gains.mean()) > _STANDARD_ERRORS * _error(gains)
    return bool(gains.mean() > 0), bool(is_clear)


def _error(values: Floats) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))
