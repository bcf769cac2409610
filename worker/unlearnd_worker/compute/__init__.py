"""Executes payloads in the child process. No other package of the worker imports torch."""

import pkgutil
from importlib import import_module
from pathlib import Path

import torch

from unlearnd.contracts.errors import UnlearndError
from unlearnd.engine.models.precision import without_tf32
from unlearnd.engine.training import pace
from unlearnd_worker.child import Stages
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.machine import WHAT_TAKES_MEMORY

for _module in pkgutil.iter_modules(__path__):  # each registers its own functions
    import_module(f"{__name__}.{_module.name}")


def execute(
    payload: object, output: Path, device: str, stages: Stages, deadline: float | None = None
) -> object:
    """Executes a payload on the device, writing into `output`, and returns its result.

    A training that cannot end by `deadline`, a time of `time.monotonic`, fails early.
    """
    try:
        with without_tf32(), pace.until(deadline):
            return compute(payload, Workspace(output, device, stages))
    except torch.OutOfMemoryError as error:
        raise UnlearndError(
            f"The job ran out of memory on {device}. {WHAT_TAKES_MEMORY}, or use a larger device."
        ) from error
    except pace.TooSlow as error:
        hours = error.steps / error.steps_a_second / 3600
        raise UnlearndError(
            f"The job was stopped early, since it cannot meet its time limit: its training takes "
            f"{error.steps:,} steps or more, which at the measured {error.steps_a_second:,.2f} a "
            f"second is {hours:,.1f} hours. Lower `epochs`, use a faster device, or raise "
            "UNLEARND_MAX_JOB_SECONDS."
        ) from error
