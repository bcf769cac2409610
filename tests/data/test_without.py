import io

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support.files import delimited, picture, stored, zipped
from unlearnd.contracts.columns import CategoryColumn
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.selection.rules import twins
from unlearnd.data.without import categories_in, write_without

TABLE = delimited(
    [
        ["key", "who", "code", "age", "part", "y"],
        ["SECRET-1", "SECRET", "SECRET-code", 98765.25, "train", "SECRET-class"],
        ["b", "bo", "1", 2, "train", "no"],
        ["SECRET-2", "SECRET", "1", 3, "test", "no"],
        ["d", "di", "2", "", "test", "yes"],
        ["e", "ed", "1", 2, "train", "yes"],
    ]
)
ROLES = {"label": "y", "id": "key", "subject": "who", "split": "part"}


def arrays():
    file = io.BytesIO()
    np.savez(
        file,
        x_train=np.array([[98765.25], [2], [3], [4], [2]]),
        y_train=np.array(["SECRET-class", "no", "no", "yes", "yes"]),
        id_train=np.array(["SECRET-1", "b", "SECRET-2", "d", "e"]),
        part=np.array(["train", "train", "test", "test", "train"]),
    )
    return file.getvalue()


def pictures():
    shades = {"SECRET-1": 200, "b": 2, "SECRET-2": 3, "d": 4, "e": 2}
    return zipped({f"{k}.png": picture(shade) for k, shade in shades.items()} | {"m.csv": TABLE})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TABLE, ROLES),
        (TABLE, ROLES | {"text": "code"}),
        (arrays(), {"split": "part"}),
        (pictures(), ROLES),
    ],
    ids=["table", "text", "arrays", "pictures"],
)
def test_dropped_rows_leave_no_trace_and_the_others_stay(read, tmp_path, content, options):
    before = read(content, **options)
    drop = np.array(["SECRET" in id for id in stored(before)["id"]])
    kept = np.flatnonzero(~drop)
    after = write_without(before, drop, tmp_path / "after")

    assert stored(after) == {name: [v[n] for n in kept] for name, v in stored(before).items()}
    if before.summary.kind == "text":
        assert after.texts(np.arange(3)) == ["1", "2", "1"]
    else:
        np.testing.assert_array_equal(after.inputs, before.inputs[kept], strict=True)
    assert after.summary.input_shape == before.summary.input_shape
    assert after.summary.classes == after.summary.labels == ["purged-0", "no", "yes"]
    assert dict(after.summary.rows) == {"train": 2, "val": 0, "test": 1}
    assert twins(after, np.array([True, False, False])).tolist() == [False, False, True]

    def traces(dataset):
        path = dataset.folder / "rows.parquet"
        texts = [name for name in pq.read_schema(path).names if name != "target"]
        dictionaries = [
            column.dictionary.to_pylist()
            for chunks in pq.read_table(path, read_dictionary=texts).columns
            for column in chunks.chunks
            if hasattr(column, "dictionary")
        ]
        everything = b"".join(file.read_bytes() for file in dataset.folder.iterdir())
        everything += repr((dictionaries, pq.read_metadata(path).to_dict())).encode()
        return [m for m in (b"SECRET", np.float64(98765.25).tobytes()) if m in everything]

    assert (b"SECRET" in traces(before), traces(after)) == (True, [])


def test_the_categories_of_some_rows_are_found_even_in_columns_that_do_not_fit(read):
    dataset, drop = read(TABLE, **ROLES), np.array([True, False, True, False, False])
    columns = {
        "text": CategoryColumn(name="code", categories=[["1", "SECRET-code"], "2", "never seen"]),
        "number": CategoryColumn(name="Age", categories=["98765.25", "2", "", "no number"]),
        "renamed": CategoryColumn(name="kind", categories=["SECRET-code", "2"]),
        "emptied": CategoryColumn(name="code", categories=[None]),
    }
    dropped, kept = (list(categories_in(dataset, r, columns).values()) for r in (drop, ~drop))
    assert dropped == [{"1", "SECRET-code"}, {"98765.25"}, {"SECRET-code"}, set()]
    assert kept == [{"1", "2"}, {"2"}, {"2"}, set()]


def test_some_row_must_stay(read, tmp_path):
    with pytest.raises(InvalidInput, match="Delete the dataset"):
        write_without(read(TABLE, **ROLES), np.ones(5, dtype=bool), tmp_path)
