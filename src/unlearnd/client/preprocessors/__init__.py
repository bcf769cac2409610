"""Translates a fitted scikit-learn preprocessor into a model's `input`."""

from collections.abc import Sequence
from typing import Any

from unlearnd.contracts.errors import InvalidInput


def input_from_sklearn(fitted: Any, names: Sequence[str] | None = None) -> dict[str, Any]:
    """Returns the `input` that encodes a table as this fitted transformer does.

    It may be a `ColumnTransformer`, a `Pipeline` or a single step. `names` are the columns of the
    array that it was fitted on, if that was no DataFrame; without them, only scaling is possible.
    The result is checked against the transformer's own output. Raises `InvalidInput`, with the
    name of the step, for what `input` cannot express.
    """
    from unlearnd.client.preprocessors import check, features, steps

    own = getattr(fitted, "feature_names_in_", None)
    if (width := getattr(fitted, "n_features_in_", None)) is None:
        raise InvalidInput(f"The {type(fitted).__name__} is not fitted. Call its `fit` first.")
    if own is None and names is not None and len(names) != width:
        raise InvalidInput(
            f"The {type(fitted).__name__} was fitted on an array of {width} columns, and the table "
            f"has {len(names)} features. Fit it on a DataFrame, whose columns have names."
        )
    named = names if own is None else list(own)
    sources = [features.InputColumn(name) for name in named or (f"x{n}" for n in range(width))]
    outputs = steps.follow(fitted, [features.Feature(source) for source in sources])
    described = features.as_input(outputs)
    check.compare_outputs(fitted, sources, described)
    if named is not None:
        return described.model_dump(exclude_defaults=True)
    if [f.source for f in outputs] != sources or any(f.codes is not None for f in outputs):
        raise InvalidInput(
            f"The {type(fitted).__name__} does more than scale, so it needs a table with named "
            "columns. Add the rows as a DataFrame, or upload what its `transform` gives."
        )
    return {"mean": [f.mean for f in outputs], "std": [f.std for f in outputs]}
