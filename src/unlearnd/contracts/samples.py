"""A few real rows, and what a model's owner gets for them, so that an upload can be checked."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.base import Contract, Key, Reply

MOST_COMPARED_ROWS = 256


class SampleRequest(Contract):
    """A request for a few of a dataset's training rows."""

    input: Preprocessing = Preprocessing()
    """The model's `input`. Only its `columns` and its `orientation` are applied."""


class Sample(Reply):
    """Up to 16 training rows, without labels and subjects. A dataset always gives the same ones,
    less those that a deletion or a request has asked for."""

    ids: list[str]
    texts: list[list[str]] = []
    """For a `text` dataset: each row's text, or pair of texts."""
    values: str = ""
    """For any other: an array of the rows, as its little-endian bytes in Base64."""
    dtype: Literal["uint8", "int64", "float64"] | None = None
    """Only pictures are `uint8`. They are NHWC."""
    shape: list[int] = []


_Outputs = Annotated[list[float], Field(min_length=1, fail_fast=True)]


class OwnerOutputs(Contract):
    """What your own code gets from the model, in eval mode, for a few rows of the dataset."""

    ids: list[Key] = Field(min_length=1, max_length=MOST_COMPARED_ROWS, fail_fast=True)
    outputs: list[_Outputs] = Field(fail_fast=True)
    """For each id, the logits, the probabilities or their logarithms, or the predicted numbers."""
    tolerance: float = Field(default=0.001, gt=0, le=1)
    """How far the service's outputs may be from these, as a share of the largest logit. Outputs
    that were computed in half precision need about 0.05."""

    @model_validator(mode="after")
    def _one_list_for_each_row(self) -> Self:
        if len(self.outputs) != len(self.ids) or len(set(map(len, self.outputs))) > 1:
            raise ValueError("give one list of outputs for each id, all of the same length")
        return self
