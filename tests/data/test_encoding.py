import re
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from tests.support.files import delimited, stored
from unlearnd.contracts.columns import CategoryColumn, Column, NumberColumn
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.features.encoding import encoded, encoding_warnings, fit_columns, plain_columns

columns = TypeAdapter(list[Column]).validate_python
TABLE = """key,who,age,city,home,ward,paid,since,note,y
a,1,30,Lyon,Bern,1,true,1970-01-03,x,0
b,1,?,Bern,Bern,2,false,1970-01-01 12:00,x,1
c,2,50,?,Lyon,-0,true,,x,0
"""


@pytest.fixture(scope="module")
def dataset(read):
    return read(TABLE, label="y", id="key", subject="who", ignore=["note"])


@pytest.mark.parametrize(
    ("items", "inputs"),
    [
        (["ward", "AGE", "paid"], [[1, 30, 1], [2, 0, 0], [0, 50, 1]]),
        ([{"name": "age", "mean": 40, "std": 5}], [[-2], [0], [2]]),
        ([{"name": "age", "mean": 40, "std": 5, "fill": 45}], [[-2], [1], [2]]),
        (["since"], [[2], [0.5], [0]]),
        ([{"name": "city", "categories": ["Bern", "Lyon"]}], [[0, 1], [1, 0], [0, 0]]),
        ([{"name": "city", "categories": ["?", None, "Lyon"]}], [[0, 0, 1], [0, 0, 0], [1, 0, 0]]),
        ([{"name": "city", "categories": ["", None], "unknown": 1}], [[0, 1], [0, 1], [1, 0]]),
        ([{"name": "ward", "categories": [2.0, "0"]}], [[0, 0], [1, 0], [0, 1]]),
        ([{"name": "paid", "categories": [False, "True"]}], [[0, 1], [1, 0], [0, 1]]),
        ([{"name": "since", "categories": ["1970-01-03", ""]}], [[1, 0], [0, 0], [0, 1]]),
        (
            [
                {
                    "name": "city",
                    "categories": ["Bern", "Lyon"],
                    "encoding": "index",
                    "unknown": -1,
                },
                "ward",
                {"name": "home", "categories": ["Lyon", "Bern"]},
            ],
            [[1, 1, 0, 1], [0, 2, 0, 1], [-1, 0, 1, 0]],
        ),
    ],
)
def test_a_model_sees_its_own_encoding(dataset, items, inputs):
    view = encoded(dataset, columns(items))
    assert view.summary.input_shape == [len(inputs[0])]
    assert (view.inputs.shape, len(view.inputs)) == (np.shape(inputs), 3)
    assert view.inputs[np.array([2, 0, 1])].tolist() == [inputs[2], inputs[0], inputs[1]]
    assert (view.inputs[1].tolist(), view.inputs[1].dtype) == (inputs[1], np.float32)
    assert view.inputs[np.arange(0)].shape == (0, len(inputs[0]))
    assert view.targets.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("y", "the dataset's label, and so never a feature"),
        ("key", "the dataset's id"),
        ("note", "is ignored"),
        ("agee", "Did you mean 'age'"),
        ("city", "holds categories"),
        ({"name": "age", "categories": ["old"]}, "lists 'old' for 'age'"),
        ({"name": "city", "categories": ["Bern"], "encoding": "index"}, "In 2 rows.*`unknown`"),
    ],
)
def test_a_column_that_cannot_be_fed_is_refused(dataset, item, cause):
    with pytest.raises(InvalidInput, match=cause):
        encoding_warnings(dataset, columns([item]))


@pytest.mark.parametrize(
    "item",
    [
        {"categories": [1, "1"]},
        {"categories": ["a"], "unknown": 1},
        {"categories": ["a"], "std": 1},
    ],
)
def test_an_unclear_item_is_refused(item):
    with pytest.raises(ValidationError):
        columns([{"name": "x"} | item])


def test_values_without_an_encoding_are_counted(dataset):
    items = ["age", {"name": "city", "categories": ["Bern"]}, {"name": "home", "categories": ["b"]}]
    unmatched, filled, unlisted = encoding_warnings(dataset, columns(items))
    assert ("'home'" in unmatched, "'age'" in filled, "'city' (2 rows)" in unlisted) == (True,) * 3
    assert encoding_warnings(dataset, columns(["ward", {"name": "age", "fill": 0}])) == []


def test_only_a_table_of_numbers_is_passed_as_it_is(read, dataset):
    numbers = read("b,y,a\n1.5,0,2\n3,1,4\n", label="y")
    assert encoded(numbers, plain_columns(numbers)).inputs[:].tolist() == [[1.5, 2], [3, 4]]
    with pytest.raises(InvalidInput, match=r"'city', 'home', 'since' are not numbers.*`input.col"):
        plain_columns(dataset)


def test_a_fitted_encoding_holds_nothing_of_single_people_or_held_out_rows(read):
    def row(n):
        job = "astronaut" if n < 10 else ["baker", "clerk", ""][n % 3]  # one person, ten rows
        pay = 123456 if n < 10 else ""
        return ["train", max(n, 9), f"u{n}@example.org", 5000 + n, job, pay, n % 2 * 20, 7, n % 2]

    held_out = [["test", -n, "", n, "diver", "", 1000, 7, 0] for n in range(1, 9)]
    header = ["part", "who", "mail", "account_id", "job", "pay", "age", "same", "y"]
    content = delimited([header, *map(row, range(100)), *held_out])
    dataset = read(content, label="y", subject="who", split="part")
    assert fit_columns(dataset) == [
        CategoryColumn(name="job", categories=["", "baker", "clerk"]),
        NumberColumn(name="pay"),
        NumberColumn(name="age", mean=10, std=10),
        NumberColumn(name="same", mean=7),
    ]
    without_bakers = np.arange(108) % 3 != 0
    assert fit_columns(dataset, without_bakers)[0].categories == ["", "clerk"]


def test_a_column_adds_a_bounded_number_of_inputs(read):
    rows = [[f"c{n % 300}" if n % 2 else "common", n % 2] for n in range(3000)]
    [fitted] = fit_columns(read(delimited([["code", "y"], *rows]), label="y"))
    assert (fitted.width, "common" in fitted.categories) == (100, True)


def test_the_manuals_function_encodes_as_the_service_does(dataset):
    manual = (Path(__file__).parents[2] / "docs/reference/datasets.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"def encode.*?(?=```)", manual, re.DOTALL)[0], names)
    items = [
        {"name": "age", "mean": 40, "std": 5},
        {"name": "city", "categories": ["", None, "Lyon"]},
        {"name": "home", "categories": ["Lyon"], "encoding": "index", "unknown": 1},
    ]
    shown, table = [column.model_dump() for column in columns(items)], stored(dataset)
    by_manual = [names["encode"]({k: v[row] for k, v in table.items()}, shown) for row in range(3)]
    assert by_manual == encoded(dataset, columns(items)).inputs[:].tolist()
