"""Finds the rows of the people whom a recommender should no longer know.

It predicts worse for them than for anyone that it knows, and differently for each. So their
training rows can be compared only with their own held-out rows.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import PreparedDataset


class Strangers(NamedTuple):
    """The rows that name someone who has no retained training row, and strata that part them."""

    rows: Mask
    strata: Index


def strangers_in(dataset: PreparedDataset, retain: Index, strata: Index) -> Strangers:
    """Splits the strata, so that the rows of each have the same strangers in the same columns."""
    encoded = pa.concat_arrays(dataset.people).dictionary_encode()
    people = np.asarray(encoded.indices.fill_null(-1)).reshape(-1, len(dataset))
    strangers = np.where(np.isin(people, people[:, retain]), -1, people)
    for column in strangers:
        strata = np.unique(strata * (len(encoded.dictionary) + 1) + column, return_inverse=True)[1]
    return Strangers(np.asarray((strangers >= 0).any(axis=0)), strata)
