"""A traced module must be its source."""

import copy
import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from tests.support import own_models as own
from tests.support.plain_resnet import ResNet20
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.graph import Graph
from unlearnd.engine.models.architectures.graph import graph_network
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.graph.run.network import build_tree, runner
from unlearnd.graph.trace.describe import describe


def plain(output):
    return output


def numbers(*shape):
    return torch.randn(6, *shape)


# The class, a batch, its classes, and where its output has the logits.
MODELS = {
    "mlp": (own.Mlp, lambda: numbers(2, 4), 4, plain),
    "resnet": (ResNet20, lambda: numbers(3, 8, 8), 10, plain),
    "dropout cnn": (own.DropoutCnn, lambda: numbers(1, 14, 14), 4, plain),
    "encoder": (own.Encoder, lambda: torch.randint(20, (6, 9)), 4, plain),
    "attention": (own.HandwrittenAttention, lambda: numbers(1, 12, 12), 4, lambda o: o["logits"]),
    "recurrent": (own.Recurrent, lambda: numbers(4, 3), 2, plain),
    "aliasing": (own.Aliasing, lambda: numbers(8), 4, lambda output: output[1]),
    "tied": (own.Tied, lambda: numbers(8), 4, plain),
    "tabular": (own.Tabular, lambda: 5 * torch.rand(6, 4), 4, plain),
    "one layer": (lambda: nn.Linear(8, 4), lambda: numbers(8), 4, plain),
}


@pytest.fixture(scope="module", params=MODELS)
def traced(request):
    make, batch, classes, logits = MODELS[request.param]
    torch.manual_seed(0)
    source = make()
    return source, describe(source, batch().shape[1:], classes), batch, classes, logits


@pytest.mark.parametrize("training", [True, False])
def test_five_training_steps_give_the_sources_outputs_and_weights(traced, training):
    source, graph, batch, _, logits = traced
    source, tree = copy.deepcopy(source), build_tree(graph)
    tree.load_state_dict(source.state_dict(), strict=True)

    def steps(model, run):
        torch.manual_seed(1)
        optimizer, outputs = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9), []
        for _ in range(5):
            optimizer.zero_grad()
            outputs.append(run(model.train(training), batch()))
            (outputs[-1] * torch.randn_like(outputs[-1])).mean().backward()
            optimizer.step()
        return outputs, dict(model.state_dict())

    before = copy.deepcopy(source.state_dict())
    theirs = steps(source, lambda model, x: logits(model(x)))
    torch.testing.assert_close(steps(tree, runner(graph.eval, graph.train)), theirs)
    assert any(not torch.equal(before[key], theirs[1][key]) for key in before)


def test_the_engine_gives_the_sources_probabilities_and_its_own_keys_back(traced, tmp_path):
    source, graph, batch, classes, logits = traced
    x = batch()
    torch.save(source.state_dict(), tmp_path / "weights")
    factory = ModelFactory(graph, Preprocessing(), tuple(x.shape[1:]), classes)
    factory.check(x)
    model, layout = factory.load(tmp_path / "weights")

    output = logits(copy.deepcopy(source).eval()(x.clone())).detach()
    if isinstance(source, own.Recurrent):
        expected = torch.stack([1 - output, output], dim=1)
    else:
        expected = output if isinstance(source, own.Tabular) else output.softmax(1)
    torch.testing.assert_close(model(x).softmax(1), expected)
    alone, features = model.logits_and_features(x[:1])
    torch.testing.assert_close(alone.softmax(1), expected[:1])
    assert len(features) == 1
    assert {len(p) for p in model.output_parameters(classes).values()} in ({classes}, {1})
    torch.testing.assert_close(layout.export(model.network), dict(source.state_dict()))


def test_a_fresh_start_owes_nothing_to_the_modules_weights(traced):
    source, graph, batch, classes, _ = traced
    other = copy.deepcopy(source).train()
    other(batch())
    with torch.no_grad():
        for parameter in other.parameters():
            parameter.add_(1)
    other = describe(other, batch().shape[1:], classes)
    assert other == graph


def test_tracing_leaves_the_module_and_the_random_numbers_alone():
    module = nn.DataParallel(own.Mlp().half().requires_grad_(False)).train()
    state, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        assert "head" in describe(module, (8,), 4).layers
    torch.testing.assert_close(module.state_dict(), state)
    assert module.training
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not hasattr(nn.Linear.forward, "__wrapped__")


def test_a_compiled_part_is_traced_as_the_plain_one():
    plain, partly = own.Mlp(), own.Mlp()
    partly.body = torch.compile(partly.body, backend="eager")
    assert describe(partly, (8,), 4) == describe(plain, (8,), 4)
    assert "body._orig_mod.0.weight" in partly.state_dict()


@pytest.mark.parametrize(
    "ending",
    [lambda z: z.softmax(1), lambda z: torch.log(F.softmax(z, 1)), nn.LogSoftmax(1), torch.sigmoid],
)
def test_a_saturated_ending_still_gives_the_logits(ending, tmp_path):
    class Squashed(nn.Linear):
        def forward(self, x):
            return self.ending(self.inner(x)).view(-1, 4)

    module = Squashed(8, 8)
    module.inner, module.ending = nn.Linear(8, 4), ending
    torch.save(module.state_dict(), tmp_path / "weights")
    factory = ModelFactory(describe(module, (8,), 4), Preprocessing(), (8,), 4)
    x = 1e4 * numbers(8)
    torch.testing.assert_close(factory.load(tmp_path / "weights")[0](x), module.inner(x))


# As the client of release 0686012 made them.
RELEASED = json.loads(Path(__file__).with_name("released_graphs.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_graph_of_the_release_still_gives_its_sources_outputs(name):
    make, batch, _, logits = MODELS[name]
    source, x, network = make(), batch(), graph_network(Graph.model_validate(RELEASED[name]))
    network.module.load_state_dict(source.state_dict(), strict=True)
    for training in (False, True):
        torch.manual_seed(0)
        expected = logits(source.train(training)(x.clone()))
        torch.manual_seed(0)
        output = network.run(network.module.train(training), x)
        torch.testing.assert_close(output.sigmoid() if name == "recurrent" else output, expected)


@pytest.mark.parametrize("name", RELEASED)
def test_the_tensors_that_a_graph_makes_are_on_its_inputs_device(name):
    graph, x = Graph.model_validate(RELEASED[name]), MODELS[name][1]().to("meta")
    tree, run = build_tree(graph).to("meta"), runner(graph.eval, graph.train)
    with OneDevice():
        assert all(run(tree.train(mode), x).is_meta for mode in (True, False))


class OneDevice(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        assert not isinstance(result, torch.Tensor) or result.is_meta, func
        return result


def test_a_recurrent_layer_gives_eval_modes_gradient_from_train_mode_as_cudnn_demands(tmp_path):
    source, x = own.Recurrent().eval(), numbers(4, 3)
    torch.save(source.state_dict(), tmp_path / "weights")
    factory = ModelFactory(describe(source, (4, 3), 2), Preprocessing(), (4, 3), 2)
    model = copy.deepcopy(factory.load(tmp_path / "weights")[0])
    lstm, modes = model.network.lstm, []
    lstm.register_forward_pre_hook(lambda layer, _: modes.append(layer.training))

    model(x).softmax(1)[:, 1].sum().backward()
    source(x).sum().backward()
    torch.testing.assert_close(lstm.weight_ih_l0.grad, source.lstm.weight_ih_l0.grad)
    assert (modes, lstm.training, lstm.dropout) == ([True], False, 0.2)
