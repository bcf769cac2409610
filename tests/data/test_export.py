"""The rows that a trainer gets are its owner's, with their own names and types."""

import io
import json
import zipfile
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.data.export import write_splits
from unlearnd.data.ingest.prepare import prepare_dataset


def exported(file, without=(), **options):
    dataset = prepare_dataset(file, file.parent / "dataset", ReadOptions(**options))
    (folder := file.parent / "job").mkdir()
    write_splits(dataset, ~np.isin(np.arange(len(dataset)), without), folder)
    return folder


def test_a_table_comes_back_as_it_was_without_the_removed_rows(tmp_path):
    table = pa.table(
        {
            "visit": ["007", "008", "009", "010"],
            "patient": [11, 11, 12, 13],
            "dose": [0.1, None, 2.5, 1e-7],
            "beds": [1, 2, 3, 4],
            "ward": ["a", "b", "secret", None],
            "insured": [True, False, True, True],
            "day": pa.array([datetime.fromisoformat("2024-01-31")] * 4, pa.timestamp("ms")),
            "returns": [True, False, True, False],
            "part": ["train", "train", "train", "test"],
        }
    )
    pq.write_table(table, tmp_path / "t.parquet")
    roles = {"id": "visit", "subject": "patient", "label": "returns", "split": "part"}

    folder = exported(tmp_path / "t.parquet", without=[2], **roles)

    splits = [pq.read_table(folder / f"{split}.parquet") for split in ("train", "val", "test")]
    assert splits == [table.take([0, 1]), table.slice(0, 0), table.take([3])]
    assert b"secret" not in b"".join(path.read_bytes() for path in folder.iterdir())


def test_rows_without_labels_keep_their_lists_and_words(tmp_path):
    rows = [
        {"who": "a", "word": "?", "tags": [0, 2], "boxes": [[0.5, 1]], "spans": [[0, "X"]]},
        {"who": "b", "word": "so", "tags": [], "boxes": [], "spans": []},
    ]
    rows = [row | {"tokens": [" e\u0301\u00a0", "NA"]} for row in rows]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))

    folder = exported(tmp_path / "t.jsonl", subject="who")

    # No Parquet type holds a list of numbers and texts, so that one stays JSON.
    expected = [row | {"id": n, "spans": json.dumps(row["spans"])} for n, row in enumerate(rows)]
    assert pq.read_table(folder / "train.parquet").to_pylist() == expected


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"x": np.arange(24, dtype=np.uint8).reshape(4, 2, 3), "y": np.array(list("abab"))}, {}),
        ({"x": np.ones((4, 2)), "y": np.float32([0.5, 1, 2, 3])}, {"task": "regression"}),
        ({"x_cat": np.arange(4), "x_num": np.ones((4, 2), "f"), "y": np.arange(4) % 2}, {}),
        ({"x": np.arange(12).reshape(4, 3), "y": np.arange(24).reshape(4, 3, 2)}, {"task": "none"}),
    ],
)
def test_arrays_come_back_under_their_own_names(tmp_path, arrays, options):
    arrays = arrays | {"id": np.arange(10, 14), "subject": np.array(list("ppqr"))}
    np.savez(tmp_path / "a.npz", **{f"{name}_train": values for name, values in arrays.items()})

    folder = exported(tmp_path / "a.npz", without=[1], **options)

    found = np.load(folder / "train.npz")
    assert sorted(found) == sorted(f"{name}_train" for name in arrays)
    for name, values in arrays.items():
        np.testing.assert_array_equal(found[f"{name}_train"], values[[0, 2, 3]], strict=True)
    assert len(np.load(folder / "val.npz")["y_val"]) == 0


def test_pictures_without_labels_come_with_their_metadata(tmp_path):
    rows = [{"path": f"{n}.png", "owner": f"p{n}", "boxes": [[n, 0, 2, 2]]} for n in range(3)]
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as archive:
        archive.writestr("metadata.jsonl", "\n".join(map(json.dumps, rows)))
        for n in range(3):
            Image.new("RGB", (4, 2), (n, 9, 9)).save(picture := io.BytesIO(), "png")
            archive.writestr(f"{n}.png", picture.getvalue())

    found = np.load(exported(tmp_path / "p.zip", [0], task="none", subject="owner") / "train.npz")

    assert found["x_train"][:, 0, 0].tolist() == [[1, 9, 9], [2, 9, 9]]
    assert found["subject_train"].tolist() == ["p1", "p2"]
    assert list(map(json.loads, found["boxes_train"])) == [row["boxes"] for row in rows[1:]]
