"""`layers` confines a method to a part of the network."""

import pytest
import torch
from torch.nn import functional as F

from tests.engine.test_every_method import made_for, on_network, settings
from tests.support import own_models
from tests.support.plain_methods import XR, YR, descend, make, plain, sgd
from tests.support.prerequisites import OF_CLASSIFIERS
from unlearnd.contracts import methods as m
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.experiment.stacked.methods import stack_key
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.work import Meter, counting

WITH_LAYERS = [name for name in OF_CLASSIFIERS if "layers" in m.ALGORITHMS[name].model_fields]


def changed(original, inputs, params):
    model = apply_method(original, inputs, params)[0]
    assert all(weight.requires_grad for weight in model.parameters())
    before, after = original.network.state_dict(), model.network.state_dict()
    return {key for key in before if not torch.equal(before[key], after[key])}


def test_every_method_that_trains_on_from_the_weights_has_it():
    trains = {name for name in OF_CLASSIFIERS if "epochs" in m.ALGORITHMS[name].model_fields}
    assert trains - set(WITH_LAYERS) == {"retrain", "restart_top"}


@pytest.mark.parametrize("name", WITH_LAYERS)
@pytest.mark.parametrize("part", ["head", "first"])
def test_no_other_weight_or_statistic_changes(name, part, tmp_path):
    original, inputs = made_for(name, tmp_path, batch_norm=True)
    first, *_, last = (key.partition(".")[0] for key, _ in original.network.named_parameters())
    layer, expected = ("head", last) if part == "head" else (first, first)
    options = {"epochs": 2, "lr": 0.01, "batch_norm": "train", "freeze_rest": True}
    params = settings(name, layers=[layer], **options)
    if (name, part) == ("transpose", "head"):
        with pytest.raises(InvalidInput, match="these `layers` have none"):
            apply_method(original, inputs, params)
        return
    assert {key.partition(".")[0] for key in changed(original, inputs, params)} == {expected}


def test_the_head_alone_trains_as_in_plain_torch():
    original, inputs = make()
    net = plain(original)
    descend(sgd(net[2].parameters(), 0.1), lambda: F.cross_entropy(net(XR), YR), 5)
    model, _ = apply_method(original, inputs, m.Finetune(lr=0.1, layers="head"))
    torch.testing.assert_close(model.network.state_dict(), net.state_dict())


def test_regrets_layers_are_those_of_its_penalty_unless_the_rest_is_frozen():
    setting = make()
    assert len(changed(*setting, m.Regret(layers=["head"]))) == 4
    assert changed(*setting, m.Regret(layers=["head"], freeze_rest=True)) == {"2.weight", "2.bias"}


def test_the_head_is_found_where_it_is_no_linear_layer():
    assert changed(*on_network(own_models.Tied)[:2], m.Finetune(layers="head")) >= {"prototypes"}


def test_a_layer_that_does_not_exist_is_named_with_those_that_do():
    with pytest.raises(InvalidInput, match=r"'fc'.*'0', '2'.*'head'"):
        apply_method(*make(), m.Finetune(layers=["2", "fc"]))


def test_it_counts_as_less_work_and_runs_alone():
    setting, work = make(), []
    for params in (m.Finetune(epochs=3), m.Finetune(epochs=3, layers="head")):
        with counting(meter := Meter()):
            apply_method(*setting, params)
        work.append(meter.work)
    assert work[0] == pytest.approx(3 * len(XR))
    assert 0.4 * work[0] < work[1] < 0.8 * work[0]
    assert not stack_key(params, setting[1])


def test_it_is_not_written_unless_it_is_set():
    """A released client refuses a parameter that it does not know."""
    for name in set(WITH_LAYERS) - {"regret"}:
        assert "layers" not in m.ALGORITHMS[name]().model_dump()
