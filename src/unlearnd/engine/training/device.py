"""Chooses threads, precision and allocator settings for a model on this machine.

The choices never depend on the current load, because they change floating-point results.
"""

import ctypes
import math
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.models.dataflow import flops_per_row, trace
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.loading import open_model
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.rows import Rows

# Below this, threads spend longer waiting for each other than computing.
_FLOPS_A_ROW_FOR_THREADS = 500_000
# Below this, converting to bfloat16 costs about what it saves.
_FLOPS_A_ROW_FOR_BFLOAT16 = 20_000_000
# Below this, activations are small enough for the allocator to reuse them anyway.
_FLOPS_A_ROW_FOR_KEPT_MEMORY = 20_000_000
_USUAL_TOKENS = 16
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's `mallopt`


def open_on_device(spec: ModelSpec, device: str) -> tuple[PreparedDataset, ModelFactory]:
    """Opens a stored model's dataset and factory, and tunes them to this machine."""
    dataset, factory = open_model(spec, device)
    sample = Rows.of(dataset, np.arange(len(dataset))).example()
    return dataset, tuned_to_device(factory, sample, may_mix_precision=spec.may_mix_precision)


def tuned_to_device(
    factory: ModelFactory, sample: Tensor, *, may_mix_precision: bool = True
) -> ModelFactory:
    """Checks the model on `sample`, and gives the factory with its precision chosen.

    It also sets the thread count, the allocator's thresholds and the current GPU, for the whole
    process.
    """
    if factory.device.startswith("cuda:"):  # or pinned memory and `seeded` would use the first GPU
        torch.cuda.set_device(factory.device)
    in_float32 = getattr(factory.architecture, "blocks_in_float32", None)
    if (saved := factory.saved) and saved.adapter and saved.generates and not in_float32:
        saved.adapter.may_keep_bfloat16 = may_mix_precision and _has_bfloat16(factory.device)
    # torch counts the machine's cores, and more threads than a container's quota only stall.
    torch.set_num_threads(int(min(torch.get_num_threads(), cpu_quota())))
    trial = partial(_try_out, factory, sample, may_mix_precision)
    flops, mixed, reads_all = factory.recall(trial, "tuning", may_mix_precision)
    if flops < _FLOPS_A_ROW_FOR_THREADS:
        torch.set_num_threads(1)
    if flops >= _FLOPS_A_ROW_FOR_KEPT_MEMORY:
        _keep_freed_memory()
    return replace(factory, mixed_precision=mixed, reads_every_weight=reads_all)


def _try_out(factory: ModelFactory, sample: Tensor, may_mix: bool) -> tuple[float, bool, bool]:
    """Gives a row's arithmetic, whether to train in bfloat16, and whether all weights are read."""
    model, device = factory.check(sample), factory.device
    measured = sample
    if model.reads_texts:  # or the choices would depend on whose texts these are
        measured = sample.new_full((len(sample), min(_USUAL_TOKENS, sample.shape[1] - 1)), 3)
    flops = flops_per_row(model, measured)
    reads_all = model.built_in or not (
        model.may_hold_unused_weights and trace(model, measured).unused
    )
    worth_it = may_mix and flops >= _FLOPS_A_ROW_FOR_BFLOAT16
    mixed = worth_it and _has_bfloat16(device) and _runs_in_bfloat16(model, sample, device)
    return flops, mixed, reads_all


def _keep_freed_memory() -> None:
    """Stops glibc from returning each batch's activations to the system and faulting them back."""
    with suppress(OSError, AttributeError, TypeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**27)


def _runs_in_bfloat16(model: TaskModel, sample: Tensor, device: str) -> bool:
    """Tries a step in bfloat16 on the device, whose autocast may not unify a network's dtypes."""
    if device.startswith("cuda") and model.recurrent_layers():
        return False  # autocast gives cuDNN's RNNs float16, in which small gradients underflow
    model.mixed_precision = True
    try:
        with seeded(0):
            model.to(device).train().trial_loss(sample.to(device)).backward()
    except RuntimeError:
        return False
    return True


def cpu_quota(cgroups: Path = Path("/sys/fs/cgroup")) -> float:
    """Gives the whole cores that affinity and cgroups allow; infinite if nothing limits them."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf]
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no container, or "max"
            quota, period = map(int, " ".join((cgroups / n).read_text() for n in names).split())
            limits += [max(1, quota // period)] if quota > 0 else []
    return min(limits)


def _has_bfloat16(device: str) -> bool:
    """Tells whether the device has native bfloat16. Emulated, it is slower than float32."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())
