"""Requests and replies about datasets."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from unlearnd.contracts.base import Contract, Key, Name, PictureSize, Reply, ResourceId, TaskName
from unlearnd.contracts.resources import Readiness

Kind = Literal["arrays", "pictures", "table", "text"]
ColumnType = Literal["number", "category", "boolean", "date"]
Role = Literal[
    "feature",
    "text",
    "prompt",
    "completion",
    "messages",
    "label",
    "id",
    "subject",
    "split",
    "other",
]
TEXT_ROLES: tuple[Role, ...] = ("text", "prompt", "completion", "messages")
"""The roles of the columns that a tokenizer reads, in the order in which it does."""
# Without `fail_fast`, a list of wrong values would cost an error for each.
_Names = Annotated[list[Name], Field(fail_fast=True)]
_Keys = Annotated[list[Key], Field(fail_fast=True)]
_Types = Annotated[dict[Name, ColumnType], Field(fail_fast=True)]
_KeyMap = Annotated[dict[Key, Key], Field(fail_fast=True)]
MOST_PARTIES = 8
"""The most columns that `subject` may list."""

INDEX_COLUMN = "__index__"
"""The column in which the client sends a DataFrame's index."""


class ReadOptions(Contract):
    """How to read a file: the roles of its columns, and settings that override detection."""

    task: TaskName | None = None
    """What is predicted. The default is `classification`, which refuses labels that are lists or
    continuous, and warns of many different whole numbers. `none` is for `opaque` models, whose
    data needs no labels. It is the default for a table or an `.npz` file that has no label, and
    names its `subject` or `id`. `generation` is for language models, which have no label either.
    It reads `text`, or `prompt` and `completion`, or `messages`: by default the columns of those
    names."""
    label: Name | Annotated[_Names, Field(min_length=1)] | None = None
    """The column to predict. No row may lack it. For regression it may also be a list
    of columns, or a column of lists. For `multilabel` it is a list of columns of 0 and 1, or one
    column of tags: lists, or words between `|`, `;`, `,` or blanks. In an `.npz` file the labels of
    these tasks have the shape (rows,) or (rows, outputs)."""
    id: Name | None = None
    """The column that names each row, once within a split. Without it, a row's id is its index in
    a pandas DataFrame or its Parquet file, or else its position in the file, from 0. Rows of a
    separate held-out file or array are then `val:0`, `test:0` and so on, unless their index shares
    no value with the other rows'."""
    subject: Name | Annotated[_Names, Field(min_length=1, max_length=MOST_PARTIES)] | None = None
    """The column that says whose row it is. It may also be the `id` or the `label`. For pictures,
    `label` means that each class is a person. With a list of columns, such as sender and recipient,
    a row belongs to each person that it names, and the first column decides its split and shard."""
    subject_pattern: Name | None = None
    """A regular expression (RE2) whose group is the subject, as `_(P[0-9]+)_` is for `rec_P01_3`.
    It searches the `subject` column or else the id, which for a picture is its path. A row that it
    does not fit is refused."""
    text: Name | Annotated[list[Name], Field(min_length=1, max_length=2)] | None = None
    """The column that a text model reads, exactly as it is written. The other columns then only
    serve rules. Two columns are a pair, which is tokenized as by `tokenizer(first, second,
    truncation=True)`. For `generation` it is one column, of which every token is scored."""
    prompt: Name | None = None
    """For `generation`: the column of prompts, which are plain texts or lists of messages. The
    model reads them, and the loss leaves them out."""
    completion: Name | None = None
    """The column of what follows each `prompt`, in the same form."""
    messages: Name | None = None
    """For `generation`: the column of whole conversations, as lists of messages with `role` and
    `content`. The model's chat template renders them, and every token is scored."""
    inputs: _Names | None = Field(default=None, min_length=1)
    """The input arrays of an `.npz` file, in order: `x_cat` means `x_cat_train` and so on. By
    default they are in the file's order."""
    split: Name | None = None
    """A column, or an array of an `.npz` file, whose values are `train`, `val` and `test`."""
    columns: _Names | None = Field(default=None, min_length=2)
    """The column names of a file without a header."""
    ignore: _Names | None = None
    """Columns that no model sees. Rules can still use them."""
    types: _Types | None = None
    """Types for columns whose values mislead, such as codes that look like numbers."""
    missing: _Keys | None = None
    r"""Values that count as missing, in place of the usual ones. An empty cell always does. The
    usual ones are `?`, `N/A`, `NaN`, `null` and `\N`. Among numbers, booleans and dates, so are
    `NA`, `None`, `-` and errors such as `#DIV/0!`."""
    label_map: _KeyMap | None = None
    """Labels to rewrite or join, such as `{"<30": "yes", ">30": "yes"}`. Even without it, a
    held-out label that differs from a training label only by a final dot or by letter case is
    corrected, with a warning."""
    separator: str | None = Field(default=None, pattern=r'^[^"\r\n\x00]$')
    """The character between cells, if the guess in `read_as` is wrong."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. It is needed where `1,234`, or `1.234` between semicolons, could be read
    either way, and no other column decides it."""
    quotes: bool | None = None
    """Whether a double quote encloses a cell, or is a character like any other. By default it
    encloses cells, unless the quotes do not pair up and every line is a whole row without them."""
    encoding: Name | None = None
    """The text encoding, such as `cp1252` or `shift_jis`. Without it a Windows code page is a
    guess, and a warning names it."""
    sheet: Name | None = None
    """The sheet of an xlsx file. By default, the first that has the label's column."""
    picture_size: PictureSize | None = None
    """The pictures' height and width, or one side. Resizing is bilinear and does not crop. The
    default is the size that most pictures have, or else the median, scaled down to at most 256. For
    a table, it says that the features are pixels."""
    channels: Literal[1, 3] | None = None
    """Store pictures as grey or as RGB. By default they are grey if all of them are."""

    @model_validator(mode="after")
    def _labels_need_a_task(self) -> Self:
        if self.is_unlabelled and (self.label or self.label_map or getattr(self, "classes", None)):
            raise ValueError(
                f"the task {self.task or 'generation'} has no labels; leave `label`, `label_map` "
                "and `classes` out"
            )
        return self

    @model_validator(mode="after")
    def _one_form_of_texts(self) -> Self:
        if (self.prompt is None) != (self.completion is None):
            raise ValueError("`prompt` and `completion` go together; for whole texts, name `text`")
        if (self.prompt or self.messages) and not self.generates:
            raise ValueError("`prompt`, `completion` and `messages` are for the task generation")
        if self.generates and len(self.text_columns) > (2 if self.prompt else 1):
            raise ValueError(
                "generation reads one `text`, or `prompt` and `completion`, or `messages`"
            )
        return self

    @property
    def generates(self) -> bool:
        """Whether the task is `generation`, which `prompt` and `messages` imply."""
        return self.task == "generation" if self.task else bool(self.prompt or self.messages)

    @property
    def is_unlabelled(self) -> bool:
        """Whether the task is one that has no labels."""
        return self.task == "none" or self.generates

    @property
    def text_columns(self) -> list[str]:
        """The columns that a tokenizer reads."""
        return [name for role in TEXT_ROLES for name in self.named(role)]

    def named(self, role: Role) -> list[str]:
        """Lists the columns that the option of this name, such as `label`, names."""
        names: str | list[str] = getattr(self, role) or []
        return [names] if isinstance(names, str) else names


class DatasetRequest(ReadOptions):
    """A request to prepare a dataset from uploaded files."""

    name: Name
    file: ResourceId
    test_file: ResourceId | None = None
    """Held-out rows, of the same kind as `file`. A table may have another format and column
    order."""
    classes: _Keys | None = Field(default=None, min_length=1)
    """The names of the model's outputs, in their order. They take the place of a file's own, and
    `where` can use a label's or a regression output's name as a column. Without them, integer
    labels from 0 are output positions, and other labels are sorted. For a model that was trained on
    torchvision's `ImageFolder`, give its order, which sorts numbers as text: 1, 10, 2."""
    holdout: Literal["auto"] | None = None
    """Splits the rows 56/24/20 into training, validation and test. A subject's rows stay together,
    unless the subjects are the classes. It is only for models that the service trains, since an
    uploaded one may have seen every row."""
    follows: ResourceId | None = None
    """An older version of the same data, whose deletions this one inherits by id and subject. If
    this one names no subjects, each row takes the subject that it has there."""
    population: Name | None = None
    """A name that datasets share if their subjects are ids of the same people. By default it is
    that of `follows`, or else the name of the first subject column (`subject` for arrays). Names
    match whatever their letter case, blanks, `_` and `-`."""

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.holdout and (self.split or self.test_file):
            raise ValueError(
                "`split` and `test_file` give held-out rows already; leave `holdout` out"
            )
        return self

    @model_validator(mode="after")
    def _two_classes_or_more(self) -> Self:
        if self.task in (None, "classification") and self.classes and len(self.classes) < 2:
            raise ValueError("`classes` needs at least 2 names, unless `task` says otherwise")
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
    """Only `feature`, `text`, `prompt`, `completion` and `messages` reach a model, and a `subject`
    that its `input.columns` names. Rules can use every column."""
    type: Literal[ColumnType, "text"]
    """The first of these that all its values fit.

    `number`: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5` or `1e3`. Whole numbers with a leading zero
    or over 15 digits are codes, not numbers. Infinity is refused.

    `boolean`: `true` and `false`, in any letter case. A model sees 1 and 0.

    `date`: `2024-01-31`, `31.01.2024`, and `31/01/2024` or `1/31/2024` if a day above 12 shows the
    order. A time is optional, and converted to UTC. A model sees days since 1970.

    `category`: anything else. If most values are numbers or dates, a warning says why the column is
    not."""
    missing: int
    """How many rows have no value."""
    subject_position: int = 0
    """Its place, from 0, in a list of `subject` columns. It is 0 for every other column."""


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
    """`preparing`, then `ready`, or `rejected` with an `error`."""
    error: str | None
    cancelled: bool = False
    """Whether it is `rejected` only because its job was cancelled."""
    job: str
    """The job that prepares it."""
    follows: str | None = None
    population: str | None = None
    """A name that datasets share if their subjects are ids of the same people."""
    kind: Kind | None = None
    task: TaskName = "classification"
    read_as: dict[str, str] = {}
    """The `format` of `file` and, where it has them, its `encoding`, `separator` or `sheet`."""
    rows: RowCounts | None = None
    classes: list[str] | None = None
    """A name for each of a model's outputs."""
    class_rows: dict[str, RowCounts] = {}
    """The rows of each class, by its name. For `multilabel` it counts the rows that have each
    label, and for regression it is empty."""
    columns: list[ColumnInfo] = []
    input_shape: list[int] | None = None
    """The shape of one row; for a table, before its columns are encoded."""
    stored_shape: list[int] | None = None
    """Set if some pictures have an EXIF rotation tag: a row's shape where the tags are ignored."""
    input_arrays: list[InputArray] = []
    """For a file with several input arrays: those that make up a row, in their order."""
    warnings: list[str] = []
    """What was guessed, and the option that overrules each guess."""
    sha256: str | None
    created_at: datetime
