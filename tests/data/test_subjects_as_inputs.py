"""A subject column as a model's input, and the maps of ids that owners keep."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import LabelEncoder

from unlearnd.client import input_from_ids
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.features.encoding import encoded, encoding_warnings, fit_columns
from unlearnd.data.selection.rules import twins

RATINGS = "user,film,y\n30,a,0\n10.0,a,1\n20,b,0\n10,b,1\n30,a,1\n"
IDS = pd.Series([30, 10, 20, 10, 30])


def columns(ids, **options):
    return Preprocessing.model_validate(input_from_ids(ids, **options)).columns


@pytest.fixture(scope="module")
def ratings(read):
    return read(RATINGS, label="y", subject="user")


@pytest.mark.parametrize(
    ("known", "positions"),
    [
        ({id: n for n, id in enumerate(IDS.unique(), start=1)}, [1, 2, 3, 2, 1]),
        (IDS.factorize()[1], IDS.factorize()[0]),
        (IDS.astype(float).unique(), IDS.factorize()[0]),
        (IDS.astype("category").cat.categories, IDS.astype("category").cat.codes),
        (LabelEncoder().fit(IDS), LabelEncoder().fit_transform(IDS)),
        ({10: 0, 20: 1, 30: 0}, [0, 0, 1, 0, 0]),
        (None, IDS),
    ],
)
def test_each_kind_of_map_gives_its_owners_positions(ratings, known, positions):
    inputs = encoded(ratings, columns({"film": ["b", "a"], "User": known})).inputs
    assert inputs[:].T.tolist() == [[1, 1, 0, 0, 1], list(positions)]
    assert inputs[2].tolist() == inputs[:][2].tolist()


@pytest.mark.parametrize("known", [IDS, IDS.factorize(), {0: "ann"}, {10, 20}, LabelEncoder(), []])
def test_what_gives_no_positions_is_refused(known):
    with pytest.raises(InvalidInput, match="Give a dict from each id to its position"):
        input_from_ids({"user": known})


def test_an_unlisted_subject_needs_a_position(ratings):
    with pytest.raises(InvalidInput, match="In 1 rows, 'user' has a value"):
        encoding_warnings(ratings, columns({"user": [10, 30]}))
    with_unknown = columns({"user": [10, 30]}, unknown={"user": 2})
    assert encoded(ratings, with_unknown).inputs[:][:, 0].tolist() == [1, 0, 2, 0, 1]


def test_two_spellings_of_a_person_keep_the_positions_that_their_owner_gave_them(read):
    table = read(
        "user,x,y\nAnn@x.org,1,0\nann@x.org,2,1\nANN@x.org,3,1\n", label="y", subject="user"
    )
    listed = columns({"user": ["Ann@x.org", "ann@x.org"]})
    assert encoded(table, listed).inputs[:][:, 0].tolist() == [0, 1, 1]


def test_a_subject_is_an_input_only_where_a_model_names_it(read):
    table = read(
        "user,x,y\n" + "".join(f"{n},{n % 3},{n % 2}\n" for n in range(9)),
        label="y",
        subject="user",
    )
    assert [column.name for column in fit_columns(table)] == ["x"]


def test_another_users_row_is_no_twin_for_a_model_that_reads_users(ratings):
    first = np.arange(5) == 0
    assert np.flatnonzero(twins(ratings, first)).tolist() == [1, 4]
    assert np.flatnonzero(twins(ratings, first, columns({"user": None}))).tolist() == [4]
