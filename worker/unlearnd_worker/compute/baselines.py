"""Trains or opens one baseline."""

import time
from pathlib import Path

import numpy as np

from unlearnd.data.arrays import unpack
from unlearnd.engine.audit.figures import accuracies
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.audit.pool import save_fold
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.task import Task
from unlearnd.engine.training import train_from_start
from unlearnd.proof.canonical import file_digest
from unlearnd_worker.compute.workspace import Workspace, partition_of
from unlearnd_worker.orders.deletions import BaselineMade, MakeBaseline


def make_one(order: MakeBaseline, workspace: Workspace) -> BaselineMade:
    upload = order.source if isinstance(order.source, Path) else None
    dataset, blueprint = workspace.open(order.model, upload)
    partition = partition_of(dataset, order.requests)
    task = Task.of(blueprint, dataset, partition)
    if isinstance(order.source, Path):
        (model, layout), seconds = blueprint.load(order.source), None
    else:
        workspace.stages.begin("training")
        began = time.perf_counter()
        model = train_from_start(task, order.source, workspace.stages)
        seconds, layout = time.perf_counter() - began, Layout.of(model.network)
    workspace.stages.begin("evaluating")
    observed = Observed(model, task.retain)
    accuracy = accuracies([observed], partition)
    if order.score_rows is None:
        sha256 = workspace.save_baseline(observed, layout, dataset)
    else:
        fold = np.flatnonzero(unpack(order.score_rows, len(dataset)))
        sha256 = file_digest(save_fold(observed, fold, workspace.output))
    return BaselineMade(sha256, accuracy, seconds)
