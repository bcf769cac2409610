"""Runs a method and judges its result."""

import platform
import time

import numpy as np
import torch

import unlearnd
from unlearnd.contracts.methods import Auto, Distill, Retrain, ShrinkPerturb
from unlearnd.data.arrays import union, unpack
from unlearnd.engine.audit import Anchor, Auditor
from unlearnd.engine.methods import apply_method
from unlearnd.engine.task import Task
from unlearnd_worker import orders
from unlearnd_worker.compute.workspace import Workspace, partition_of

_VERSIONS = {
    "unlearnd": unlearnd.__version__,
    "torch": str(torch.__version__),
    "numpy": np.__version__,
    "python": platform.python_version(),
}


def run(order: orders.Unlearn, workspace: Workspace) -> orders.Unlearned:
    dataset, blueprint = workspace.open(order.model)
    rows, partition = len(dataset), partition_of(dataset, order.requests)
    original, layout = blueprint.load(order.head)
    auditor = Auditor(
        dataset,
        partition,
        original,
        policy=order.policy,
        requests=(unpack(s, rows) for s in order.requests.to_remove + order.requests.removed),
        baselines=[blueprint.load(path)[0] for path in order.baselines],
        anchor=Anchor(
            hits=unpack(order.anchor_hits, rows),
            trained_on=dataset.train & ~union(order.anchor_removed, rows),
        ),
    )

    began, algorithm, observed = time.perf_counter(), order.algorithm, auditor.original
    if len(partition.forget):
        workspace.stages.begin("unlearning")
        if isinstance(algorithm, Auto):
            algorithm = Distill() if partition.only_whole_classes else ShrinkPerturb()
        task = Task.of(blueprint, dataset, partition)
        model, algorithm = apply_method(original, task, algorithm, order.seed, workspace.stages)
        layout.round(model.network)
        observed = auditor.observe(model)

    unlearned = time.perf_counter()
    workspace.stages.begin("evaluating")
    findings = auditor.findings(
        observed, workspace.stages, retrained=isinstance(algorithm, Retrain)
    )
    changed = observed is not auditor.original
    return orders.Unlearned(
        weights=workspace.save_version(observed, layout, dataset, partition) if changed else None,
        findings=findings,
        algorithm=algorithm,
        unlearn_seconds=unlearned - began,
        evaluate_seconds=time.perf_counter() - unlearned,
        device=workspace.device,
        versions=_VERSIONS,
    )
