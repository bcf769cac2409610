"""How a dataset is asked for, and what the service says about it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from unlearnd.contracts.base import Contract, Key, Name, Reply, ResourceId
from unlearnd.contracts.resources import Readiness


class DatasetRequest(Contract):
    name: Name
    file: ResourceId
    test_file: ResourceId | None = None
    classes: list[Key] | None = Field(default=None, min_length=2)
    """Class names, in the order of the model's outputs."""
    holdout: Literal["auto"] | None = None
    """Split one set of rows 56/24/20, for a model that the service will train."""


class RowCounts(Reply):
    train: int
    val: int
    test: int


class Dataset(Reply):
    id: str
    name: str
    status: Readiness
    error: str | None
    job: str
    """The job that prepares it."""
    rows: RowCounts | None = None
    classes: list[str] | None = None
    input_shape: list[int] | None = None
    """One row, as a model sees it."""
    warnings: list[str] = []
    sha256: str | None
    created_at: datetime
