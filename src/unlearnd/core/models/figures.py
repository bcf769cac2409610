"""The JSON in the column `accuracy` of versions and baselines."""

from typing import Any

from pydantic import BaseModel

from unlearnd.contracts.base import Metric
from unlearnd.store.db.tables import Json

_RMSE = "rmse"
_LEAST_CONFIDENCE = "least_confidence"
_METRICS = "metrics"


def stored(metric: Metric, figures: BaseModel, least_confidence: float | None = None) -> Json:
    """Gives the JSON of a model's accuracies or, for regression, its errors."""
    values: Json = figures.model_dump()
    if metric == _RMSE:
        values = dict.fromkeys(values) | {_RMSE: values}
    return values if least_confidence is None else values | {_LEAST_CONFIDENCE: least_confidence}


def with_metrics(values: Json, reported: dict[str, float]) -> Json:
    """Adds what a trainer has reported."""
    return values | {_METRICS: reported} if reported else values


def with_only(values: Json, metric: str) -> Json:
    """Drops all else that a trainer has reported, since an entry may be named after a person."""
    kept = {name: value for name, value in metrics(values).items() if name == metric}
    return with_metrics({name: v for name, v in values.items() if name != _METRICS}, kept)


def metrics(values: Json) -> dict[str, float]:
    """Gives what a trainer has reported."""
    reported: dict[str, float] = values.get(_METRICS, {})
    return reported


def in_reply(values: Json) -> dict[str, Any]:
    """Gives a reply's fields `accuracy` and `rmse`."""
    accuracy = {
        name: v for name, v in values.items() if name not in (_RMSE, _LEAST_CONFIDENCE, _METRICS)
    }
    return {"accuracy": accuracy, "rmse": values.get(_RMSE)}


def least_confidence(values: Json) -> float | None:
    """Gives what a row had to reach to be among a version's `hits`, if it has no classes."""
    least: float | None = values.get(_LEAST_CONFIDENCE)
    return least
