"""Follows a table's columns through scikit-learn's steps, by their public fitted attributes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import compose, impute, pipeline, preprocessing
from sklearn.base import is_classifier, is_regressor
from sklearn.feature_selection import SelectorMixin

from unlearnd.client.preprocessors.features import MISSING, Feature, inexpressible, text_of
from unlearnd.contracts.errors import InvalidInput, some

_Features = list[Feature]


def follow(step: Any, inputs: _Features) -> _Features:
    """Describes what a fitted step makes of its inputs."""
    if step is None or step == "passthrough":
        return inputs
    if step == "drop" or not inputs:
        return []
    if isinstance(step, SelectorMixin):
        return [inputs[n] for n in step.get_support(indices=True)]
    if type(step) in _STEPS:
        return _STEPS[type(step)](step, inputs)
    if hasattr(step, "__sklearn_tags__") and (is_classifier(step) or is_regressor(step)):
        raise InvalidInput(
            f"{type(step).__name__} is a model, not a preprocessor. Give the steps before it: "
            "pipeline[:-1]."
        )
    raise _refusal(step, inputs)


def _refusal(step: Any, inputs: _Features, setting: str = "") -> InvalidInput:
    names = some(dict.fromkeys(feature.source.name for feature in inputs), 5)
    return inexpressible(f"{type(step).__name__}{setting}, which is applied to {names}")


def _pipeline(step: Any, inputs: _Features) -> _Features:
    for _, part in step.steps:
        inputs = follow(part, inputs)
    return inputs


def _weighted(step: Any, name: str, outputs: _Features) -> _Features:
    weight = (step.transformer_weights or {}).get(name, 1)
    if weight <= 0:
        raise _refusal(step, outputs, f" with the weight {weight}")
    return [feature.scaled(0, 1 / weight) for feature in outputs]


def _union(step: Any, inputs: _Features) -> _Features:
    parts = (_weighted(step, name, follow(part, inputs)) for name, part in step.transformer_list)
    return [feature for part in parts for feature in part]


def _column_transformer(step: Any, inputs: _Features) -> _Features:
    names = {name: n for n, name in enumerate(getattr(step, "feature_names_in_", []))}
    outputs = []
    for name, part, key in step.transformers_:
        if not isinstance(key, slice):
            key = [names.get(item, item) for item in np.atleast_1d(key).tolist()]
        elif isinstance(key.stop, str):  # as in pandas, a slice of names includes its end
            key = slice(names.get(key.start), names[key.stop] + 1)
        else:
            key = slice(names.get(key.start, key.start), key.stop, key.step)
        chosen = [inputs[n] for n in np.arange(len(inputs))[key]]
        outputs += _weighted(step, name, follow(part, chosen))
    return outputs


def _function(step: Any, inputs: _Features) -> _Features:
    if step.func is not None:
        raise _refusal(step, inputs, f"({getattr(step.func, '__name__', 'func')})")
    return inputs


def _scaled(inputs: _Features, mean: Any, std: Any) -> _Features:
    means = np.zeros(len(inputs)) if mean is None else np.nan_to_num(mean)
    stds = np.ones(len(inputs)) if std is None else np.nan_to_num(std, nan=1)
    return [feature.scaled(m, s) for feature, m, s in zip(inputs, means, stds, strict=True)]


def _range_scaler(step: Any, inputs: _Features) -> _Features:
    if getattr(step, "clip", False):
        raise _refusal(step, inputs, "(clip=True)")
    if isinstance(step, preprocessing.MaxAbsScaler):
        return _scaled(inputs, None, step.scale_)
    return _scaled(inputs, -step.min_ / step.scale_, 1 / step.scale_)


def _imputer(step: Any, inputs: _Features) -> _Features:
    mark = text_of(step.missing_values)
    outputs = []
    for feature, fill in zip(inputs, step.statistics_.tolist(), strict=True):
        if fill != fill:  # the column was empty, and is dropped
            continue
        if (feature.mean, feature.std) != (0, 1):
            fill = fill * feature.std + feature.mean
        if feature.codes is None:
            feature.source.missing.append(step.missing_values)
            outputs.append(replace(feature, fills={mark: fill} | feature.fills))
            continue
        codes = {text: fill if text_of(c) == mark else c for text, c in feature.codes.items()}
        unknown = fill if text_of(feature.unknown) == mark else feature.unknown
        outputs.append(replace(feature, codes=codes, unknown=unknown))
    return outputs + (_indicator(step.indicator_, inputs) if step.add_indicator else [])


def _indicator(step: Any, inputs: _Features) -> _Features:
    codes = {text_of(step.missing_values): 1.0}
    for n in step.features_:
        inputs[n].source.missing.append(step.missing_values)
    return [Feature(inputs[n].source, codes=codes, one_hot=object()) for n in step.features_]


def _groups(step: Any, column: int, feature: Feature) -> tuple[list[list[str]], bool]:
    """Lists the values of each of an encoder's categories, and whether the last is `infrequent`."""
    if feature.codes is not None or (feature.mean, feature.std) != (0, 1):
        raise _refusal(step, [feature], " after a scaler or another encoder")
    categories = list(step.categories_[column])
    feature.source.categories += categories
    feature.source.takes_unknown &= step.handle_unknown != "error"
    rare = step.infrequent_categories_[column] if hasattr(step, "infrequent_categories_") else None
    infrequent = dict.fromkeys(() if rare is None else map(text_of, rare))
    groups = [[text] for text in dict.fromkeys(map(text_of, categories)) if text not in infrequent]
    groups += [list(infrequent)] if infrequent else []
    for mark, fill in feature.fills.items():
        group = next((group for group in groups if text_of(fill) in group), None)
        if group is not None and mark not in group:
            group.append(mark)
        elif group is None and step.handle_unknown == "error":  # no training row needed the fill
            feature.source.missing.clear()
    return groups, bool(infrequent)


def _one_hot(step: Any, inputs: _Features) -> _Features:
    outputs = []
    for column, feature in enumerate(inputs):
        groups, has_infrequent = _groups(step, column, feature)
        encoding = object()
        takes_unknown = has_infrequent and step.handle_unknown in ("infrequent_if_exist", "warn")
        drop = None if step.drop_idx_ is None else step.drop_idx_[column]
        dropped = None if drop is None else text_of(step.categories_[column][drop])
        for group in groups:
            if dropped not in group:
                codes = dict.fromkeys(group, 1.0)
                unknown = takes_unknown and group is groups[-1]
                outputs.append(Feature(feature.source, 0, 1, {}, codes, unknown, encoding))
    return outputs


def _ordinal(step: Any, inputs: _Features) -> _Features:
    outputs = []
    unknown = np.nan if step.unknown_value is None else step.unknown_value
    for column, feature in enumerate(inputs):
        groups, _ = _groups(step, column, feature)
        codes = {MISSING: step.encoded_missing_value} if [MISSING] in groups else {}
        known = (group for group in groups if group != [MISSING])
        codes |= {text: code for code, group in enumerate(known) for text in group}
        outputs.append(Feature(feature.source, codes=codes, unknown=unknown))
    return outputs


_STEPS: dict[type, Callable[[Any, _Features], _Features]] = {
    pipeline.Pipeline: _pipeline,
    pipeline.FeatureUnion: _union,
    compose.ColumnTransformer: _column_transformer,
    preprocessing.FunctionTransformer: _function,
    preprocessing.StandardScaler: lambda step, inputs: _scaled(
        inputs, step.mean_ if step.with_mean else None, step.scale_
    ),
    preprocessing.RobustScaler: lambda step, inputs: _scaled(inputs, step.center_, step.scale_),
    preprocessing.MinMaxScaler: _range_scaler,
    preprocessing.MaxAbsScaler: _range_scaler,
    impute.SimpleImputer: _imputer,
    impute.MissingIndicator: _indicator,
    preprocessing.OneHotEncoder: _one_hot,
    preprocessing.OrdinalEncoder: _ordinal,
}
