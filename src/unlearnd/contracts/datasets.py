"""Requests and replies about datasets."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from unlearnd.contracts.base import Contract, Key, Name, PictureSize, Reply, ResourceId, TaskName
from unlearnd.contracts.resources import Readiness

Kind = Literal["arrays", "pictures", "table", "text"]
ColumnType = Literal["number", "category", "boolean", "date"]
Role = Literal["feature", "text", "label", "id", "subject", "split", "other"]
# Without `fail_fast`, a list of wrong values would cost an error for each.
_Names = Annotated[list[Name], Field(fail_fast=True)]
_Keys = Annotated[list[Key], Field(fail_fast=True)]
_Types = Annotated[dict[Name, ColumnType], Field(fail_fast=True)]
_KeyMap = Annotated[dict[Key, Key], Field(fail_fast=True)]


class ReadOptions(Contract):
    """How to read a file: the roles of its columns, and settings that override detection."""

    task: TaskName | None = None
    """What is predicted. Without it: classification, unless the labels plainly are no classes."""
    label: Name | Annotated[_Names, Field(min_length=1)] | None = None
    """The column to predict, or one for each output. A table needs it."""
    id: Name | None = None
    """The column that names each row. Without it, a row's id is its position, from 0."""
    subject: Name | None = None
    """The column that identifies the person whom each row belongs to."""
    subject_pattern: Name | None = None
    """A regular expression whose group is the subject, within that column or else the id."""
    text: Name | Annotated[list[Name], Field(min_length=1, max_length=2)] | None = None
    """The column that a text model reads, or the two columns of a pair of texts."""
    inputs: _Names | None = Field(default=None, min_length=1)
    """The input arrays of an `.npz` file, in order: `x_cat` means `x_cat_train` and so on."""
    split: Name | None = None
    """A column of `train`, `val` and `test`."""
    columns: _Names | None = Field(default=None, min_length=2)
    """The column names of a file without a header."""
    ignore: _Names | None = None
    """Columns that no model sees. Rules can still use them."""
    types: _Types | None = None
    """Types for columns whose values mislead, such as codes that look like numbers."""
    missing: _Keys | None = None
    """Values that count as missing, in place of the usual ones. An empty cell always does."""
    label_map: _KeyMap | None = None
    """Labels to rewrite, such as `{">50K.": ">50K"}`."""
    separator: str | None = Field(default=None, pattern=r'^[^"\r\n\x00]$')
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where numbers such as 1,234 are ambiguous."""
    quotes: bool | None = None
    """Whether a double quote encloses a cell, or is a character like any other."""
    encoding: Name | None = None
    """The text encoding, such as `cp1252` or `shift_jis`."""
    sheet: Name | None = None
    picture_size: PictureSize | None = None
    """The pictures' height and width, or one side. It makes a table's features pixels."""
    channels: Literal[1, 3] | None = None
    """Store pictures as grey or as RGB. By default they are grey if all of them are."""

    def named(self, role: Role) -> list[str]:
        """Lists the columns that the option of this name, such as `label`, names."""
        names: str | list[str] = getattr(self, role) or []
        return [names] if isinstance(names, str) else names


class DatasetRequest(ReadOptions):
    """A request to prepare a dataset from uploaded files."""

    name: Name
    file: ResourceId
    test_file: ResourceId | None = None
    classes: _Keys | None = Field(default=None, min_length=1)
    """The names of the model's outputs, in their order."""
    holdout: Literal["auto"] | None = None
    """Split one set of rows 56/24/20, for a model that the service will train."""
    follows: ResourceId | None = None
    """An older version of the same data, whose deletions this one inherits by id and subject."""
    population: Name | None = None
    """Whose ids the subjects are. By default, the name of the subject column."""

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.holdout and (self.split or self.test_file):
            raise ValueError("split and test_file give held-out rows already; leave holdout out")
        return self

    @model_validator(mode="after")
    def _two_classes_or_more(self) -> Self:
        if self.task in (None, "classification") and self.classes and len(self.classes) < 2:
            raise ValueError("classes needs at least 2 names, unless task says otherwise")
        return self


class RowCounts(Reply):
    """The number of rows in each split."""

    train: int
    val: int
    test: int


class ColumnInfo(Reply):
    """A column of a table, as the service read it."""

    name: str
    role: Role
    """Only `feature` and `text` reach a model. Rules can use every column."""
    type: Literal[ColumnType, "text"]
    missing: int
    """How many rows have no value."""


class InputArray(Reply):
    """One of several input arrays, which a row holds flattened and side by side."""

    name: str
    shape: list[int]
    """The shape of one row of it."""
    integers: bool


class Dataset(Reply):
    """A dataset and, once it is ready, a summary of its contents."""

    id: str
    name: str
    status: Readiness
    error: str | None
    job: str
    """The job that prepares it."""
    follows: str | None = None
    population: str | None = None
    """Whose ids the subjects are."""
    kind: Kind | None = None
    task: TaskName = "classification"
    read_as: dict[str, str] = {}
    """The `format` of `file` and, where it has them, its `encoding`, `separator` or `sheet`."""
    rows: RowCounts | None = None
    classes: list[str] | None = None
    """A name for each of a model's outputs."""
    class_rows: dict[str, RowCounts] = {}
    """The rows of each class, by its name: a label's positives, and none for regression."""
    columns: list[ColumnInfo] = []
    input_shape: list[int] | None = None
    """The shape of one row; for a table, before its columns are encoded."""
    input_arrays: list[InputArray] = []
    """For a file with several input arrays: those that make up a row, in their order."""
    warnings: list[str] = []
    sha256: str | None
    created_at: datetime
