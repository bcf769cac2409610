"""Makes a model's first version."""

import time

import numpy as np

from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.partition import partition_rows
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.rows import Rows
from unlearnd.engine.task import Task
from unlearnd.engine.training import train_from_start
from unlearnd_worker.compute.workspace import Workspace, refuse_as_pretrained
from unlearnd_worker.orders.models import ModelPrepared, PrepareModel


def prepare(order: PrepareModel, workspace: Workspace) -> ModelPrepared:
    data, blueprint = workspace.open(order.model, order.checkpoint)
    partition = partition_rows(data)
    seconds = None
    if order.checkpoint is not None:
        classifier, layout = blueprint.load(order.checkpoint)
        refuse_as_pretrained(order.model, [order.checkpoint])
        blueprint.fresh()  # a recipe that cannot start should show now, not at the first deletion
    else:
        workspace.stages.begin("training")
        began = time.perf_counter()
        task = Task.of(blueprint, data, partition)
        classifier = train_from_start(task, order.seed, workspace.stages)
        seconds, layout = time.perf_counter() - began, Layout.of(classifier.network)

    workspace.stages.begin("evaluating")
    everything = Rows.of(data, np.arange(len(data)), workspace.device)
    observed = Observed(classifier, everything)
    observed.compute(everything.index, workspace.stages)
    weights = workspace.save_version(observed, layout, data, partition)
    return ModelPrepared(weights, _warnings(data, weights.accuracy), seconds)


def _warnings(data: PreparedDataset, accuracy: ModelAccuracy) -> list[str]:
    labels = data.targets[data.train]
    guessing = np.bincount(labels).max() / len(labels)
    if accuracy.train is None or accuracy.train > guessing + (1 - guessing) / 10:
        return []
    return [
        f"Training accuracy is {accuracy.train:.3f}, and always naming the commonest class gives "
        f"{guessing:.3f}. Check `input`, the order of the classes, and the checkpoint or recipe."
    ]
