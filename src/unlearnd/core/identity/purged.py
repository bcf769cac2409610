"""Keeps digests of a dataset's purged rows, so that a request that names them again is valid."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.requests import ForgetRule
from unlearnd.core.identity import digests
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.people import spellings


def remember(digester: digests.Digester, dataset: PreparedDataset, drop: Mask) -> bytes:
    """Returns each purged id, subject and class as a digest and its number of training rows.

    The pairs of later purges are appended to these.
    """
    counted: list[tuple[digests.Kind, dict[str, int]]] = []
    keys: dict[digests.Kind, list[pa.Array]] = {
        "id": [dataset.column("id")],
        "subject": dataset.people,
    }
    for kind, columns in keys.items():
        in_training = [column.filter(drop & dataset.train) for column in columns]
        trained = pc.value_counts(pa.concat_arrays(in_training).drop_null())
        rows = dict.fromkeys(digests.distinct_in(columns, drop), 0)
        counted.append((kind, rows | {c["values"]: c["counts"] for c in trained.to_pylist()}))
    summary = dataset.summary
    trained = dataset.class_counts(drop & dataset.train)
    classes = {
        name: int(trained[target])
        for target in np.flatnonzero(dataset.class_counts(drop))
        if summary.task == "classification"
        for name in (summary.classes[target], summary.labels[target])
    }
    counted.append(("class", classes))
    pairs = (
        np.stack([digester.digests(kind, rows), np.array([*rows.values()], "<u8")], axis=1)
        for kind, rows in counted
    )
    return b"".join(array.tobytes() for array in pairs)


def named_by(
    digester: digests.Digester, remembered: bytes | None, rule: ForgetRule
) -> dict[str, int]:
    """Returns the rule's names that lost rows to a purge, with their numbers of training rows."""
    names = rule.classes or rule.ids or rule.subjects
    if not remembered or not names:
        return {}
    kind: digests.Kind = "class" if rule.classes else "id" if rule.ids else "subject"
    written = [(each, n) for n in names for each in (spellings(n) if rule.subjects else [n])]
    wanted = digester.digests(kind, (each for each, _ in written))
    counts = _counts(remembered, wanted)
    found: dict[str, int] = {}
    uncounted = dict(counts)  # two spellings of a person must not count their rows twice
    for digest, (_, name) in zip(wanted.tolist(), written, strict=True):
        if digest in counts:
            found[name] = found.get(name, 0) + uncounted.pop(digest, 0)
    return found


def _counts(remembered: bytes, wanted: digests.Digests) -> dict[int, int]:
    pairs = digests.load(remembered).reshape(-1, 2)
    found: dict[int, int] = {}
    for digest, rows in pairs[np.isin(pairs[:, 0], wanted)].tolist():
        found[digest] = found.get(digest, 0) + rows
    return found
