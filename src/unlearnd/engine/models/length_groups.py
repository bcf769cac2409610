"""Divides a batch of texts into groups of similar length, so that little of it is padding."""

import numpy as np
import torch

_TOKENS_A_GROUP, _TOKENS_A_GROUP_ON_A_GPU = 96, 2048


def group_overhead(device: torch.device) -> int:
    """Gives the cost of a further group, which reads all weights again, in tokens."""
    return _TOKENS_A_GROUP if device.type == "cpu" else _TOKENS_A_GROUP_ON_A_GPU


def length_groups(lengths: list[int], overhead: float) -> list[list[int]]:
    """Groups rows so that their padded tokens, and `overhead` for each group, add up to least."""
    order = np.argsort(lengths, kind="stable")
    costs, starts = np.zeros(len(order) + 1), np.zeros(len(order) + 1, dtype=int)
    for end, row in enumerate(order, start=1):
        by_start = costs[:end] + (end - np.arange(end)) * lengths[row] + overhead
        starts[end] = by_start.argmin()
        costs[end] = by_start.min()
    groups, end = [], len(order)
    while end:
        groups.append(order[starts[end] : end].tolist())
        end = starts[end]
    return groups
