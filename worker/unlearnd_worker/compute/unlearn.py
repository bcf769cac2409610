"""Runs a method, or opens a checkpoint from elsewhere, and judges the result."""

import platform
from pathlib import Path

import numpy as np
import torch

import unlearnd
from unlearnd.contracts.plots import ROW_PLOTS_FILE
from unlearnd.data.arrays import union, unpack
from unlearnd.engine.audit import Anchor, Auditor
from unlearnd.engine.audit.pool import load_pool
from unlearnd.engine.deletion import Deletion
from unlearnd.engine.plots import make_plots
from unlearnd_worker.compute.workspace import Workspace, partition_of
from unlearnd_worker.orders.deletions import Unlearn, Unlearned

VERSIONS = {
    "unlearnd": unlearnd.__version__,
    "torch": str(torch.__version__),
    "numpy": np.__version__,
    "python": platform.python_version(),
}


def run(order: Unlearn, workspace: Workspace) -> Unlearned:
    upload = order.source if isinstance(order.source, Path) else None
    dataset, blueprint = workspace.open(order.model, upload)
    rows, partition = len(dataset), partition_of(dataset, order.requests)
    original, layout = blueprint.load(order.head)
    auditor = Auditor(
        dataset,
        partition,
        blueprint,
        original,
        policy=order.policy,
        requests=(unpack(s, rows) for s in order.requests.to_remove + order.requests.removed),
        baselines=[blueprint.load(path)[0] for path in order.baselines],
        pool=load_pool(order.pool, rows) if order.pool else None,
        anchor=Anchor(
            hits=unpack(order.anchor_hits, rows),
            trained_on=dataset.train & ~union(order.anchor_removed, rows),
        ),
    )
    for observed, weights in zip(
        (auditor.original, *auditor.scene.baselines), (order.head, *order.baselines), strict=True
    ):
        observed.recall(weights.parent)

    deletion = Deletion(
        auditor,
        layout=layout,
        retrain_seconds=order.retrain_seconds,
        stages=workspace.stages,
    )
    if isinstance(order.source, Path):
        model, outcome = deletion.audit(blueprint.load(order.source)[0])
    else:
        model, outcome = deletion.unlearn(order.source, order.seed, order.worked_before)
    saved = None
    if model is not auditor.original:
        outcome.plots, of_rows = make_plots(
            auditor.scene, model, attention_maps=order.attention_maps
        )
        (workspace.output / ROW_PLOTS_FILE).write_text(of_rows.model_dump_json(), encoding="utf-8")
        retrained = outcome.algorithm["name"] == "retrain"
        saved = workspace.save_version(model, layout, dataset, partition, anchor=retrained)
    return Unlearned(
        weights=saved,
        outcome=outcome,
        device=workspace.device,
        versions=VERSIONS,
    )
