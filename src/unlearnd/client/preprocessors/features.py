"""Describes each output of a preprocessor in terms of the table's column that it comes from."""

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Self

import numpy as np

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.columns import CategoryColumn, Column, NumberColumn
from unlearnd.contracts.errors import InvalidInput

MISSING = ""
# pandas reads these as missing, and the service does so only among numbers.
_MISSING_FOR_PANDAS = ["NA", "None"]


def inexpressible(what: str) -> InvalidInput:
    """Builds the error for something that `input` cannot do, with the alternatives."""
    return InvalidInput(
        f"`input` cannot express {what}. Compute those columns in the table and pass them "
        "through, or upload the transformed rows: "
        "add_dataset((fitted.transform(X), y), subject=people)."
    )


def text_of(value: Any) -> str:
    """Writes a category as `input.columns` lists it."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        return value.strip()
    if value is None or str(value) in ("nan", "NaT", "<NA>"):
        return MISSING
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(eq=False)
class InputColumn:
    """A column of the table, with the values that the fitted steps expect in it."""

    name: str
    categories: list[Any] = field(default_factory=list)
    missing: list[Any] = field(default_factory=list)
    """The values that its imputers replace."""
    takes_unknown: bool = True


@dataclass(frozen=True)
class Feature:
    """One output, `(x - mean) / std`, where x is a column's number or its category's code."""

    source: InputColumn
    mean: float = 0.0
    std: float = 1.0
    fills: dict[str, Any] = field(default_factory=dict)
    """What an imputer puts in the place of a value."""
    codes: dict[str, float] | None = None
    """Each category's code. For a one-hot output, only those that set it."""
    unknown: float = np.nan
    """The code of all other values."""
    one_hot: object = None
    """A token that the one-hot outputs of one encoder and column share."""

    def scaled(self, mean: float, std: float) -> Self:
        """Returns the feature `(self - mean) / std`."""
        return replace(self, mean=self.mean + float(mean) * self.std, std=self.std * float(std))


def as_input(features: list[Feature]) -> Preprocessing:
    """Writes the outputs as `input.columns` and, where codes are scaled, `mean` and `std`."""
    columns: list[Column] = []
    for _, run in groupby(features, lambda feature: feature.one_hot or object()):
        first, *others = run
        if first.one_hot:
            columns.append(_one_hot([first, *others]))
        else:
            columns.append(_number(first) if first.codes is None else _index(first, first.codes))
    scales = [(0.0, 1.0) if f.codes is None else (f.mean, f.std) for f in features]
    if set(scales) == {(0.0, 1.0)}:
        return Preprocessing(columns=columns)
    return Preprocessing(columns=columns, mean=[s[0] for s in scales], std=[s[1] for s in scales])


def _number(feature: Feature) -> NumberColumn:
    name = feature.source.name
    if marks := sorted(feature.fills.keys() - {MISSING}):
        raise InvalidInput(
            f"The SimpleImputer takes {marks[0]} for a missing value of {name!r}. Replace such "
            "values with NaN in the table, and leave `missing_values` at its default."
        )
    fill = feature.fills.get(MISSING)
    return NumberColumn(name=name, mean=feature.mean, std=feature.std, fill=fill)


def _one_hot(features: list[Feature]) -> CategoryColumn:
    source = features[0].source
    return CategoryColumn(
        name=source.name,
        categories=[_category(list(feature.codes or ()), source) for feature in features],
        unknown=next((n for n, feature in enumerate(features) if feature.unknown == 1), None),
    )


def _index(feature: Feature, codes: dict[str, float]) -> CategoryColumn:
    unknown = -1 if np.isnan(feature.unknown) and -1 in codes.values() else feature.unknown
    groups: dict[int, list[str]] = {}
    for text, code in codes.items():
        if 0 <= code <= 2 * len(codes) + 1000:
            groups.setdefault(int(code), []).append(text)
    if not (np.isnan(unknown) or -1 <= unknown <= 2**24):
        raise inexpressible(f"the code {unknown:g} for unknown values of {feature.source.name!r}")
    return CategoryColumn(
        name=feature.source.name,
        categories=[
            _category(groups.get(n, []), feature.source) for n in range(max([0, *groups]) + 1)
        ],
        encoding="index",
        unknown=None if np.isnan(unknown) else int(unknown),
    )


def _category(texts: list[str], source: InputColumn) -> str | list[str] | None:
    if MISSING in texts and any(isinstance(value, str) for value in source.categories):
        texts = texts + [mark for mark in _MISSING_FOR_PANDAS if mark not in source.categories]
    return texts if len(texts) > 1 else next(iter(texts), None)
