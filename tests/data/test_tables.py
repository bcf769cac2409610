"""What a table's columns mean, and what is said where its file leaves a doubt."""

import gzip
import pickle
import re

import numpy as np
import pyarrow as pa
import pytest

from tests.support.files import delimited, parquet, stored, workbook, zipped
from unlearnd.contracts.errors import InvalidInput


def column(values, separator=","):
    return delimited([["x", "y"], *([v, n % 2] for n, v in enumerate(values))], separator)


def said(dataset):
    return " ".join(dataset.summary.warnings)


@pytest.mark.parametrize(
    ("values", "options", "read_as", "warning"),
    [
        (["250.83", "V57", "?", "8"], {}, ["250.83", "V57", None, "8"], "'V57' in line 3"),
        (["None", ">7", "NA"], {}, ["None", ">7", "NA"], ""),
        (["None", "7", "-"], {}, [None, 7, None], "'-', 'None' stood for a missing value"),
        (["01067", "80331"], {}, ["01067", "80331"], "'01067' in line 2 .* lose digits"),
        (["9007199254740993", "1"], {}, ["9007199254740993", "1"], "lose digits"),
        (["01", "12"], {"types": {"X": "number"}}, [1, 12], ""),
        (["1", "2"], {"types": {"x": "category"}}, ["1", "2"], ""),
        (["-999", "5"], {"missing": [-999]}, [None, 5], ""),
        (["?", "null", ""], {"missing": []}, ["?", "null", None], ""),
        (["$5", "$7.50"], {}, ["$5", "$7.50"], "'\\$5' in line 2 of the file is not a number"),
        (["1.5", "2,5"], {}, ["1.5", "2,5"], "mixes decimal points and commas"),
        (["01/02/2024", "03/04/2024"], {}, ["01/02/2024", "03/04/2024"], "day or with the month"),
        (["1.234", "5"], {}, [1.234, 5], ""),
        (["1,234", "5"], {"decimal": "."}, [1234, 5], ""),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5], ""),
        (["", "?"], {}, [None, None], "has no values"),
    ],
)
def test_a_columns_type_follows_from_all_its_values(read, values, options, read_as, warning):
    dataset = read(column(values), label="y", **options)
    assert stored(dataset)["x"] == read_as
    assert re.search(warning, said(dataset))
    assert len(dataset.summary.warnings) == 1 + bool(warning)  # one is for no held-out rows


def test_the_expected_columns_settle_the_separator(read):
    """`csv.Sniffer` finds no separator in the first file, and the comma in the second."""
    assert stored(read("Visits\n\nx;y\n1;a\n2;b\n", label="y"))["x"] == [1, 2]
    dataset = read("1,5;2,5;a\n3,5;4,5;b\n", columns=["x", "z", "y"], label="y")
    assert dataset.inputs.tolist() == [[1.5, 2.5], [3.5, 4.5]]


def test_other_columns_settle_the_decimal_mark(read):
    assert stored(read("a;b;y\n1.234;0,5;0\n7;1;1\n", label="y"))["a"] == [1234, 7]
    assert stored(read("a;b;y\n1.234;0.5;0\n7;1;1\n", label="y"))["a"] == [1.234, 7]
    sheet = workbook(s=[["a", "b", "y"], [1.234, "0,5", 0], [7, "1", 1]])
    assert stored(read(sheet, label="y", decimal=","))["a"] == [1.234, 7]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        ("{}\n", {}, "only empty objects"),
        ("y\na\nb\n", {}, "only one column"),
        (parquet(pa.table({"x": [b"\xff"], "y": [0]})), {}, "'x' of the file holds neither"),
        ("x,y\n", {}, "no rows of data"),
        ("x,y\n1,a\n2,b\n", {"label": None}, "needs `label`"),
        ("x,outcome\n1,a\n", {"label": "outcom"}, "Did you mean 'outcome'"),
        ("1,a\n2,b\n", {}, "no header, name its columns in `columns`"),
        ("1,2,a\n2,3,b\n", {"columns": ["x", "y"]}, "2 names, but line 1 .* 3 cells"),
        ("x,y\n1,a\n2,b\n", {"subject": "who"}, "`subject` names 'who'"),
        ("x,y\n1,a\n2,b\n", {"id": "y"}, "both name 'y'"),
        ("x,y\n1,a\n2,b\n", {"ignore": ["x"]}, "No column is left"),
        ("x,y\n1,a\n2,b\n", {"picture_size": 8}, "Leave out `picture_size`"),
        ("x,y\n1,a\n2,b\n", {"encoding": "rot13"}, "not known"),
        ("x,x,y\n1,1,a\n", {}, "two columns 'x'"),
        ("x,y\n1,a\n\n2,3,b\n", {}, "Line 4 of the file has 3 cells"),
        ("x,z,y\n1,1,a\n2,2", {}, "Line 3 of the file has 2 cells"),
        ('x,y\n"a,b",a\n"c"d,b\n', {}, "Line 3 of the file cannot be read"),
        ("x,y\n1,a\n2,b\n3,\n", {}, "no label in line 4"),
        ("x,y\n1,a\n2,a\n", {}, "same label"),
        ("x,z,y\nkg,cm,-\n1,2,a\n3,4,b\n", {}, "Line 2 of the file has 'kg', 'cm'"),
        ("p,q,r\n1,2,a\n3,4,b\n", {"columns": ["x", "z", "y"]}, "If it is the header"),
        ("n,x,y\na,1,1\nb,2,0\nTotal,3,1\n", {}, "Line 4 .* row of totals"),
        (column(["1", "inf"]), {}, "'inf' in line 3 of the file is beyond float32"),
        (column(["2023-02-30", "2023-02-01"]), {}, "line 2 of the file is no day"),
        (column(["1", "a"]), {"types": {"x": "number"}}, "'a' in line 3 of the file is none"),
        (column(["1,234", "5"]), {}, "'1,234' in line 2 .* decimal mark or a thousands"),
        (column(["1.234", "5"], ";"), {}, "decimal mark or a thousands mark"),
        ("i,x,y\n1,1,a\n2,1,b\n1,1,a\n", {"id": "i"}, "'1' stands in line 2 .* and in line 4"),
        ("i,x,y\n1,1,a\n,1,b\n", {"id": "i"}, "id in line 3 of the file is empty"),
        ("s,x,y\ntrain,1,a\ntset,1,b\n", {"split": "s"}, "split in line 3 .* 'tset'"),
        ("s,x,y\ntest,1,a\ntest,1,b\n", {"split": "s"}, "no training rows"),
        ("x,y\né,a\nö,b\n".encode() + b"\xe9,a\n", {}, "is UTF-8, but line 4 is not"),
        ('{"x": 1, "y": 0}\n{"x": 2, "y"\n', {}, "Line 2 of the file is not a whole JSON"),
        (gzip.compress(column("123").encode(), mtime=0)[:-9], {}, "truncated"),
        (workbook(a=[["x", "y"]]), {"sheet": "b"}, "no sheet 'b', but 'a'"),
        (pickle.dumps([1]), {}, "a pickle"),
        (bytes(range(32)) * 9, {}, "no known format"),
        ("<!DOCTYPE html><p>Not found", {}, "web page"),
        (zipped({"a.doc": "x", "b.doc": "y"}), {}, "without pictures, tables or arrays"),
        ("x,y\n1,a\n2,b\n", {"test": "z,y\n1,a\n"}, "test file lacks the columns 'x'"),
        ("x,y\n1,a\n2,b\n", {"test": "x,y\n1,0\n"}, "which is which in `label_map`"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named(read, content, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content, **{"label": "y"} | options)


@pytest.mark.parametrize(
    ("labels", "options", "targets", "classes"),
    [
        (["0", "2.0", "1"], {}, [0, 2, 1], ["0", "1", "2"]),
        (["0.000000e+00", "2.000000", "1,0"], {}, [0, 2, 1], ["0", "1", "2"]),
        (["0.5", "1.0", "0.5"], {}, [0, 1, 0], ["0.5", "1.0"]),
        (["10", "9", "-1"], {}, [2, 1, 0], ["-1", "9", "10"]),
        (["TRUE", "False", "true"], {}, [1, 0, 1], ["false", "true"]),
        (["None", "NA", "007"], {}, [2, 1, 0], ["007", "NA", "None"]),
        (["0", "1", "0"], {"classes": ["no", "yes"]}, [0, 1, 0], ["no", "yes"]),
        (["0", "1", "0"], {"classes": ["1", "0"]}, [1, 0, 1], ["1", "0"]),
        (["<30", "NO", ">30"], {"label_map": {"<30": "y", ">30": "y"}}, [1, 0, 1], ["NO", "y"]),
    ],
)
def test_labels_become_output_positions(read, labels, options, targets, classes):
    dataset = read(delimited([["x", "y"], *enumerate(labels)]), label="y", **options)
    assert (dataset.targets.tolist(), dataset.summary.classes) == (targets, classes)


def test_a_test_file_with_a_title_and_dotted_labels_is_read_right(read):
    dataset = read(
        "39, State-gov, <=50K\n50, ?, >50K\n\n",
        test="|1x3 Cross validator\n25, Private, >50K.\n38, Private, <=50K.\n",
        columns=["age", "work", "income"],
        label="income",
    )
    assert stored(dataset) == {
        "id": ["0", "1", "test:0", "test:1"],
        "subject": [None] * 4,
        "split": ["train", "train", "test", "test"],
        "label": ["<=50K", ">50K", ">50K", "<=50K"],
        "target": [0, 1, 1, 0],
        "age": [39, 50, 25, 38],
        "work": ["State-gov", None, "Private", "Private"],
    }
    assert "'<=50K.', '>50K.' differ from training labels only in a final dot" in said(dataset)


def test_a_test_file_may_have_another_format_and_column_order(read):
    test = parquet(pa.table({"Y": ["b"], "z": [2.5], "extra": [0], "x": [7]}))
    dataset = read("x;z;note;y\n1;0,5;n;a\n2;1,5;n;b\n", test=test, label="y", ignore=["note"])
    assert dataset.inputs.tolist() == [[1, 0.5], [2, 1.5], [7, 2.5]]
    assert stored(dataset)["note"] == ["n", "n", None]
    assert "Only the test file has 'extra'" in said(dataset)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Hi" she said', "plain ", '"Whole"', ""],
        ['"opens here', "in between", 'closes here"', "last"],
        ["a", '"never closed', "b", "c"],
    ],
)
def test_stray_quotes_swallow_no_rows(read, texts):
    content = "".join(f"{'ab'[n % 2]}\t{text}\n" for n, text in enumerate(texts))
    dataset = read(content, columns=["y", "x"], label="y", text="x")
    assert (dataset.summary.kind, dataset.texts(np.arange(4))) == ("text", texts)
    assert dataset.texts(np.array([3, 0])) == [texts[3], texts[0]]
    assert "read as plain characters" in said(dataset)


def test_what_is_no_row_of_a_headerless_file_does_not_pass_in_silence(read):
    options = {"columns": ["y", "x"], "label": "y", "text": "x"}
    rows = 'a\t"one, ""two"""\t\nb\tthree\t\n' * 20
    dataset = read("Messages\t\t\n" + rows, **options)
    assert (len(dataset), dataset.texts(np.arange(2))) == (40, ['one, "two"', "three"])
    assert "starts at line 2" in said(dataset)
    assert "'v1' stands only in line 1" in said(read("v1\tv2\n" + rows, **options))


def test_a_split_column_and_a_holdout_divide_the_rows(read):
    dataset = read("s,x,y\nTrain,1,a\nvalidation,2,b\ntest,3,a\ntrain,4,b\n", label="y", split="s")
    assert stored(dataset)["split"] == ["train", "val", "test", "train"]
    assert dataset.inputs.tolist() == [[1], [2], [3], [4]]

    rows = [[n // 4, n, n // 4 % 2] for n in range(400)]
    dataset = read(delimited([["who", "x", "y"], *rows]), label="y", subject="who", holdout=True)
    assert dict(dataset.summary.rows) == pytest.approx({"train": 224, "val": 96, "test": 80}, abs=8)
    assert len(set(zip(*map(stored(dataset).get, ("subject", "split")), strict=True))) == 100


def test_nested_values_are_flattened(read):
    lines = '{"u": {"id": 12345678901234567890, "n": 1}, "y": 0}\n{"u": {"id": 2, "n": 3}, "y": 1}'
    dataset = read(lines, label="y", id="u.id")
    assert (stored(dataset)["id"], dataset.inputs.tolist()) == (
        ["12345678901234567890", "2"],
        [[1], [3]],
    )
    table = pa.table({"u": [{"n": 1}, {"n": 3}], "tags": [[1], []], "y": [0, 1]})
    dataset = read(parquet(table), label="y")
    assert (stored(dataset)["u.n"], "'tags' hold lists" in said(dataset)) == ([1, 3], True)


def test_what_could_select_the_wrong_people_is_pointed_out(read):
    rows = [[n, f"1.{n}E+15" if n else "", f"u{n}@example.org", n % 2] for n in range(60)]
    warnings = said(read(delimited([["id", "who", "mail", "y"], *rows]), label="y", subject="who"))
    assert "'id' is not the dataset's `id`" in warnings
    assert "The subject '1.1E+15' in line 3" in warnings
    assert "1 rows have no subject" in warnings
    assert "'id', 'mail' have another value in nearly every row" in warnings
