"""python -m benchmarks.stacked: fine-tuning runs on moons, stacked and in a plain PyTorch loop."""

import argparse
import copy
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.thesis.planes import BATCH_SIZE, Study
from unlearnd.contracts.methods import Finetune
from unlearnd.engine.experiment.stacked.methods import apply_stacked
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.training.vectors import flat


def plain_run(original: nn.Module, x: Tensor, y: Tensor, params: Finetune, seed: int) -> nn.Module:
    """With none of the engine's code, and the rows in memory."""
    torch.manual_seed(seed)
    network = copy.deepcopy(original).train()
    optimizer = torch.optim.Adam(network.parameters(), params.lr)
    for _ in range(params.epochs):
        for batch in torch.randperm(len(x)).split(params.batch_size):
            optimizer.zero_grad()
            F.cross_entropy(network(x[batch]), y[batch]).backward()
            optimizer.step()
    return network


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=1000)
parser.add_argument("--plain-runs", type=int, help="time only so many, and scale; by default all")
options = parser.parse_args()
runs, plain_runs = options.runs, min(options.plain_runs or options.runs, options.runs)

torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder:
    study = Study("moons", "full", Path(folder))
    original, inputs = study.original, study.case.inputs
    params = Finetune(optimizer="adam", lr=1e-3, epochs=study.epochs, batch_size=BATCH_SIZE)
    x, y, _ = next(inputs.retain.in_order(len(inputs.retain)))

    began = time.perf_counter()
    stack = Stack(original, range(runs))
    apply_stacked(stack, inputs, [params] * runs)
    stacked_seconds = time.perf_counter() - began

    began = time.perf_counter()
    networks = [plain_run(original.network, x, y, params, seed) for seed in range(plain_runs)]
    plain_seconds = (time.perf_counter() - began) * runs / plain_runs

plain = torch.stack([flat(network.parameters()) for network in networks])
apart = (stack.weights.detach()[:plain_runs] - plain).norm(dim=1)
moved = (plain - flat(original.parameters())).norm(dim=1)
scaled = f" (scaled from {plain_runs} runs)" if plain_runs < runs else ""
print(f"{runs} runs of {params.epochs} epochs on {len(x)} rows, on one thread")
print(f"Plain loop: {plain_seconds:.1f} s{scaled}")
print(f"Stacked: {stacked_seconds:.1f} s, {plain_seconds / stacked_seconds:.0f} times faster")
print(
    f"A run's weights move by {moved.median():.1e}; they end {apart.median():.1e} apart (medians)"
)
