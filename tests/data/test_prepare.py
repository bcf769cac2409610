import random

import numpy as np
import pytest

from tests.support import samples
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.requests import ForgetRule
from unlearnd.core.identity.digests import Digester, load
from unlearnd.data.dataset import ROWS_A_BATCH
from unlearnd.data.ingest.prepare import prepare_dataset

X = np.arange(12, dtype=np.float32).reshape(6, 2)
Y = np.array([0, 1, 2, 0, 1, 2])


def test_splits_ids_and_values_are_kept(prepare):
    arrays = {"X_train": X, "y_train": Y, "x_val": X[:1] + 50, "y_val": Y[:1]}
    dataset = prepare(arrays | {"x_test": X[:2] + 99, "y_test": Y[:2], "notes": X})
    assert dict(dataset.summary.rows) == {"train": 6, "val": 1, "test": 2}
    assert dataset.column("id").to_pylist() == [*"012345", "val:0", "test:0", "test:1"]
    assert np.array_equal(dataset.inputs, np.concatenate([X, X[:1] + 50, X[:2] + 99]))
    assert dataset.summary.warnings == ["These arrays were not used: 'notes'."]


@pytest.mark.parametrize(
    "stored",
    [np.asfortranarray(X), X.astype(">f4"), X.astype(np.float16), X.astype(np.int16)],
    ids=["column order", "big-endian", "half", "integers"],
)
def test_an_array_is_read_right_however_it_is_stored(prepare, stored):
    assert prepare({"x_train": stored, "y_train": Y}).inputs.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("shape", "seen"), [((5, 7), [1, 5, 7]), ((5, 7, 3), [3, 5, 7]), ((3, 5, 7), [3, 5, 7])]
)
def test_uint8_arrays_are_pictures(prepare, shape, seen):
    summary = prepare({"x_train": np.ones((6, *shape), np.uint8), "y_train": Y}).summary
    assert (summary.pictures, summary.input_shape) == (True, seen)


@pytest.mark.parametrize(
    ("labels", "classes", "targets", "names"),
    [
        ([0, 3, 1], None, [0, 3, 1], ["0", "1", "2", "3"]),
        ([0.0, 1.0, 1.0], ["no", "yes"], [0, 1, 1], ["no", "yes"]),
        ([[True], [False], [True]], None, [1, 0, 1], ["0", "1"]),
        ([10, 2, 1], None, [2, 1, 0], ["1", "2", "10"]),
        ([-1, 1, -1], None, [0, 1, 0], ["-1", "1"]),
        ([1, 2, 1], ["a", "b"], [0, 1, 0], ["a", "b"]),
        ([1, 2, 1], ["a", "b", "c"], [1, 2, 1], ["a", "b", "c"]),
        ([b"dog", b"cat", b"dog"], None, [1, 0, 1], ["cat", "dog"]),
        (["dog", "cat", "dog"], ["dog", "cat"], [0, 1, 0], ["dog", "cat"]),
    ],
)
def test_labels_become_output_positions(prepare, labels, classes, targets, names):
    dataset = prepare({"x_train": X[:3], "y_train": np.array(labels)}, classes=classes)
    assert (dataset.targets.tolist(), dataset.summary.classes) == (targets, names)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x_train": np.where(X == 7, np.nan, X)}, "x_train holds NaN.* rows 3"),
        ({"x_train": X.astype(float) * 1e300}, "beyond float32"),
        ({"y_train": np.where(Y == 1, np.nan, Y)}, "y_train holds NaN.* rows 1, 4"),
        ({"y_train": Y[:5]}, "same number of rows"),
        ({"y_train": np.eye(3)[Y]}, "argmax"),
        ({"y_train": Y * 0}, "same label"),
        ({"classes": np.array(["a", "b"])}, "label 2 is beyond the 2 classes"),
        ({"x_test": X}, "lacks y_test"),
        ({"x_test": X[:, :1], "y_test": Y}, "same shape"),
        ({"x_test": X, "y_test": Y.astype(str)}, "text in one split"),
        ({"x_train": X.astype(np.uint8)}, "means pictures"),
        ({"x_train": X.astype(object)}, "unpickling"),
        ({"x_train": X.astype(str)}, "must be numbers"),
        ({"x_train": X[:0], "y_train": Y[:0]}, "no rows"),
        ({"id_train": Y}, "repeated ids"),
        ({"id_train": np.arange(6, dtype=np.float32) * 2e7}, "not exactly whole"),
    ],
)
def test_bad_arrays_are_refused_by_name(prepare, change, cause):
    with pytest.raises(InvalidInput, match=cause):
        prepare({"x_train": X, "y_train": Y} | change)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_refused_or_read_right(tmp_path, save):
    path, chance = tmp_path / "data.npz", random.Random(0)
    save(path, x_train=X, y_train=Y)
    whole, refused = path.read_bytes(), 0
    for trial in range(300):
        damaged, place = bytearray(whole), chance.randrange(1, len(whole))
        damaged[place] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged if trial % 4 else whole[:place])
        try:
            dataset = prepare_dataset(path, tmp_path / "prepared")
        except InvalidInput:
            refused += 1
        else:
            assert (dataset.inputs.tolist(), dataset.targets.tolist()) == (X.tolist(), Y.tolist())
    assert refused > 150


def test_a_second_file_gives_the_test_rows(prepare, tmp_path):
    test_file = samples.save(tmp_path, {"x_test": X[:2], "y_test": Y[:2]}, "test.npz")
    summary = prepare({"x_train": X, "y_train": Y}, test_file=test_file).summary
    assert summary.rows.test == 2
    assert summary.warnings == ["2 held-out rows are exact copies of training rows."]


def test_rows_keep_their_keys_across_the_runs_that_a_large_table_is_handled_in(prepare):
    rows = 2 * ROWS_A_BATCH + 5
    arrays = samples.blobs(train=rows, test=8)
    dataset = prepare(arrays)
    assert dataset.column("id").to_pylist()[:rows] == [str(n) for n in range(rows)]
    assert dataset.column("subject").to_pylist()[:rows] == arrays["subject_train"].tolist()
    assert dataset.targets.tolist() == [*arrays["y_train"], *arrays["y_test"]]
    assert dataset.train.tolist() == [True] * rows + [False] * 8
    assert dataset.training_ids_are_positions()

    digester = Digester(b"secret")
    marks = load(digester.of_rows(dataset)).reshape(-1, 3)
    assert (marks[:, 0] == digester.digests("id", dataset.column("id").to_pylist())).all()
    chosen = np.isin(np.arange(len(dataset)), [0, ROWS_A_BATCH, rows - 1])
    of_request = digester.of_request(dataset, ForgetRule(where="x0 > 0"), chosen, by_position=False)
    assert (np.isin(marks[:, 0], load(of_request)) == chosen).all()


def test_ids_that_stand_in_several_splits_are_counted(prepare):
    arrays = {"x_train": X, "y_train": Y, "id_train": np.array([0, 1, 2, 3, 4, 9])}
    for split, ids in (("val", [9, 20, 21]), ("test", [9, 20, 0])):
        arrays |= {f"x_{split}": X[:3] + 50, f"y_{split}": Y[:3], f"id_{split}": np.array(ids)}
    dataset = prepare(arrays)
    assert [warning[:24] for warning in dataset.summary.warnings] == ["4 ids stand in more than"]
    assert not dataset.training_ids_are_positions()


def test_holdout_keeps_a_subjects_rows_together(prepare):
    dataset = prepare(samples.blobs(train=1000, test=0), holdout=True)
    assert dict(dataset.summary.rows) == pytest.approx(
        {"train": 560, "val": 240, "test": 200}, abs=4
    )
    splits = np.array(dataset.column("split").to_pylist()).reshape(-1, 4)
    assert (splits == splits[:, :1]).all()


def test_holdout_splits_subjects_that_are_the_classes(prepare):
    labels = np.arange(100) % 4
    arrays = {"x_train": np.eye(100), "y_train": labels, "subject_train": labels + 70}
    dataset = prepare(arrays, holdout=True)
    assert np.bincount(dataset.targets[dataset.test]).tolist() == [5, 5, 5, 5]


def test_medmnists_names_are_read_and_never_displace_the_usual_ones(prepare):
    theirs = {
        "train_images": X,
        "train_labels": Y[:, None],
        "val_images": X[:2],
        "val_labels": Y[:2],
    }
    dataset = prepare(theirs)
    assert (dataset.summary.rows.val, dataset.targets.tolist()) == (2, [*Y, 0, 1])
    both = prepare(theirs | {"x_train": X[:3], "y_train": Y[:3]})
    assert (len(both), "train_images" in both.summary.warnings[0]) == (3, True)
