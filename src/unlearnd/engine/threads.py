"""How many CPU threads a model should get."""

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from unlearnd.engine.classifier import Classifier

# Below this, threads spend longer waiting for each other than computing.
_FLOPS_A_ROW_FOR_THREADS = 500_000


def fit_threads(model: Classifier, sample: Tensor) -> None:
    """Goes by the model alone, never by the machine's load: sums depend on the thread count."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(sample)
    if counter.get_total_flops() / len(sample) < _FLOPS_A_ROW_FOR_THREADS:
        torch.set_num_threads(1)
