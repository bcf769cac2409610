"""The part of each job that runs in the child process. Only this package imports torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from unlearnd.contracts.errors import UnlearndError
from unlearnd_worker.child import Stages
from unlearnd_worker.compute import baselines, datasets, experiments, models, purge, unlearn
from unlearnd_worker.compute.workspace import Workspace
from unlearnd_worker.orders.datasets import PrepareDataset
from unlearnd_worker.orders.deletions import MakeBaseline, Unlearn
from unlearnd_worker.orders.experiments import Conclude, MakeRuns, MeasureRetrained, TrainBaselines
from unlearnd_worker.orders.models import PrepareModel
from unlearnd_worker.orders.purge import Rewrite

_BY_ORDER: dict[type, Callable[[Any, Workspace], object]] = {
    PrepareDataset: datasets.prepare,
    PrepareModel: models.prepare,
    Unlearn: unlearn.run,
    MakeBaseline: baselines.make_one,
    Rewrite: purge.rewrite,
    TrainBaselines: experiments.train_baselines,
    MeasureRetrained: experiments.measure_retrained,
    MakeRuns: experiments.make_runs,
    Conclude: experiments.sum_up,
}


def carry_out(order: object, output: Path, device: str, stages: Stages) -> object:
    if device == "auto":
        device = "cuda:0" if torch.cuda.is_available() else "cpu"
    try:
        return _BY_ORDER[type(order)](order, Workspace(output, device, stages))
    except torch.OutOfMemoryError as error:
        raise UnlearndError(
            f"The job ran out of memory on {device}. Lower `batch_size`, or use a larger device."
        ) from error
