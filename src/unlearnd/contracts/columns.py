"""How a model turns the columns of a table into its input: the items of `input.columns`."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    StrictInt,
    Tag,
    WithJsonSchema,
    model_validator,
)

from unlearnd.contracts.base import Contract, Name


class NumberColumn(Contract):
    """A numeric column, encoded as one input: (value - mean) / std."""

    name: Name
    mean: float = 0.0
    std: float = Field(default=1.0, gt=0)
    fill: float | None = None
    """What a missing value counts as, before scaling. By default the mean."""

    @property
    def width(self) -> int:
        """The number of inputs that the column becomes."""
        return 1


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


_Category = Annotated[
    str | None,
    BeforeValidator(_as_text),
    WithJsonSchema({"type": ["string", "number", "boolean", "null"]}),
]
_Group = Annotated[list[_Category], Field(fail_fast=True)]


class CategoryColumn(Contract):
    """A categorical column, encoded one-hot or as the index of its category."""

    name: Name
    categories: list[_Category | _Group] = Field(min_length=1, fail_fast=True)
    """`""`, or a value such as `"?"` that counts as missing, matches a missing value. The values of
    an inner list share a position. `null` holds a position that matches nothing; a purge puts it in
    the place of a category that only purged rows had."""
    encoding: Literal["one_hot", "index"] = "one_hot"
    """`one_hot` gives one input for each category, and `index` one input with the position."""
    unknown: Annotated[StrictInt, Field(ge=-1, le=2**24)] | None = None
    """The position of values that are not listed. Without it, `one_hot` gives them all zeros, and
    `index` refuses them."""

    @model_validator(mode="after")
    def _positions_are_clear(self) -> Self:
        if len(self.positions()) < len(self._listed()):
            raise ValueError("categories repeats a value; list each once")
        if self.encoding == "one_hot" and not 0 <= (self.unknown or 0) < len(self.categories):
            raise ValueError("unknown must be a position in categories; add a null to hold it")
        return self

    def _listed(self) -> list[tuple[str, int]]:
        groups = (item if isinstance(item, list) else [item] for item in self.categories)
        return [(text, n) for n, group in enumerate(groups) for text in group if text is not None]

    def positions(self) -> dict[str, int]:
        """Maps each listed value to its position."""
        return dict(self._listed())

    def without(self, values: set[str]) -> Self:
        """Gives the column without these values. The others keep their positions."""
        groups: list[list[str]] = [[] for _ in self.categories]
        for text, position in self._listed():
            groups[position] += [] if text in values else [text]
        items = [group if len(group) > 1 else next(iter(group), None) for group in groups]
        return self.model_copy(update={"categories": items})

    @property
    def width(self) -> int:
        """The number of inputs that the column becomes."""
        return len(self.categories) if self.encoding == "one_hot" else 1


def _kind(item: object) -> str:
    listed = "categories" in item if isinstance(item, dict) else isinstance(item, CategoryColumn)
    return "category" if listed else "number"


def _bare_name(item: object) -> object:
    return {"name": item} if isinstance(item, str) else item


Column = Annotated[
    Annotated[NumberColumn, Tag("number")] | Annotated[CategoryColumn, Tag("category")],
    Discriminator(_kind),
    BeforeValidator(_bare_name, json_schema_input_type=Name | NumberColumn | CategoryColumn),
]
"""One item of `input.columns`. A bare name means a numeric column, unscaled."""
