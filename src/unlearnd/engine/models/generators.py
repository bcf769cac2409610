"""Finds the random generators that a network may draw from."""

import torch


def gpus_in_use() -> list[int]:
    """Lists the GPUs whose generators count beside the CPU's. It never starts CUDA."""
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
