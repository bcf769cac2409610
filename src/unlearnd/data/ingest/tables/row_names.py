"""Names the rows of a table that has no `id`: by its DataFrame's index, or else by position."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.datasets import INDEX_COLUMN
from unlearnd.data.dataset import SPLITS
from unlearnd.data.ingest.keys import TRAIN
from unlearnd.data.ingest.tables.spool import Spool


def default_ids(spools: list[Spool], warnings: list[str]) -> pa.Array:
    """Return an id for each row. The spools are in the order of their splits.

    The rows of a held-out file are told from earlier ones by a prefix, as in `test:0`, unless its
    index does that already.
    """
    ids: list[pa.Array] = []
    for split in sorted({spool.source.split for spool in spools}):
        own = [spool for spool in spools if spool.source.split == split]
        names = _names(own)
        is_indexed = any(spool.has_index for spool in own)
        if is_indexed:
            names = _made_distinct(names, warnings)
        if split != TRAIN and (not is_indexed or any(pc.is_in(names, e).true_count for e in ids)):
            names = pc.binary_join_element_wise(SPLITS[split], names, ":")
        ids.append(names)
    return pa.concat_arrays(ids)


def _names(spools: list[Spool]) -> pa.Array:
    pieces, start = [], 0
    for spool in spools:
        if spool.has_index:
            pieces += [b.column(0).dictionary_decode() for b in spool.batches(only=INDEX_COLUMN)]
        else:
            pieces.append(pa.array(start + np.arange(len(spool))).cast(pa.string()))
        start += len(spool)
    return pa.concat_arrays(pieces)


def _made_distinct(names: pa.Array, warnings: list[str]) -> pa.Array:
    """Number the rows that share a name, so that a rule with that name cannot take only one."""
    codes = np.asarray(names.dictionary_encode().indices)
    is_shared = (np.bincount(codes)[codes] > 1) | np.asarray(pc.equal(names, ""))
    if not is_shared.any():
        return names
    order, turns = np.argsort(codes, kind="stable"), np.empty(len(codes), dtype=np.int64)
    turns[order] = 1 + np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    warnings.append(
        f"The index names the rows, and {is_shared.sum()} of them share their name. Their ids are "
        "numbered, as in 7#1 and 7#2. For other ids, reset the index or name a column as `id`."
    )
    numbered = pc.binary_join_element_wise(names, pa.array(turns).cast(pa.string()), "#")
    return pc.if_else(is_shared, numbered, names)
