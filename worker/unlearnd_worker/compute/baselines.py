"""Trains or opens one baseline."""

import time
from pathlib import Path

from unlearnd.engine.audit.figures import accuracies
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.task import Task
from unlearnd.engine.training import train_from_start
from unlearnd_worker import orders
from unlearnd_worker.compute.workspace import Workspace, partition_of


def make_one(order: orders.MakeBaseline, workspace: Workspace) -> orders.BaselineMade:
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
    accuracy = accuracies([Observed(model, task.retain)], partition)
    return orders.BaselineMade(workspace.save(model, layout), accuracy, seconds)
