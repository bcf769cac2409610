"""Training and inference against plain PyTorch, on a GPU and on the CPU."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.gpu.subjects import SUBJECTS
from tests.support.plain_resnet import ResNet20
from tests.support.small_runs import MLP, RESNET, pictures, points, rows_of, trained
from unlearnd.contracts.architectures import Mlp, Preprocessing, Sequential
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.graph import Graph
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.precision import without_tf32
from unlearnd.engine.training import device as hardware
from unlearnd.engine.training import device_cache
from unlearnd.engine.training import recipe as training
from unlearnd.engine.training.cuda_graph import CudaGraphStep
from unlearnd.engine.training.folding import folded
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train


def as_plain_input(pictures):
    return (torch.tensor(pictures).permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.25


def test_training_and_inference_give_what_a_plain_loop_gives(device):
    data, factory = pictures(256), replace(RESNET, device=device)
    rows, x = rows_of(data, 10, device), as_plain_input(data)
    recipe = Recipe(optimizer="sgd", lr=1e-4, epochs=1, weight_decay=0.01)
    with without_tf32():  # as a job is run
        model = trained(factory, rows, recipe)

    plain = ResNet20()
    with seeded(0):
        plain.load_state_dict(factory.fresh().network.state_dict())
        optimizer = torch.optim.SGD(plain.parameters(), 1e-4, 0.9, weight_decay=0.01)
        for batch in torch.randperm(256).split(64):
            optimizer.zero_grad()
            F.cross_entropy(plain(x[batch]), batch % 10).backward()
            optimizer.step()
    ours = {key: value.cpu() for key, value in model.network.state_dict().items()}
    torch.testing.assert_close(ours, dict(plain.state_dict()), atol=1e-4, rtol=1e-3)

    plain.load_state_dict(ours)
    fast = folded(model, rows.take(torch.arange(4)).x)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())
    torch.testing.assert_close(predict(model, rows), plain.eval()(x), atol=1e-4, rtol=1e-4)


def test_bfloat16_steps_go_the_way_of_float32_ones_and_evaluation_stays_exact(device):
    rows = rows_of(pictures(64), 10, device)
    with seeded(0):
        exact = replace(RESNET, device=device).fresh()
    mixed = copy.deepcopy(exact)
    mixed.mixed_precision = True
    assert torch.equal(predict(mixed, rows), predict(exact, rows))

    def gradient(model):
        model.start_training("frozen")
        x, y, _ = next(rows.in_order(64))
        F.cross_entropy(model(x), y).backward()
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    ours, theirs = gradient(mixed), gradient(exact)
    assert ours.dtype == torch.float32
    assert 0 < (ours - theirs).norm() / theirs.norm() < 0.05


def test_a_batch_that_memory_cannot_hold_is_taken_in_parts(device):
    factory, rows = replace(MLP, architecture=Mlp(), device=device), rows_of(points(), 4, device)
    recipe, sizes = Recipe(optimizer="sgd", lr=0.1, epochs=2), []

    def at_most_20_rows(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 20:
            raise torch.OutOfMemoryError

    with seeded(0):
        model = factory.fresh()
        model.network.register_forward_pre_hook(at_most_20_rows)
        train(model, rows, recipe)
    assert sizes[:4] == [64, 32, 16, 16]
    torch.testing.assert_close(predict(model, rows), predict(trained(factory, rows, recipe), rows))


def test_a_run_that_diverges_is_stopped(device):
    recipe = Recipe(optimizer="sgd", lr=1e20, epochs=1)
    with pytest.raises(Diverged, match="Lower `lr`"):
        trained(
            replace(MLP, architecture=Mlp(), device=device), rows_of(points(), 4, device), recipe
        )


@pytest.mark.parametrize("free_bytes", [10**9, 1000])
def test_inputs_move_to_the_device_after_one_pass_if_they_fit(device, monkeypatch, free_bytes):
    monkeypatch.setattr(device_cache, "_free_bytes", lambda _: free_bytes)
    monkeypatch.setattr(device_cache, "_BYTES_A_COPY", 1000)
    data, index = pictures(50), np.array([49, 3, 17, 3, 0])
    supply, expected = device_cache.DeviceCache(data, device), torch.tensor(data[index])
    for _ in range(11):
        assert torch.equal(supply.take(index).cpu(), expected)
    data[:] = 0
    assert torch.equal(supply.take(index).cpu(), expected) == (free_bytes > data.nbytes)


def test_evaluation_is_in_float32_although_the_process_allows_tf32(gpu):
    data = pictures(16)
    with seeded(0):
        model = replace(RESNET, device=gpu).fresh()
    logits = predict(model, rows_of(data, 10, gpu))
    exact = model.network.cpu().double()(as_plain_input(data).double())
    assert (logits - exact).abs().max() < 3e-5 * exact.abs().max()
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize(("name", "mixed"), [("aliasing", True), ("lstm", False)])
def test_bfloat16_is_tried_on_the_device_and_not_for_cudnns_rnns(gpu, monkeypatch, name, mixed):
    shape, tried, autocast = SUBJECTS[name].arrays()["x_train"].shape[1:], [], torch.autocast
    factory = ModelFactory(Graph(**SUBJECTS[name].architecture()), Preprocessing(), shape, 4)
    monkeypatch.setattr(hardware, "_FLOPS_A_ROW_FOR_BFLOAT16", 1)
    monkeypatch.setattr(torch, "autocast", lambda *a, **k: tried.append(a[0]) or autocast(*a, **k))
    mixed &= torch.cuda.get_device_capability(gpu) >= (8, 0)
    found = hardware.tuned_to_device(replace(factory, device=gpu), torch.ones(2, *shape))
    assert (found.mixed_precision, tried) == (mixed, ["cuda"] * mixed)


@pytest.mark.parametrize(
    ("momentum", "most_rows", "replays"),
    [(0.1, 64, 2 * 6), (None, 64, 0), (0.1, 32, 0)],  # each epoch's last batch is smaller
)
def test_replayed_steps_equal_plain_ones_and_what_cannot_be_recorded_is_not(
    gpu, monkeypatch, limit_memory, momentum, most_rows, replays
):
    layers = [
        {"type": "Linear", "in_features": 8, "out_features": 16},
        {"type": "BatchNorm1d", "num_features": 16, "momentum": momentum},
        {"type": "Linear", "in_features": 16, "out_features": 4},
    ]
    recipe = Recipe(optimizer="sgd", lr=0.01, epochs=2, class_weights=[1, 2, 1, 1])
    factory = replace(MLP, architecture=Sequential(layers=layers), device=gpu, recipe=recipe)
    rows, calls, replay = rows_of(points(), 4, gpu), [], CudaGraphStep.__call__
    limit_memory(in_training=most_rows, in_inference=most_rows)
    plain = trained(factory, rows, recipe)

    monkeypatch.setattr(training, "_FEWEST_REPLAYS", 1)
    monkeypatch.setattr(CudaGraphStep, "__call__", lambda *a: calls.append(1) or replay(*a))
    fast = trained(factory, rows, recipe)
    assert len(calls) == replays
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)
