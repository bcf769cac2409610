"""Rows get the names, the splits and the pixels that their owner's training gave them."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.support.files import parquet, picture, stored, zipped
from unlearnd.client import memory
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.requests import ForgetRule
from unlearnd.core.identity.digests import ids_are_positions
from unlearnd.data.export import write_splits
from unlearnd.data.rotation import as_stored, tagged_rows
from unlearnd.data.selection.rules import select
from unlearnd.data.without import write_without

FRAME = pd.DataFrame({"a": [1.5, 2.5, 3.5, 4.5], "y": [0, 1, 1, 0]})


@pytest.fixture
def add(read, tmp_path):
    def run(data, **options):
        path, implied = memory.save(data, "train", options, tmp_path)
        return read(path.read_bytes(), **options | implied)

    return run


def features(dataset):
    return [column.name for column in dataset.summary.features]


@pytest.mark.parametrize("way", ["frame", "pair", "without pyarrow", "parquet", "arrow"])
@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (pd.RangeIndex(4), [*"0123"]),
        ([2, 0, 3, 1], [*"2031"]),
        (pd.RangeIndex(9, 1, -2), [*"9753"]),
        (pd.Index([*"wxyz"], name="visit"), [*"wxyz"]),
        (pd.MultiIndex.from_product([["p", "q"], [1, 2]]), ["p/1", "p/2", "q/1", "q/2"]),
        ([0, 1, 0, 2], ["0#1", "1", "0#2", "2"]),
    ],
    ids=["plain", "shuffled", "sliced", "named", "levels", "repeated"],
)
def test_a_frames_index_names_its_rows_and_is_no_feature(add, read, monkeypatch, way, index, ids):
    frame = FRAME.set_axis(index)
    if way == "without pyarrow":
        monkeypatch.setattr(memory.tables, "find_spec", lambda name: None)
    if way == "parquet":
        dataset = read(frame.to_parquet(), label="y")
    elif way == "pair":
        dataset = add((frame[["a"]], frame.y))
    else:
        dataset = add(pa.table(frame) if way == "arrow" else frame, label="y")
    assert (stored(dataset)["id"], features(dataset)) == (ids, ["a"])
    assert any("share their name" in text for text in dataset.summary.warnings) == ("0#1" in ids)
    assert ids_are_positions(dataset)  # so a later export's ids must prove to mean the same rows


def test_a_rule_takes_the_rows_that_pandas_shows(add):
    frame = pd.DataFrame({"a": [1, None, 3, 4, 5], "y": [0, None, 1, 1, 0]}).iloc[[4, 1, 0, 3, 2]]
    dataset = add(frame, label="y")
    chosen = select(dataset, ForgetRule(ids=[0, 3])).rows
    assert dataset.inputs[chosen, 0].tolist() == frame.loc[[0, 3], "a"].tolist()


def test_held_out_rows_keep_their_index_unless_it_would_name_training_rows(add):
    apart = add({"train": FRAME[:2], "test": FRAME[2:]}, label="y")
    assert stored(apart)["id"] == [*"0123"]
    again = add({"train": FRAME, "val": FRAME[2:], "test": FRAME[:2]}, label="y")
    assert stored(again)["id"] == [*"0123", "val:2", "val:3", "test:0", "test:1"]


def test_an_id_overrules_the_index_and_frames_among_arrays_give_theirs(add):
    frame = FRAME.set_axis([2, 0, 3, 1])
    assert stored(add(frame, label="y", id=[*"pqrs"]))["id"] == [*"pqrs"]
    assert stored(add((frame[["a"]], frame[["a"]], frame.y)))["id"] == [*"2031"]
    with pytest.raises(InvalidInput, match="index names its rows"):
        add((frame[["a"]].set_axis([0, 0, 1, 2]), frame[["a"]], frame.y))


def test_shards_and_cut_tables_do_not_repeat_a_range(read):
    shards = zipped({f"part-{n}.parquet": FRAME.to_parquet() for n in range(2)})
    assert stored(read(shards, label="y"))["id"] == [*"01234567"]
    cut = pa.table(FRAME.set_axis(pd.RangeIndex(5, 9))).slice(2)
    assert stored(read(parquet(cut), label="y"))["id"] == [*"01"]


@pytest.mark.parametrize("saves", [1, 2, 3, 4])
def test_a_table_that_pandas_saved_again_and_again(read, add, saves):
    frame = FRAME
    for _ in range(saves):
        frame = pd.read_csv(io.StringIO(text := frame.to_csv()))
    clean = read(FRAME.to_csv(index=False), label="y").sha256()
    assert read(text, label="y").sha256() == add(frame, label="y").sha256() == clean


def table(name, words):
    return FRAME.assign(**{name: words}).to_csv(index=False)


def test_a_column_that_is_plainly_the_split_is_taken_for_it(read):
    dataset = read(table("Data Split", ["Train", "test", "train", "validation"]), label="y")
    assert stored(dataset)["split"] == ["train", "test", "train", "val"]
    assert features(dataset) == ["a"]
    files = read(table("part", "train"), test=table("part", "test"), label="y")
    assert (features(files), files.summary.rows.train, files.summary.rows.test) == (["a"], 4, 4)
    texts = read("t,y,split\nhi,0,train\nho,1,train\nha,1,test\n", label="y", text="t")
    assert texts.summary.rows.test == 1


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (table("team", ["training", "dev", "test", "dev"]), {}),
        (table("split", ["train", "train", "val", "val"]), {"test": table("split", "test")}),
        (table("split", ["train", "train", "test", "test"]), {"holdout": True}),
        (table("split", ["train", "train", "holdout", "test"]), {}),
        (table("split", ["train", "train", None, "test"]), {}),
    ],
    ids=["another name", "beside a test file", "with holdout", "another word", "a gap"],
)
def test_a_column_that_may_be_the_split_is_refused_until_it_is_named(read, content, options):
    name = content.splitlines()[0].split(",")[-1]
    with pytest.raises(InvalidInput, match=f"{name!r} holds.*name it as `split`"):
        read(content, label="y", **options)
    options.pop("holdout", None)
    assert features(read(content, label="y", ignore=[name], **options)) == ["a"]
    assert features(read(content, label="y", types={name: "category"}, **options)) == ["a", name]


def test_a_train_among_other_vehicles_is_a_feature(read):
    assert features(read(table("mode", ["train", "bus", "car", "test"]), label="y")) == [
        "a",
        "mode",
    ]


def test_the_split_of_pictures_and_of_arrays_is_not_passed_over(read, prepare):
    pictures = {f"{kind}/{n}.png": picture(n) for kind in "ab" for n in (1, 2)}
    rows = "a/1.png,train\na/2.png,test\nb/1.png,train\nb/2.png,test\n"
    dataset = read(zipped(pictures | {"list.csv": f"path,split\n{rows}"}))
    assert stored(dataset)["split"] == ["train", "test", "train", "test"]
    with pytest.raises(InvalidInput, match="name it as `split`"):
        read(zipped(pictures | {"list.csv": f"path,part\n{rows}"}))
    with pytest.raises(InvalidInput, match="name it as `split`"):
        prepare({"x_train": np.eye(2), "y_train": [0, 1], "split": ["train", "test"]})


@pytest.mark.parametrize("blank", [None, "", " \t", "nan"])
def test_a_text_column_without_any_text_is_refused(add, blank):
    full = FRAME.assign(t=["a", blank, "b", "c"], u="d")
    assert add(full, label="y", text=["t", "u"]).summary.kind == "text"
    for data in (full.assign(u=blank), {"train": full, "test": full.assign(u=blank)}):
        with pytest.raises(InvalidInput, match="text column 'u' is empty in every row"):
            add(data, label="y", text=["t", "u"])


def tagged(orientation, size, format="PNG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    pixels = np.random.default_rng(orientation).integers(256, size=(*size, 3), dtype=np.uint8)
    return picture(pixels, format=format, exif=exif)


@pytest.mark.parametrize(
    ("orientations", "size"),
    [(range(1, 9), (4, 4)), ([1, 3, 6, 1, 1], (6, 4)), ([6, 8, 6, 1], (6, 4))],
    ids=["every tag", "a few sideways", "most sideways"],
)
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_tagged_pictures_are_kept_both_ways_also_through_a_purge(
    read, tmp_path, orientations, size, format
):
    files = [tagged(orientation, size, format) for orientation in orientations]
    dataset = read(zipped({f"{'ab'[n > 0]}/{n}": file for n, file in enumerate(files)}))
    plain = np.stack([Image.open(io.BytesIO(file)) for file in files])
    rows = np.arange(len(files))
    np.testing.assert_array_equal(as_stored(dataset).inputs[rows], plain)
    assert as_stored(dataset).summary.input_shape == [3, *size]
    assert tagged_rows(dataset).tolist() == [orientation > 1 for orientation in orientations]
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(files[1])))
    np.testing.assert_array_equal(dataset.inputs[1], upright)

    write_splits(as_stored(dataset), rows != 1, tmp_path)  # for a trainer
    np.testing.assert_array_equal(np.load(tmp_path / "train.npz")["x_train"], plain[rows != 1])
    left = write_without(dataset, rows == 1, tmp_path / "some")
    np.testing.assert_array_equal(as_stored(left).inputs[rows[:-1]], plain[rows != 1])
    assert not any(plain[1].tobytes() in file.read_bytes() for file in left.folder.iterdir())
    untagged = write_without(dataset, tagged_rows(dataset), tmp_path / "all")
    np.testing.assert_array_equal(as_stored(untagged).inputs[0], plain[~tagged_rows(dataset)][0])


def test_pictures_in_a_table_are_kept_both_ways_and_untagged_ones_once(read):
    files = [tagged(6, (4, 4)), tagged(1, (4, 4))]
    column = [{"bytes": file, "path": None} for file in files]
    dataset = read(parquet(pa.table({"image": column, "y": [0, 1]})), label="y")
    np.testing.assert_array_equal(as_stored(dataset).inputs[0], Image.open(io.BytesIO(files[0])))
    plain = read(zipped({"a/1": files[1], "b/1": files[1]}))
    assert as_stored(plain) is plain
    assert {f.name for f in plain.folder.iterdir()} == {
        "inputs.npy",
        "rows.parquet",
        "summary.json",
    }
