"""Trains or opens one baseline."""

import time
from pathlib import Path

import numpy as np

from unlearnd.data.arrays import unpack
from unlearnd.engine.audit.figures import accuracies
from unlearnd.engine.audit.pool import save_fold
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.results import BaselineMade
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.proof.canonical import file_digest
from unlearnd_worker.compute.workspace import Workspace, compute, partition_of
from unlearnd_worker.payloads.deletions import MakeBaseline


@compute.register
def make_one(payload: MakeBaseline, workspace: Workspace) -> BaselineMade:
    """Trains or loads a baseline, and saves its weights or, for a pool fold, its scores."""
    upload = payload.source if isinstance(payload.source, Path) else None
    dataset, factory = workspace.open(payload.model, upload)
    partition = partition_of(dataset, payload.requests)
    inputs = UnlearningInputs.of(factory, dataset, partition)
    if isinstance(payload.source, Path):
        (model, layout), seconds = factory.load(payload.source), None
    else:
        workspace.stages.begin("training")
        began = time.perf_counter()
        model = train_from_start(inputs, payload.source, workspace.stages)
        seconds, layout = time.perf_counter() - began, CheckpointLayout.of(model.network)
    workspace.stages.begin("evaluating")
    predictions = Predictions(model, inputs.retain)
    accuracy = accuracies([predictions], partition)
    if payload.score_rows is None:
        sha256 = workspace.save_baseline(predictions, layout, dataset)
    else:
        fold = np.flatnonzero(unpack(payload.score_rows, len(dataset)))
        sha256 = file_digest(save_fold(predictions, fold, workspace.output))
    return BaselineMade(sha256, factory.task.usual_metric, accuracy, seconds)
