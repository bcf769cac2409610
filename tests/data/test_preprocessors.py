"""A fitted scikit-learn preprocessor, as `input`: the service encodes rows as it does."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

from unlearnd.client import input_from_sklearn
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.features.encoding import encoded, encoding_warnings
from unlearnd.data.without import categories_in

CSV = """age,dose,ward,paid,city,test,race,y
30,1.5,1,True,Lyon,None,?,0
,2,2,False,Bern,>7,Asian,1
50,,2,True,,Norm,Other,0
41,9,,True,Bern,None,Asian,1
67,4,3,False,Oslo,>7,?,0
23,-3,1,True,Bern,Norm,Other,1
35,0,1,False,Lyon,None,Asian,0
99,7,8,True,Rome,>8,Other,1
"""
ROWS = pd.read_csv(io.StringIO(CSV)).drop(columns="y")
SEEN = ROWS[:7]  # the last row has unknown categories
NUMBERS, WORDS = ["age", "dose"], ["city", "test"]


def hot(**settings):
    return pre.OneHotEncoder(**{"handle_unknown": "ignore"} | settings)


def ordinal(**settings):
    return pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, **settings)


def on(columns, *steps):
    return make_column_transformer((make_pipeline(*steps), columns))


@pytest.fixture(scope="module")
def dataset(read):
    return read(CSV, label="y")


def inputs(dataset, fitted, names=None):
    steps = Preprocessing(**input_from_sklearn(fitted, names))
    encoding_warnings(dataset, steps.columns)
    return (encoded(dataset, steps.columns).inputs[:] - (steps.mean or 0)) / (steps.std or 1)


PREPROCESSORS = {
    "usual": ColumnTransformer(
        [
            ("n", make_pipeline(SimpleImputer(strategy="median"), pre.StandardScaler()), NUMBERS),
            ("c", make_pipeline(SimpleImputer(strategy="most_frequent"), hot()), [*WORDS, "race"]),
            ("d", "drop", ["ward"]),
        ],
        remainder="passthrough",
    ),
    "missing is a category": on([*WORDS, "ward", "paid", "race"], hot()),
    "constant": on(WORDS, SimpleImputer(strategy="constant"), hot(drop="first")),
    "own mark": on(["race"], SimpleImputer(missing_values="?", strategy="most_frequent"), hot()),
    "binary": on(["paid", "race"], pre.OneHotEncoder(drop="if_binary")),
    "infrequent": on(["city", "ward"], hot(min_frequency=2)),
    "unknown is infrequent": on(WORDS, hot(max_categories=3, handle_unknown="infrequent_if_exist")),
    "ordinal": on(WORDS, ordinal(encoded_missing_value=-1)),
    "ordinal, imputed": on(WORDS, ordinal(max_categories=2), SimpleImputer(strategy="constant")),
    "scaled codes": make_pipeline(on(WORDS, hot(sparse_output=False)), pre.StandardScaler()),
    "imputed after scaling": on([0, 1], pre.RobustScaler(), SimpleImputer(add_indicator=True)),
    "ranges": on(
        slice("age", "ward"),
        SimpleImputer(),
        make_union(pre.MinMaxScaler((-1, 2)), pre.MaxAbsScaler()),
    ),
    "selected": on(make_column_selector("city|test"), hot(), VarianceThreshold(0.15)),
    "frames": on(NUMBERS, SimpleImputer(), pre.StandardScaler(with_mean=False)).set_output(
        transform="pandas"
    ),
}


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("name", PREPROCESSORS)
def test_the_service_encodes_the_file_as_the_preprocessor_does(dataset, name):
    fitted = PREPROCESSORS[name].fit(SEEN)
    theirs = fitted.transform(ROWS)
    theirs = theirs.toarray() if hasattr(theirs, "toarray") else np.asarray(theirs, float)
    np.testing.assert_allclose(inputs(dataset, fitted), theirs, atol=1e-5)


def test_a_preprocessor_that_was_fitted_on_an_array(dataset):
    array = ROWS[NUMBERS].to_numpy()
    fitted = make_pipeline(SimpleImputer(), pre.MinMaxScaler()).fit(array)
    np.testing.assert_allclose(inputs(dataset, fitted, NUMBERS), fitted.transform(array), atol=1e-6)
    scaler = pre.StandardScaler().fit([[0, 1], [4, 7]])
    assert input_from_sklearn(scaler) == {"mean": [2, 4], "std": [2, 3]}
    with pytest.raises(InvalidInput, match="needs a table with named columns"):
        input_from_sklearn(hot().fit([[1], [2]]))


@pytest.mark.parametrize(
    ("preprocessor", "message"),
    [
        (on(NUMBERS, SimpleImputer(), PCA()), "PCA, which is applied to 'age', 'dose'.*transform"),
        (on(["age"], pre.FunctionTransformer(np.log1p)), r"FunctionTransformer\(log1p\)"),
        (on(["age"], pre.MinMaxScaler(clip=True)), r"MinMaxScaler\(clip=True\)"),
        (make_pipeline(on(WORDS, hot()), LogisticRegression()), r"pipeline\[:-1\]"),
        (on(["paid"], pre.StandardScaler(), hot()), "OneHotEncoder after a scaler"),
        (on(WORDS, ordinal(), SimpleImputer()), "makes of the value '' of 'test'"),
        (
            on(["city"], hot(drop="first", min_frequency=2, handle_unknown="infrequent_if_exist")),
            "makes of the value 'Bern' of 'city'",
        ),
    ],
    ids=range(7),
)
def test_what_cannot_be_expressed_is_refused_by_name(preprocessor, message):
    with pytest.raises(InvalidInput, match=message):
        input_from_sklearn(preprocessor.fit(SEEN, [0, 1] * 3 + [0]))


def test_a_preprocessor_must_be_fitted():
    with pytest.raises(InvalidInput, match="not fitted"):
        input_from_sklearn(on(WORDS, hot()))


def test_a_mark_and_an_empty_cell_at_two_positions_are_a_warning(dataset):
    fitted = on(["race"], SimpleImputer(strategy="most_frequent"), hot()).fit(SEEN)
    columns = Preprocessing(**input_from_sklearn(fitted)).columns
    assert '"missing": []' in encoding_warnings(dataset, columns)[0]


def test_a_purge_takes_one_value_out_of_a_shared_position(dataset):
    [city] = Preprocessing(columns=[{"name": "city", "categories": [["Oslo", "Rome"]]}]).columns
    cleaned = city.without(categories_in(dataset, np.arange(8) == 4, {"city": city})["city"])
    assert cleaned.categories == ["Rome"]
