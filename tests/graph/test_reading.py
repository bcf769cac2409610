"""A graph is an upload: whatever it holds, it computes on tensors or is refused."""

import copy
from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support import own_models as own
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.graph import Graph
from unlearnd.contracts.layers import LAYER_ARGUMENTS
from unlearnd.contracts.operations import OPERATIONS
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.graph.run.operations import function_of
from unlearnd.graph.run.values import decode, encode
from unlearnd.graph.trace.describe import describe

LINEAR = {"type": "Linear", "in_features": 8, "out_features": 4}


def checked(description):
    factory = ModelFactory(Graph.model_validate(description), Preprocessing(), (8,), 4)
    factory.count_parameters()
    return factory.check(torch.ones(2, 8))


def graph(*steps, **fields):
    steps = [*steps, {"op": "layer", "path": "head", "args": [{"result": 0}]}]
    return {"layers": {"head": LINEAR}, "eval": {"steps": steps, "output": len(steps)}} | fields


def test_a_graph_can_be_written_by_hand_and_every_listed_operation_exists():
    assert checked(graph())(torch.ones(3, 8)).shape == (3, 4)
    assert all(callable(function_of(name)) for name in OPERATIONS)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        (graph({"op": "torch.load", "args": ["weights"]}), "unknown operation"),
        (graph({"op": "attribute.__class__", "args": [{"result": 0}]}), "unknown operation"),
        (graph({"op": "torch.abs", "args": [{"result": 1}]}), "does not come before"),
        (graph({"op": "torch.abs", "args": [{"result": -1}]}), "does not come before"),
        (graph({"op": "torch.zeros", "kwargs": {"dtype": {"dtype": "save"}}}), "unknown form"),
        (graph({"op": "layer", "path": "head.state_dict"}), "`layers` does not list"),
        (graph({"op": "tensor", "path": "head.forward.__globals__"}), "none of its tensors"),
        (graph(tied=[["head.weight", "head.forward"]]), "the model lacks one"),
        (graph(tied=[["head.weight", "head.bias"]]), "not alike"),
        (graph(layers={"head": LINEAR, "train": LINEAR}), "its name is taken"),
        (graph(layers={"head": LINEAR, "_modules.x": LINEAR}), "cannot be built"),
        (graph(tensors={"t": {"kind": "constant", "shape": [9], "data": ""}}), "cannot be built"),
        (graph({"op": "operator.pow", "args": [9, 9**9]}), "not sizes"),
        (graph({"op": "operator.mul", "args": [[0], 10**12]}), "not sizes"),
        (graph({"op": "operator.mod", "args": ["%999999999999d", 1]}), "not sizes"),
        (graph(eval={"steps": [{"op": "math.sqrt", "args": [4]}], "output": 1}), "cannot take"),
    ],
)
def test_what_is_no_computation_on_tensors_is_refused(description, cause):
    with pytest.raises((ValidationError, InvalidInput), match=cause):
        checked(description)


SCALARS = st.none() | st.booleans() | st.integers(-2, 12) | st.floats(-2, 2)
NAMES = st.sampled_from(
    [*sorted(OPERATIONS), *LAYER_ARGUMENTS, "layer", "tensor", "", "head", "encode", "prototypes"]
)
JSON = st.recursive(
    SCALARS | NAMES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["result", "tuple", "slice", "dtype", "dim"]), inner, max_size=2
        )
    ),
    max_leaves=5,
)
SOUND = describe(own.Tied(), (8,), 4).model_dump(mode="json", exclude_defaults=True)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@given(st.data())
def test_a_changed_graph_runs_or_is_refused(data):
    description = copy.deepcopy(SOUND)
    choices = list(places(description))
    container, key = choices[data.draw(st.integers(0, len(choices) - 1))]
    container[key] = data.draw(NAMES if isinstance(container[key], str) else JSON)
    with suppress(ValidationError, InvalidInput):
        assert checked(description)(torch.ones(2, 8)).shape[1] >= 4


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(sorted(OPERATIONS)), st.lists(st.just({"result": 0}) | JSON, max_size=3))
def test_any_operation_on_any_arguments_runs_or_is_refused(op, args):
    with suppress(ValidationError, InvalidInput):
        assert checked(graph({"op": op, "args": args}))(torch.ones(2, 8)).shape == (2, 4)


@given(
    st.recursive(
        SCALARS | st.sampled_from([..., torch.int64, -torch.inf, torch.channels_last, "mean"]),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.builds(slice, inner, inner),
        max_leaves=6,
    )
)
def test_arguments_come_back_as_they_were(argument):
    assert repr(decode(encode(argument, lambda _: None), [], torch.device("cpu"))) == repr(argument)
