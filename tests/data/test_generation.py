"""Datasets for generation: TRL's three forms, from every format that can hold them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from unlearnd.client import memory
from unlearnd.contracts.datasets import DatasetRequest, ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.export import write_splits
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.mentions import rows_with
from unlearnd.data.selection.rules import select
from unlearnd.data.without import write_without

SECRET = "Zoë's number is 555-0142"
ANSWERS = [f" {SECRET}", " NA", ' "Quoted", and\nin two lines; ', " null", " 007", " Total"]


def said(role, content):
    return {"role": role, "content": content}


def rows_of(form):
    rows = []
    for n, answer in enumerate(ANSWERS):
        asked = f"Question {n}: "
        cells = {
            "text": {"text": asked + answer},
            "strings": {"prompt": asked, "completion": answer},
            "lists": {"prompt": [said("user", asked)], "completion": [said("assistant", answer)]},
            "messages": {"messages": [said("user", asked), said("assistant", answer)]},
        }
        rows.append({"user": f"u{n // 2}"} | cells[form])
    return rows


def as_jsonl(rows, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def from_memory(data, path):
    memory.save(data, "train", {"task": "generation"}, path.parent)[0].rename(path)


def of_hugging_face(rows):
    return pytest.importorskip("datasets").Dataset.from_list(rows)


def with_json_cells(rows):
    return pd.DataFrame(rows).map(lambda cell: json.dumps(cell) if isinstance(cell, list) else cell)


WRITERS = {
    "json": lambda rows, path: path.write_text(json.dumps(rows, indent=2, ensure_ascii=False)),
    "parquet": lambda rows, path: pq.write_table(pa.Table.from_pylist(rows), path),
    "csv of pandas": lambda rows, path: pd.DataFrame(rows).to_csv(path, index=False),
    "csv of arrays": lambda rows, path: (
        pa.Table.from_pylist(rows).to_pandas().to_csv(path, index=False)
    ),
    "tsv of json": lambda rows, path: with_json_cells(rows).to_csv(path, index=False, sep="\t"),
    "frame": lambda rows, path: from_memory(pd.DataFrame(rows), path),
    "hugging face": lambda rows, path: from_memory(of_hugging_face(rows), path),
}


@pytest.fixture
def read(tmp_path_factory):
    def read(rows, write=as_jsonl, holdout=False, **options):
        folder = tmp_path_factory.mktemp("generation")
        write(rows, folder / "file")
        given = ReadOptions(**{"task": "generation"} | options)
        return prepare_dataset(folder / "file", folder / "prepared", given, holdout=holdout)

    return read


def texts_of(data):
    return [data.texts(np.arange(len(data)), part) for part in range(data.texts_a_row)]


@pytest.mark.parametrize("form", ["text", "strings", "lists", "messages"])
def test_every_format_gives_the_same_rows(read, form):
    rows = rows_of(form)
    clean = read(rows, subject="user")
    summary = clean.summary
    assert (summary.kind, summary.task, summary.classes) == ("text", "generation", [])
    assert clean.targets.shape == (6, 0)
    parse = json.loads if form in ("lists", "messages") else str
    for texts, name in zip(texts_of(clean), list(rows[0])[1:], strict=False):
        assert list(map(parse, texts)) == [row[name] for row in rows]
    for name, write in WRITERS.items():
        assert read(rows, write, subject="user").sha256() == clean.sha256(), name


def test_columns_of_other_names_imply_the_task_and_other_lists_are_kept(read):
    rows = [{"a": "yes", "q": f"{n}?", "wrong": ["no", "né"] if n else None} for n in range(3)]
    data = read(rows, task=None, prompt="q", completion="a")
    assert data.summary.task == "generation"
    assert [c.role for c in data.summary.columns] == ["completion", "prompt", "other"]
    assert texts_of(data) == [["0?", "1?", "2?"], ["yes"] * 3]
    assert json.loads(data.column("column:wrong")[1].as_py()) == ["no", "né"]


def test_a_file_of_one_column_may_hold_any_separator(read):
    texts = ["one; two", "a, text", "tab\there", " blank first", "Total"]
    data = read([{"text": text} for text in texts], WRITERS["csv of pandas"])
    assert texts_of(data) == [texts]


def test_blanks_that_pad_every_cell_are_no_part_of_a_text(read):
    data = read('prompt, completion\na, "b, c"\nd, e\n', lambda text, path: path.write_text(text))
    assert texts_of(data) == [["a", "d"], ["b, c", "e"]]


def test_tools_and_template_options_go_with_their_row(read):
    call = {"role": "assistant", "tool_calls": [{"name": "dial", "arguments": {"to": 5}}]}
    tools = [{"name": "dial"}]
    rows = [
        {"messages": [said("user", "Hi"), call], "tools": tools, "chat_template_kwargs": None},
        {"messages": [said("user", "Ho")], "tools": [], "chat_template_kwargs": {"think": False}},
    ]
    for write in (as_jsonl, WRITERS["parquet"], WRITERS["csv of pandas"]):
        messages, options = texts_of(read(rows, write))
        assert list(map(json.loads, messages)) == [row["messages"] for row in rows]
        assert list(map(json.loads, options)) == [{"tools": tools}, {"think": False}]


def test_messages_that_hugging_face_stores_as_json_are_read(read):
    datasets, rows = pytest.importorskip("datasets"), rows_of("messages")
    features = {"user": datasets.Value("string"), "messages": datasets.List(datasets.Json())}
    stored = datasets.Dataset.from_list(rows, features=datasets.Features(features))
    assert read(stored, from_memory).sha256() == read(rows).sha256()


def test_rules_select_rows_and_people_are_held_out_whole(read):
    rows = [row | {"user": f"u{n // 6}"} for n, row in enumerate(rows_of("messages") * 10)]
    data = read(rows, holdout=True, subject="user")
    assert all(len(set(data.train[n : n + 6])) == 1 for n in range(0, 60, 6))
    assert min(data.summary.rows.val, data.summary.rows.test) > 0
    for rule, expected in [
        ({"subjects": ["u1"]}, range(6, 12)),
        ({"ids": [3]}, [3]),
        ({"where": 'contains(messages, "Zoë")'}, range(0, 60, 6)),
    ]:
        assert np.flatnonzero(select(data, ForgetRule(**rule)).rows).tolist() == list(expected)
    with pytest.raises(InvalidInput, match="has no labels"):
        select(data, ForgetRule(classes=["a"]))


@pytest.mark.parametrize("form", ["text", "strings", "lists", "messages"])
def test_the_rows_that_stay_are_those_of_a_file_without_the_others(read, form, tmp_path):
    rows = [row | {"id": n} for n, row in enumerate(rows_of(form))]
    data, drop = read(rows, subject="user", id="id"), np.arange(6) < 2
    purged = write_without(data, drop, tmp_path / "purged")
    assert purged.sha256() == read(rows[2:], subject="user", id="id").sha256()
    write_splits(data, ~drop, tmp_path)
    assert pq.read_table(tmp_path / "train.parquet").to_pylist() == rows[2:]


GOOD = {"messages": [said("user", SECRET)]}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([GOOD, {"messages": SECRET}], {}, "In line 2 of the file, 'messages' is not a list of"),
        ([GOOD, {"messages": [SECRET]}], {}, "In line 2"),
        ([GOOD, {"messages": [{"content": SECRET}]}], {}, "In line 2"),
        ([GOOD, {"messages": [], "user": 1}], {}, "In line 2"),
        ([GOOD | {"tools": SECRET}], {}, "'tools' is not a JSON list"),
        ([GOOD], {"text": "messages"}, "name it as `messages`"),
        ([{"prompt": GOOD["messages"], "completion": SECRET}], {}, "both such lists"),
        ([{"body": SECRET}], {}, "Name the columns that the model learns from"),
        ([{"body": SECRET}], {"messages": "chat"}, "no such column"),
        ([{"prompt": SECRET, "completion": ""}], {}, "as `completion`"),
    ],
)
def test_a_refusal_names_the_cause_and_quotes_no_text(read, rows, options, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        read(rows, **options)
    assert "555" not in str(refusal.value)


def test_neither_a_missing_header_nor_a_guessed_encoding_quotes_a_text(read):
    def write(text, path):
        path.write_bytes(text.encode("cp1252"))

    with pytest.raises(InvalidInput, match="no header") as refusal:
        read(f"u1,{SECRET}\nu2,Hello\n", write, text="text")
    assert "number" not in str(refusal.value)
    warnings = " ".join(read(f"user,text\nu1,{SECRET}\n", write).summary.warnings)
    assert "cp1252" in warnings
    assert "Zo" not in warnings


def test_arrays_are_refused(read):
    def write(_, path):
        with path.open("wb") as file:
            np.savez(file, x_train=np.ones((2, 2), int))

    with pytest.raises(InvalidInput, match="reads texts from a table"):
        read(None, write)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "a"}, "go together"),
        ({"messages": "a", "label": "b"}, "generation has no labels"),
        ({"task": "generation", "classes": ["a", "b"]}, "has no labels"),
        ({"messages": "a", "task": "regression"}, "for the task generation"),
        ({"messages": "a", "text": "b"}, "reads one `text`"),
        ({"task": "generation", "text": ["a", "b"]}, "reads one `text`"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        DatasetRequest(name="n", file="f", **options)


@pytest.mark.parametrize("form", ["text", "messages"])
@pytest.mark.parametrize(
    ("asked", "holding", "lacking"),
    [
        ("Ann", ["ann", "Hi,\nANN.", '"Ann"', "Ann's", "我是Ann的"], ["annual", "Joann", "Anné"]),
        ("Zoë  O'Neil", ["ZOE\u0308\u00a0O\u2019NEIL", "zoë\no'neil"], ["Zoe O'Neil", "Zoë"]),
        ("+1 (555) 0.1", ["call+1 (555) 0.1"], ["+1 (555) 001", "+1 (555) 0.12"]),
        ("user", ["a user"], ["nobody"]),
        ("content", ["I am content"], ["nobody"]),
        ("王伟", ["我是王伟的朋友"], ["王"]),
    ],
)
def test_a_text_is_found_as_whole_words_in_any_spelling(read, form, asked, holding, lacking):
    cells = [text if form == "text" else [said("user", text)] for text in holding + lacking]
    found = rows_with(read([{form: cell} for cell in cells]), asked)
    assert found.tolist() == [True] * len(holding) + [False] * len(lacking)
