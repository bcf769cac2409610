"""Exact t-SNE (van der Maaten and Hinton, 2008), which is quick for a few hundred rows."""

import math

import torch
from torch import Tensor

_PERPLEXITY = 25
_STEPS, _EXAGGERATED_STEPS, _EXAGGERATION = 160, 40, 8
_RATE = 50


def project(features: Tensor, start: Tensor | None = None) -> Tensor:
    """Two coordinates a row, from 0 to 1. Projections with one `start` are laid out alike."""
    features = features.double()
    distances = torch.cdist(features, features).square()
    near = _neighbourhoods(distances / distances.max().clamp_min(1e-300)).float()
    points = (_principal_axes(features) if start is None else start - start.mean(0)).float()
    points = points / points.std().clamp_min(1e-12) * 0.1
    velocity = torch.zeros_like(points)
    exaggerated = _EXAGGERATION * near
    for step in range(_STEPS):
        early = step < _EXAGGERATED_STEPS
        gradient = _gradient(points, exaggerated if early else near)
        rate = min(_RATE, len(points) / (4 * _EXAGGERATION)) if early else len(points) / 4
        velocity = (0.5 if early else 0.8) * velocity - rate * gradient
        points = points + velocity
    low, high = points.amin(0), points.amax(0)
    return ((points - low) / (high - low)).nan_to_num(0.5)


def _gradient(points: Tensor, near: Tensor) -> Tensor:
    squares, ones = points.square().sum(1, keepdim=True), torch.ones(len(points), 1)
    # 1 + |a - b|^2 for all pairs, as one product.
    left, right = [points, squares + 1, ones], [-2 * points, ones, squares]
    kernel = (torch.cat(left, 1) @ torch.cat(right, 1).T).reciprocal_().fill_diagonal_(0)
    pull = near.sub(kernel, alpha=1 / float(kernel.sum())).mul_(kernel)
    return 4 * (pull.sum(1, keepdim=True) * points - pull @ points)


def _neighbourhoods(distances: Tensor) -> Tensor:
    """Each row's Gaussian is as wide as gives it the perplexity, found by bisection."""
    rows = len(distances)
    wanted = math.log(max(1.0, min(_PERPLEXITY, (rows - 1) / 3)))
    distances = distances.clone().fill_diagonal_(torch.inf)
    low, high = (torch.full((rows, 1), bound, dtype=distances.dtype) for bound in (-5.0, 30.0))
    for _ in range(11):
        log_precision = (low + high) / 2
        near = (-distances * log_precision.exp()).softmax(1)
        too_wide = torch.special.entr(near).sum(1, keepdim=True) > wanted
        low, high = log_precision.where(too_wide, low), high.where(too_wide, log_precision)
    return (near + near.T) / (2 * rows)


def _principal_axes(features: Tensor) -> Tensor:
    """From the rows' Gram matrix, whose size does not grow with the layer's."""
    centred = features - features.mean(0)
    axes: Tensor = torch.linalg.eigh(centred @ centred.T).eigenvectors[:, -2:]
    return axes.flip(1)
