"""Base classes and field types that all contracts share."""

import math
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    StringConstraints,
    WithJsonSchema,
)


class Contract(BaseModel):
    """Base class of what a user sends. A misspelt field is an error, never a silent default."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Reply(BaseModel):
    """Base class of what the service sends. A later release may add fields, which are kept."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


def _without_control_characters(text: str) -> str:
    if any(character < " " or character == "\x7f" for character in text):
        raise ValueError("holds a control character, such as a line break; remove it")
    return text


Name = Annotated[
    str,
    StringConstraints(min_length=1, max_length=255),
    AfterValidator(_without_control_characters),
]
ResourceId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Count = Annotated[StrictInt, Field(ge=1, le=1_000_000_000)]


def _as_text(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ValueError("must be a text or a whole number")
    return str(value)


# An id, subject or label. 7 and "7" are the same key; "007" is a different one.
Key = Annotated[
    str,
    Field(max_length=1000),
    BeforeValidator(_as_text),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "integer"}]}),
]


def _side_as_square(value: object) -> object:
    return [value, value] if isinstance(value, int) else value


_Side = Annotated[StrictInt, Field(ge=1, le=4096)]
# Height and width. One number stands for both.
PictureSize = Annotated[tuple[_Side, _Side], BeforeValidator(_side_as_square)]

# torch seeds its generator with 32 bits. The upper half is reserved for reference models,
# so that no job can be compared with a copy of itself.
FIRST_RESERVED_SEED = 2**31
FIRST_POOL_SEED = FIRST_RESERVED_SEED + 1000
SHORT_RETRAINING_SEED = FIRST_RESERVED_SEED + 2000
Seed = Annotated[StrictInt, Field(ge=0, lt=FIRST_RESERVED_SEED)]

Policy = Literal["outputs", "weights", "exact"]
POLICIES_BY_STRICTNESS: tuple[Policy, ...] = ("outputs", "weights", "exact")

TaskName = Literal["classification", "multilabel", "regression", "generation", "none"]
"""`none` is for a dataset without labels, which only `opaque` models can use."""

Metric = Literal["accuracy", "balanced_accuracy", "auc", "f1", "log_loss", "rmse", "mae", "recall"]
METRIC_NAMES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "f1": "F1 score",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "recall": "token recall",
}
LOSSES: tuple[Metric, ...] = ("log_loss", "rmse", "mae")
"""The metrics of which less is better."""
_OF_LABELS: tuple[Metric, ...] = ("accuracy", "balanced_accuracy", "auc", "f1", "log_loss")
TASK_METRICS: dict[TaskName, tuple[Metric, ...]] = {
    "classification": _OF_LABELS,
    "multilabel": _OF_LABELS,
    "regression": ("rmse", "mae"),
    "generation": ("recall", "log_loss"),
}
"""Each task's metrics, with its default first."""


def decimals_for(error: float, usual: int) -> int:
    """Gives the decimals with which to write an error, whose unit may be of any size."""
    if error <= 0 or 0.01 <= error < 10:
        return usual
    return max(0, 3 - math.floor(math.log10(error)))


Threshold = Annotated[float, Field(gt=0, lt=1)]
MAX_UTILITY_LOSS = 0.01
"""What `auto` may give up, unless a request says otherwise."""
