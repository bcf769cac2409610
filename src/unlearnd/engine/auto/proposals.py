"""Proposes the next `distill`, given how the earlier ones did and the work that is left."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from unlearnd.contracts.methods import ALGORITHMS, Distill
from unlearnd.engine.auto.budget import SMALLEST_USEFUL_SHARE
from unlearnd.engine.auto.diagnosis import Diagnosis
from unlearnd.engine.methods.distill import repeats
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.work import INFERENCE
from unlearnd.engine.training.inputs import UnlearningInputs

_FIRST_DISTILL = Distill(
    lr=1.5e-3,
    batch_size=32,
    reset_outputs=True,
    feature_weight=60,
    sharpness=4,
    min_forget_share=0.5,
)
"""Stronger than `distill`'s defaults: its feature loss on retained rows protects accuracy."""
_RETAINED_ROWS_A_CLASS = 20
_SMALLEST_BATCH, _FEWEST_STEPS = 8, 30


def tolerated_rate(model: Classifier) -> float:
    """Gives the highest Adam learning rate that suits a model; infinite without BatchNorm.

    Adam moves a weight by about its rate, however small the weight is. Before a BatchNorm, weights
    can be of any size, and frozen statistics do not correct the drift that large steps cause.
    """
    if not model.batch_norms():
        return math.inf
    layers = model.weighted_layers().values()
    sizes = [
        float(layer.get_parameter("weight").detach().square().mean().sqrt()) for layer in layers
    ]
    return float(f"{0.015 * statistics.median(sizes):.2g}") or math.inf


def last_distill(algorithms: Iterable[Mapping[str, Any]]) -> Distill | None:
    """Gives the first `distill` among earlier reports' `algorithm`."""
    found = (a for a in algorithms if ALGORITHMS.get(a["name"]) is Distill)
    return next(map(Distill.model_validate, found), None)


class Tried(NamedTuple):
    """A candidate that was run, and its diagnosis."""

    params: Distill
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Proposer:
    """Proposes settings of `distill`."""

    inputs: UnlearningInputs
    worked_before: Distill | None = None
    """The settings that last passed on this model."""
    highest_rate: float = math.inf
    """The cap on the first learning rate; see `tolerated_rate`."""

    def next(self, tried: Sequence[Tried], work_left: float) -> Distill | None:
        """Proposes the next candidate, or `None` if it would repeat one or get too little work.

        There is always a first proposal: it is scaled down to the budget, however small.
        """
        wanted = self._adapted(tried) if tried else self._first()
        if any(wanted == earlier.params for earlier in tried):
            return None
        share = (work_left - self._setup_work(wanted)) / self._training_work(wanted)
        if share >= 1:
            return wanted
        if tried and share < SMALLEST_USEFUL_SHARE:
            return None
        return self._sized(wanted, work_left / (1 + INFERENCE))

    def work(self, params: Distill) -> float:
        """Estimates the work of running a candidate, without its checks."""
        return self._setup_work(params) + self._training_work(params)

    def _distinct_rows(self, params: Distill) -> tuple[int, int]:
        forget, retain = len(self.inputs.forget), len(self.inputs.retain)
        return min(forget, params.max_forget_rows), min(retain, params.max_retain_rows)

    def _rows(self, params: Distill) -> int:
        forget, retain = self._distinct_rows(params)
        return forget * repeats(params, forget, retain) + retain

    def _setup_work(self, params: Distill) -> float:
        return INFERENCE * sum(self._distinct_rows(params))

    def _training_work(self, params: Distill) -> float:
        return (params.epochs or 1) * self._rows(params)

    def _first(self) -> Distill:
        """Sizes the first `distill` by its steps and the number of classes, not by the dataset."""
        if self.worked_before:  # this class may have fewer or more rows
            return self.worked_before.model_copy(update={"forget_fraction": None})
        params = _changed(_FIRST_DISTILL, lr=min(_FIRST_DISTILL.lr, self.highest_rate))
        classes = self.inputs.factory.classes
        for_classes = _RETAINED_ROWS_A_CLASS * classes / (1 - params.min_forget_share)
        return self._sized(params, max(params.min_steps * params.batch_size, for_classes))

    def _sized(self, params: Distill, passed_rows: float) -> Distill:
        """Sizes `distill` to train on `passed_rows` rows in all.

        It shrinks the batches before it cuts the steps, which is safe because BatchNorm is frozen.
        """
        passed_rows = max(passed_rows, _SMALLEST_BATCH * _FEWEST_STEPS)
        batch_size = min(
            max(_SMALLEST_BATCH, int(passed_rows / params.min_steps)), params.batch_size
        )
        # Smaller batches take noisier steps, whose drift frozen statistics do not correct.
        slower = batch_size / params.batch_size if self.highest_rate < math.inf else 1
        forget_rows = round(passed_rows * _FIRST_DISTILL.min_forget_share)
        params = _changed(
            params,
            lr=params.lr * slower,
            batch_size=batch_size,
            max_forget_rows=forget_rows,
            max_retain_rows=round(passed_rows) - forget_rows,
        )
        return _changed(params, epochs=max(1, passed_rows / self._rows(params)))

    def _adapted(self, tried: Sequence[Tried]) -> Distill:
        last, diagnosis = tried[-1]
        adapted = _adapt_distill(last, diagnosis, tried)
        if adapted.epochs == last.epochs:
            return adapted
        return self._sized(adapted, self._training_work(adapted))  # prefer new rows to repeats


def _changed(params: Distill, **values: float) -> Distill:
    """Copies `params` with new values, capped at each parameter's maximum.

    Settings that pass are stored and read back as a request, so they must stay valid.
    """
    for name, value in values.items():
        schema = params.model_json_schema()["properties"][name]
        values[name] = min(value, schema.get("anyOf", [schema])[0]["maximum"])
    return params.model_validate(dict(params) | values)


def _adapt_distill(last: Distill, diagnosis: Diagnosis, tried: Sequence[Tried]) -> Distill:
    high, low = diagnosis.too_high, diagnosis.too_low
    lr, epochs, weight, sharpness = last.lr, last.epochs or 1, last.feature_weight, last.sharpness
    if diagnosis.harmed:
        lr, epochs = lr / 3, epochs * 1.5
    elif high & {"removed_classes", "earlier_classes"}:
        ever_harmed = any(earlier.diagnosis.harmed for earlier in tried)
        lr, epochs = (lr, epochs * 2) if ever_harmed else (lr * 2, epochs * 1.5)
    if diagnosis.harmed or "removed_classes" in high:
        weight /= 3
    if "membership_entropy" in low:
        sharpness *= 1.6
    elif "membership_entropy" in high:
        sharpness /= 1.4
    return _changed(last, lr=lr, epochs=epochs, feature_weight=weight, sharpness=sharpness)
