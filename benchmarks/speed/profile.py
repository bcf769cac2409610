"""Where the time of a ResNet-20's step goes, and what `torch.compile` would save of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.speed.loops import RESNET_20, SGD
from benchmarks.speed.original import Original, as_a_job_would
from benchmarks.speed.plain import PlainLoop
from benchmarks.speed.timing import header, row, seconds_of
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

_STEPS = 3


def _shares(epoch: Callable[[], object]) -> Counter[str]:
    """The milliseconds of a step in convolutions, in BatchNorm, and in everything else."""
    for _ in range(3):  # the profiler's first runs pay for fresh memory
        with torch.profiler.profile() as profiler:
            epoch()
    found = Counter[str]()
    for event in profiler.key_averages():
        kind = next((kind for kind in ("convolution", "batch_norm") if kind in event.key), "other")
        found[kind] += event.self_cpu_time_total / 1000 / _STEPS
    return found


def measure(original: Original, repeats: int) -> None:
    rows = Rows.of(original.dataset, np.arange(_STEPS * SGD.batch_size))
    factory = replace(as_a_job_would(RESNET_20, rows), mixed_precision=False)
    compiled = factory.fresh()
    compiled.network.compile(dynamic=False)
    loops: dict[str, Callable[[], object]] = {
        "Plain": PlainLoop(factory.fresh(), rows, SGD).epoch,
        "The engine": partial(train, factory.fresh(), rows, SGD),
        "With `torch.compile`": partial(train, compiled, rows, SGD),
    }
    first = {name: seconds_of(epoch) for name, epoch in loops.items()}
    seconds = [[seconds_of(epoch) for epoch in loops.values()] for _ in range(repeats)]
    medians = np.median(seconds, axis=0)
    header("Loop", "A step, ms", "Ratio", "Convolutions", "BatchNorm", "The rest", "Start, s")
    for (name, epoch), own in zip(loops.items(), medians, strict=True):
        shares = _shares(epoch)
        row(
            name,
            f"{1000 * own / _STEPS:.0f}",
            f"{medians[0] / own:.2f}",
            *(f"{shares[k] / shares.total():.0%}" for k in ("convolution", "batch_norm", "other")),
            f"{first[name] - own:.0f}",
        )
