"""One table, saved in the ways that people and programs save it."""

import bz2
import csv
import gzip
import json
import lzma
import random
import tracemalloc
import unicodedata
from datetime import date, datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.files import delimited, parquet, stored, tarred, workbook, zipped
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.charset import guess_encoding

HEADER = ["visit id", "patient", "age", "weight", "city", "joined", "member", "note", "outcome"]
ROWS = [
    ["007", 12345678901, 34, 71.5, "Zürich", date(2024, 1, 2), True, "hello, there", "yes"],
    ["7", 2, 51, 1080.25, "São Paulo", date(2024, 3, 14), False, "None", "no"],
    ["7.0", 2, 29, None, "Köln", date(2023, 12, 31), True, 'a "b"; c', "no"],
    ["x", 3, -4, 0.125, None, date(2023, 2, 3), False, "two\nlines", "yes"],
]
OPTIONS = {"label": "outcome", "id": "visit id", "subject": "patient"}
CLEAN = delimited([HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
LINES = "".join(json.dumps(record, default=str) + "\n" for record in RECORDS)


def rewritten(column, write, separator=","):
    at = HEADER.index(column)
    rows = [[write(c) if n == at and c is not None else c for n, c in enumerate(r)] for r in ROWS]
    return delimited([HEADER, *rows], separator)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "semicolons": delimited([HEADER, *ROWS], ";"),
    "tabs": delimited([HEADER, *ROWS], "\t"),
    "bars": delimited([HEADER, *ROWS], "|"),
    "all quoted": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "quotes after backslashes": CLEAN.replace('""b""', '\\"b\\"'),
    "details that name the label": "Target,outcome\nRows,4\n" + CLEAN,
    "blanks after commas": CLEAN.replace("Zürich,", " Zürich , ").replace(',"a', ', "a'),
    "Windows line ends": delimited([HEADER, *ROWS], end="\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r").replace("two\r", "two\n"),
    "no last line end": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "BOM before a quote": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": delimited([HEADER, *ROWS], "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "no-break blanks": CLEAN.replace("o P", "o\u00a0P"),
    "header in capitals": delimited([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "header with underscores": CLEAN.replace("visit id", "Visit_ID"),
    "title": "Visits, by outcome\n\n" + CLEAN,
    "export details": delimited([["Sorted by", "outcome"], [""] * 9, HEADER, *ROWS]),
    "title above semicolons": "Visits, by outcome\n\n" + delimited([HEADER, *ROWS], ";"),
    "sep line": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "group names": delimited([["who", "", "", "what", "", "", "", "", ""], HEADER, *ROWS]),
    "empty rows": delimited([HEADER, ROWS[0], [], ["  "], *ROWS[1:], [""] * 9, []]),
    "header again": delimited([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "separator at the end": delimited([[*row, ""] for row in (HEADER, *ROWS)]),
    "index column": delimited([["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))]),
    "decimal comma": rewritten("weight", lambda x: str(x).replace(".", ","), ";"),
    "thousands points": rewritten("weight", german, ";"),
    "thousands commas": rewritten("weight", "{:,}".format),
    "thousands blanks": rewritten("weight", lambda x: german(x).replace(".", "\u00a0"), ";"),
    "exponents": rewritten("weight", "{:E}".format),
    "whole numbers with a point": rewritten("age", float),
    "signs": rewritten("age", lambda x: f"{x:+}".replace("-", "\u2212")),
    "truth in capitals": rewritten("member", lambda x: str(x).upper()),
    "day first": rewritten("joined", "{:%d/%m/%Y}".format),
    "month first": rewritten("joined", lambda x: f"{x.month}/{x.day}/{x.year}"),
    "dates with dots": rewritten("joined", "{:%d.%m.%Y}".format),
    "dates with a zone": rewritten("joined", "{:%Y-%m-%d}T02:00:00+02:00".format),
    "marks for missing": CLEAN.replace(",29,,", ",29,NA,").replace("0.125,,", "0.125,?,"),
    "spreadsheet error": CLEAN.replace(",29,,", ",29,#DIV/0!,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"a/data.csv": CLEAN, "__MACOSX/a/._data.csv": "x"}),
    "tar.gz": tarred({"data.csv": CLEAN.encode()}, "gz"),
    "JSON Lines": LINES,
    "JSON Lines from Windows": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "JSON without nulls": LINES.replace('"weight": null, ', "").replace('"city": null, ', ""),
    "JSON list": json.dumps(RECORDS, default=str, indent=2),
    "Parquet": parquet(pa.Table.from_pylist(RECORDS), row_group_size=3),
    "Parquet from pandas": parquet(
        pa.Table.from_pylist([r | {"patient": float(r["patient"])} for r in RECORDS])
        .set_column(3, "weight", pa.array([71.5, 1080.25, float("nan"), 0.125], pa.float32()))
        .set_column(4, "city", pa.array([row[4] for row in ROWS]).dictionary_encode())
        .append_column("__index_level_0__", pa.array([4, 5, 8, 9]))
    ),
    "xlsx": workbook(data=[HEADER, *ROWS]),
    "xlsx with a cover and margins": workbook(
        cover=[["About"]], empty=[], data=[["Visits"], [], *([None, *r] for r in (HEADER, *ROWS))]
    ),
}


@pytest.fixture(scope="module")
def clean(read):
    return read(CLEAN, **OPTIONS)


def test_the_clean_file_is_read_right(clean):
    assert stored(clean) == {
        "id": ["007", "7", "7.0", "x"],
        "subject": ["12345678901", "2", "2", "3"],
        "split": ["train"] * 4,
        "label": ["yes", "no", "no", "yes"],
        "target": [1, 0, 0, 1],
        "age": [34, 51, 29, -4],
        "weight": [71.5, 1080.25, None, 0.125],
        "city": ["Zürich", "São Paulo", "Köln", None],
        "joined": [datetime.fromisoformat(str(row[5])) for row in ROWS],
        "member": [True, False, True, False],
        "note": ["hello, there", "None", 'a "b"; c', "two\nlines"],
    }
    assert [(c.role, c.type, c.missing) for c in clean.summary.columns] == [
        ("id", "text", 0),
        ("subject", "text", 0),
        ("feature", "number", 0),
        ("feature", "number", 1),
        ("feature", "category", 1),
        ("feature", "date", 0),
        ("feature", "boolean", 0),
        ("feature", "category", 0),
        ("label", "category", 0),
    ]
    assert (clean.summary.kind, clean.summary.input_shape) == ("table", [6])
    assert dict(clean.summary.class_rows["yes"]) == {"train": 2, "val": 0, "test": 0}
    assert {path.name for path in clean.folder.iterdir()} == {
        "inputs.npy",
        "rows.parquet",
        "summary.json",
    }


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_dataset(read, clean, name):
    dataset = read(VARIANTS[name], **OPTIONS)
    assert dataset.summary.classes == clean.summary.classes
    assert dataset.sha256() == clean.sha256()


@pytest.mark.parametrize("header", [[], [HEADER]])
def test_columns_name_a_file_without_a_header(read, clean, header):
    content = delimited([["|a title"], *header, *ROWS])
    assert read(content, columns=HEADER, **OPTIONS).sha256() == clean.sha256()


def test_batches_do_not_change_what_is_read(read, clean, monkeypatch):
    monkeypatch.setattr("unlearnd.data.ingest.tables.raw._MOST_ROWS_A_BATCH", 1)
    monkeypatch.setattr("unlearnd.data.delimited.textfile._CHUNK", 7)
    for name in ("thousands points", "day first", "JSON list", "Parquet", "xlsx"):
        assert read(VARIANTS[name], **OPTIONS).sha256() == clean.sha256(), name


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Málaga", "Besançon", "Århus", "£5 “ok”"]),
        ("cp1252", ["£5 each", "à côté", "è più", "5€ off"]),
        ("cp1252", ["Núñez", "Ibáñez", "Álvarez", "Smith"]),
        ("cp1251", ["Москва", "Новосибирск", "Казань", "Самара"]),
        ("cp950", ["臺北市", "陳志明", "林美玲", "張家豪"]),
        ("cp932", ["東京都の天気", "おおさかです", "よこはま市", "さっぽろ市"]),
    ],
)
def test_windows_encodings_are_found_and_said(read, encoding, words):
    content = delimited([["city", "y"], *zip(words, "abab", strict=True)]).encode(encoding)
    dataset = read(content, label="y")
    assert stored(dataset)["city"] == words
    assert f"read as {encoding}" in dataset.summary.warnings[0]


def test_many_accented_words_tell_central_european_from_western(read):
    stems = ["Wiśniew", "Dąbrow", "Kozłow", "Ziółkow", "Pawłow", "Mało", "Żukow", "Łęc", "Gór"]
    words = [stem + end for stem in stems for end in ("ski", "ska", "scy", "skie", "skiej", "skim")]
    content = delimited([["name", "y"], *([word, n % 2] for n, word in enumerate(words))])
    assert stored(read(content.encode("cp1250"), label="y"))["name"] == words


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_first_accent_is_found_in_bounded_memory(tmp_path, encoding):
    path = tmp_path / "late.csv"
    path.write_bytes((("x" * 999 + "\n") * 8000 + "José,Zürich\n").encode(encoding))
    guess_encoding(path.open("rb"))  # chardet loads its models on first use
    tracemalloc.start()
    guess = guess_encoding(path.open("rb"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (guess.encoding, list(guess.lines)) == (encoding, [8001])
    assert peak < 2_000_000


def test_a_given_encoding_beats_the_guess_but_not_a_byte_order_mark(read):
    content = "x,y\nŁódź,a\nb,b\n"
    for saved in ("cp1250", "utf-8-sig", "utf-16"):
        dataset = read(content.encode(saved), label="y", encoding="cp1250")
        assert stored(dataset)["x"] == ["Łódź", "b"]
        assert "read as" not in " ".join(dataset.summary.warnings)


TEXTS = st.text(st.sampled_from("ab ,;\t\"'\n|é\\"), max_size=8).map("<{}>".format)


@settings(max_examples=60)
@given(st.lists(TEXTS, min_size=2, max_size=5), st.sampled_from(",;\t|"))
def test_any_quoted_text_comes_back(read, texts, separator):
    rows = [[text, "ab"[n % 2]] for n, text in enumerate(texts)]
    dataset = read(delimited([["x", "y"], *rows], separator), label="y", text="x")
    assert dataset.texts(range(len(dataset))) == texts


@pytest.mark.parametrize("name", ["tabs", "gzip", "zip", "JSON Lines", "Parquet", "xlsx"])
def test_a_damaged_file_never_crashes_the_reader(read, name):
    whole, chance, refused = VARIANTS[name], random.Random(0), 0
    whole = whole.encode() if isinstance(whole, str) else whole
    for trial in range(60):
        damaged, place = bytearray(whole), chance.randrange(len(whole))
        damaged[place] ^= 1 << chance.randrange(8)
        try:
            read(bytes(damaged if trial % 3 else whole[:place]), limit=10**8, **OPTIONS)
        except InvalidInput:
            refused += 1
    assert refused >= 15
