"""The optimiser `muon`, and where `auto` chooses it."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from tests.engine.test_restart_top import setting
from unlearnd.contracts.architectures import CifarResnet, Mlp
from unlearnd.contracts.methods import Finetune, Retrain
from unlearnd.engine.experiment.stacked.methods import stack_key
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.muon import Muon, orthogonalised
from unlearnd.engine.training.short_recipe import short_recipe


@pytest.mark.parametrize("shape", [(8, 72), (72, 8), (16, 16)])
def test_orthogonalising_is_the_papers_iteration(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    x = matrix / matrix.norm()
    for _ in range(5):
        x = 3.4445 * x - 4.775 * x @ x.T @ x + 2.0315 * x @ x.T @ x @ x.T @ x
    assert torch.allclose(orthogonalised(matrix), x, atol=2e-3)


@pytest.mark.parametrize("value", [0.0, 1e-20, 1.0, 1e12])
def test_a_gradient_of_rank_one_or_none_gives_a_bounded_step(value):
    assert torch.linalg.matrix_norm(orthogonalised(torch.full((64, 576), value)), 2) < 1.3


def test_kernels_take_an_orthogonal_step_and_the_rest_follows_adamw():
    with seeded(0):
        kernel = nn.Parameter(torch.randn(8, 4, 3, 3).to(memory_format=torch.channels_last))
        others = [nn.Parameter(torch.randn(s)) for s in [(8,), (5, 8), (8, 1, 3, 3), (1, 9, 4)]]
        copies = [nn.Parameter(weight.detach().clone()) for weight in others]
        kernel.grad = torch.randn_like(kernel)
        for weight, copy in zip(others, copies, strict=True):
            weight.grad = copy.grad = torch.randn_like(weight)
    before, gradient = kernel.detach().clone(), kernel.grad
    Muon([kernel, *others], 0.01, 0.5).step()
    torch.optim.AdamW(copies, 0.01, weight_decay=0.5).step()

    step = (0.995 * before - kernel).flatten(1) / (0.6 * 0.01 * 6)
    assert torch.allclose(step, orthogonalised(gradient.flatten(1)), atol=1e-3)
    assert kernel.grad is gradient
    assert all(torch.allclose(a, b, atol=1e-6) for a, b in zip(others, copies, strict=True))


@pytest.mark.parametrize(
    ("architecture", "recipe", "expected"),
    [
        (CifarResnet(), {"batch_size": 512}, ("muon", 0.004)),
        (CifarResnet(), {"batch_size": 512, "optimizer": "adamw", "lr": 3e-4}, ("muon", 6e-4)),
        (CifarResnet(), {"batch_size": 2}, ("adam", 0.004)),
        (CifarResnet(), {"batch_size": 512, "optimizer": "rmsprop"}, ("rmsprop", 0.1)),
        (Mlp(hidden=[8]), {"batch_size": 512}, ("adam", 0.004)),
    ],
)
def test_a_short_training_uses_muon_where_it_costs_little(architecture, recipe, expected):
    model, inputs = setting(architecture)
    factory = replace(inputs.factory, recipe=inputs.factory.recipe.model_copy(update=recipe))
    short, step_cost = short_recipe(model, replace(inputs, factory=factory))
    assert (short.optimizer, short.lr) == expected
    assert 1 < step_cost < 4 / 3 if short.optimizer == "muon" else step_cost == 1


def test_runs_with_muon_are_not_stacked():
    inputs = setting(CifarResnet())[1]
    assert stack_key(Finetune(), inputs)
    assert stack_key(Finetune(optimizer="muon"), inputs) is None
    recipe = inputs.factory.recipe.model_copy(update={"optimizer": "muon"})
    inputs = replace(inputs, factory=replace(inputs.factory, recipe=recipe))
    assert stack_key(Retrain(), inputs) is None
