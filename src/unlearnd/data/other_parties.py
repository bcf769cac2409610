"""Warns of columns that hold the subjects' ids, though they are not named as `subject`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.errors import some
from unlearnd.data.dataset import PreparedDataset, person_ids, stored_name

_FEWEST_SHARED = 3


def other_parties_warning(dataset: PreparedDataset) -> list[str]:
    """Name the columns, such as a message's recipient, in which a request would miss a person."""
    others = [c for c in dataset.summary.columns if c.role in ("feature", "other")]
    if not others:
        return []
    known = pa.concat_arrays(dataset.people).drop_null().unique()
    if len(known) < _FEWEST_SHARED:
        return []
    numbers = known.filter(pc.match_substring_regex(known, r"^[1-9]\d{0,14}$")).cast(pa.int64())
    density = len(numbers) / (int(np.ptp(numbers)) + 1) if len(numbers) else 0.0
    types = ("category", "number") if len(numbers) else ("category",)
    others = [column for column in others if column.type in types]
    found = [
        column.name
        for column, values in zip(others, dataset.columns(map(stored_name, others)), strict=True)
        if _names_others(values, dataset.people[0], known, density)
    ]
    if not found:
        return []
    return [
        f"The subjects' ids also stand in {some(found)}, where no request finds them. If a row "
        "belongs to those people too, add the dataset again with a list of columns as `subject`."
    ]


def _names_others(values: pa.Array, own: pa.Array, known: pa.Array, density: float) -> bool:
    """Tell whether a column shares more ids with the subjects than chance explains.

    `density` is the share of the numbers in their range that are ids. Where it is high, any count
    or age is someone's id, so the column must also name most of the subjects.
    """
    if pa.types.is_floating(values.type):
        numbers = np.asarray(values.drop_null())
        if (numbers != np.round(numbers)).any() or (np.abs(numbers) >= 1e15).any():
            return False
        values = values.cast(pa.int64())
    ids = person_ids(values.cast(pa.string()))
    distinct = ids.drop_null().unique()
    shared = pc.is_in(distinct, value_set=known).true_count
    if shared < _FEWEST_SHARED or pc.all(pc.equal(ids, own)).as_py():
        return False
    share = shared / len(distinct)
    return bool(share > 0.1 + 2 * density or (share > 0.8 and 2 * shared > len(known)))
