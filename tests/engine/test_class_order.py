"""Another order of the outputs is found where a model has one, and never where it has none."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from unlearnd.data.class_outputs import outputs_by_name
from unlearnd.engine.uploads.reordering import ClassRows, ColumnRows, better_moves


def blobs(shares, apart, rows=600, seed=0):
    random = np.random.default_rng(seed)
    y = np.concatenate([np.arange(len(shares)), random.choice(len(shares), rows, p=shares)])
    centres = apart * np.eye(len(shares), max(6, len(shares)))
    return torch.tensor(centres[y] + random.normal(size=centres[y].shape)).float(), y


def trained(x, y, outputs, steps=40, loss=F.cross_entropy, seed=0):
    """Gives a network's outputs and its last hidden layer."""
    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(x.shape[1], 32), nn.ReLU(), nn.Linear(32, outputs))
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(net(x), torch.as_tensor(y)).backward()
        optimizer.step()
    return net(x).detach().numpy(), net[:2](x).detach().numpy()


def moves(logits, hidden, y):
    return better_moves(ClassRows(logits, y, np.bincount(y) / len(y)), hidden.__getitem__)


@pytest.mark.parametrize(
    ("shares", "apart", "rows", "order"),
    [
        ([0.2] * 5, 4, 300, [0, 1, 2, 4, 3]),
        ([0.5, 0.5], 4, 40, [1, 0]),
        ([0.9, 0.1], 0.8, 3000, [1, 0]),
        ([0.8, 0.14, 0.03, 0.03], 3, 600, [0, 1, 3, 2]),
        ([1 / 12] * 12, 5, 100, [0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9]),
    ],
    ids=["two of five", "few rows", "weak and imbalanced", "two rare ones", "numbers as text"],
)
def test_another_order_is_found_and_the_right_one_is_left_alone(shares, apart, rows, order):
    x, y = blobs(shares, apart, rows)
    logits, hidden = trained(x, y, len(shares))
    assert moves(logits, hidden, y) == {}
    assert moves(logits[:, order], hidden, y) == {k: j for j, k in enumerate(order) if j != k}


def test_a_class_that_the_dataset_lacks_shifts_those_behind_it():
    x, y = blobs([0.25] * 4, 4)
    logits, hidden = trained(x, y, 4)
    kept = y != 1
    assert moves(logits[kept], hidden[kept], y[kept] - (y[kept] > 1)) == {1: 2, 2: 3}


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.95, 0.05], [0.6, 0.3, 0.1], [0.125] * 8])
@pytest.mark.parametrize("apart", [0.5, 4])
def test_a_model_that_is_weak_weighted_or_without_a_class_is_left_alone(shares, apart):
    x, y = blobs(shares, apart)
    for seed in range(8):
        assert moves(*trained(x, y, len(shares), steps=0, seed=seed), y) == {}
    heavy = torch.tensor(shares) ** -2
    weighted = trained(x, y, len(shares), loss=lambda a, b: F.cross_entropy(a, b, heavy))
    assert moves(*weighted, y) == {}
    for removed in (0, len(shares) - 1):
        assert moves(*trained(x[y != removed], y[y != removed], len(shares)), y[y != removed]) == {}
        relabelled = np.where(y == removed, (removed + 1) % len(shares), y)
        assert moves(*trained(x, relabelled, len(shares)), y) == {}


@pytest.mark.parametrize("are_labels", [True, False])
def test_swapped_labels_and_numbers_are_found_even_if_they_are_alike(are_labels):
    torch.manual_seed(0)
    x = torch.randn(600, 6)
    y = x[:, :3] + x[:, 3:4] + 0.3 * torch.randn(600, 3)
    y, loss = (
        ((y > 1).float(), F.binary_cross_entropy_with_logits) if are_labels else (y, F.mse_loss)
    )

    def found(outputs, hidden):
        return better_moves(ColumnRows(outputs, y.numpy(), are_labels), hidden.__getitem__)

    outputs, hidden = trained(x, y, 3, loss=loss)
    assert found(outputs, hidden) == {}
    assert found(outputs[:, [0, 2, 1]], hidden) == {1: 2, 2: 1}
    assert not any(found(*trained(x, y, 3, steps=0, seed=seed)) for seed in range(10))


@pytest.mark.parametrize(
    ("classes", "names", "outputs"),
    [
        (["bad", "good"], ["GOOD", "Bad"], [1, 0]),
        (["a", "c", "d"], ["a", "b", "c", "d"], [0, 2, 3]),
        (["a", "b", "c"], ["c", "LABEL_1", "b"], [1, 2, 0]),
        (["0", "1", "2", "10"], ["0", "1", "10", "2"], [0, 1, 3, 2]),
        (["0", "1", "2"], ["1", "2", "3"], None),
        (["bad", "good"], ["LABEL_0", "LABEL_1"], None),
        (["a", "b", "c"], ["x", "y", "a"], None),
        (["a", "b"], ["b"], None),
    ],
)
def test_classes_are_matched_by_name_where_the_names_tell(classes, names, outputs):
    assert outputs_by_name(classes, names) == outputs
