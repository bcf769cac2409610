"""A fresh start follows the user's own: as their function builds it, or at a scale that fits."""

import pytest
import torch
from torch import nn

from unlearnd.client import Recorder
from unlearnd.client.recipes.starts import with_start_of
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.recipe_fit import check_frozen_stayed
from unlearnd.engine.training.loop import seeded
from unlearnd.graph.trace.describe import describe


class Factors(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(60, 16, padding_idx=0), nn.Embedding(60, 16)
        self.biases, self.head = nn.Embedding(60, 1), nn.Linear(16, 16)
        self.gain = nn.Parameter(torch.full((1,), 2.5))
        nn.init.normal_(self.users.weight[1:], std=0.01)
        nn.init.uniform_(self.items.weight, 0.1, 0.3)
        nn.init.zeros_(self.biases.weight)
        nn.init.orthogonal_(self.head.weight, 2)

    def forward(self, x):
        products = self.head(self.users(x[:, 0])) * self.items(x[:, 1])
        return self.gain * products.sum(1, keepdim=True) + self.biases(x[:, 1])


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(60, 16), nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.words(x).mean(1))


def factory_of(module, tokens=2, **recipe):
    graph = describe(module, (tokens,), 2)
    return ModelFactory(graph, Preprocessing(), (tokens,), 2, Recipe(**{"epochs": 2} | recipe))


def fresh(factory, seed=0):
    with seeded(seed):
        return factory.fresh().network.requires_grad_(False)


def measured_by_the_recorder():
    net = Factors()
    optimizer = torch.optim.SGD(net.parameters())
    with Recorder(net, optimizer, from_scratch=True) as recorder:
        optimizer.step()
    return recorder.recipe(epochs=1, batch_size=1)


@pytest.mark.parametrize("read", [lambda: with_start_of(Factors, {}), measured_by_the_recorder])
def test_each_parameter_is_drawn_as_the_users_code_draws_it(read):
    with seeded(0):
        factory = factory_of(Factors(), **read())
    ours, other = fresh(factory), fresh(factory, 1)
    assert factory.recipe.pretrained_file is None
    assert ours.users.weight[1:].std() == pytest.approx(0.01, rel=0.1)
    assert not ours.users.weight[0].any()
    assert [ours.items.weight.min(), ours.items.weight.max()] == pytest.approx([0.1, 0.3], abs=0.01)
    assert not ours.biases.weight.any()
    assert ours.gain == 2.5
    torch.testing.assert_close(ours.head.weight @ ours.head.weight.T, 4 * torch.eye(16))
    assert not torch.equal(ours.users.weight, other.users.weight)


@pytest.mark.parametrize(
    "change",
    [
        lambda net: nn.init.eye_(net.head.weight),
        lambda net: net.items.weight.data.copy_(torch.arange(960.0).view(60, 16).sin()),
        lambda net: nn.init.sparse_(net.items.weight, 0.8),
    ],
)
def test_a_start_that_no_draw_describes_becomes_the_init(change):
    def build():
        change(net := Factors())
        return net

    with seeded(0):
        expected = build().state_dict()
    torch.testing.assert_close(torch.load(with_start_of(build, {})["init"]), expected)
    assert with_start_of(build, {"init": "file_1"})["start"]["gain"] == {"mean": 2.5}
    with pytest.raises(InvalidInput, match="must be a function"):
        with_start_of(build(), {})


@pytest.mark.parametrize(
    ("tokens", "optimizer", "std"),
    [(2, "adam", 0.03), (2, "sgd", 0.03), (9, "adam", 0.1), (9, "sgd", 1)],
)
def test_the_scale_that_fits_depends_on_the_rows_shape_and_the_optimiser(tokens, optimizer, std):
    factory = factory_of(Words(), tokens, embedding_std="auto", optimizer=optimizer)
    assert fresh(factory).words.weight.std() == pytest.approx(std, rel=0.1)


def test_a_table_of_biases_starts_near_zero():
    ours = fresh(factory_of(Factors(), embedding_std="auto"))
    assert 0 < ours.biases.weight.abs().max() < 0.002
    assert not ours.users.weight[0].any()


def test_a_stored_recipe_draws_what_it_always_drew():
    factory = factory_of(Factors())
    with seeded(0):
        expected = factory.untrained().network.state_dict()
    torch.testing.assert_close(fresh(factory).state_dict(), expected)


def test_layers_that_the_client_took_for_frozen_must_be_those_of_init():
    factory = factory_of(Words(), frozen=["words"], trained_weights=34, init="file_1")
    start, trained = factory.untrained(), factory.untrained()
    with pytest.raises(InvalidInput, match=r"words\.weight.*second optimiser"):
        check_frozen_stayed(factory.recipe, start, trained)
    trained.network.words.weight.data = start.network.words.weight.bfloat16().float()
    check_frozen_stayed(factory.recipe, start, trained)
