"""Reads an uploaded dataset."""

import numpy as np
import pyarrow as pa

from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.prepare import prepare_dataset
from unlearnd_worker.compute.workspace import Workspace
from unlearnd_worker.orders.datasets import DatasetPrepared, PrepareDataset

_BY_POSITION = (
    "The ids are the rows' positions, so deletions by id are inherited rightly only if every "
    "earlier row kept its place. Give the rows ids of their own."
)


def prepare(order: PrepareDataset, workspace: Workspace) -> DatasetPrepared:
    workspace.stages.begin("reading")
    prepared = prepare_dataset(
        order.file,
        workspace.output,
        order.request,
        test_file=order.test_file,
        classes=order.request.classes,
        holdout=order.request.holdout is not None,
        max_unpacked_bytes=order.max_unpacked_bytes,
        on_progress=workspace.stages,
    )
    summary = prepared.summary
    if order.request.follows and _ids_are_positions(prepared):
        summary = summary.model_copy(update={"warnings": [*summary.warnings, _BY_POSITION]})
    return DatasetPrepared(summary, prepared.sha256())


def _ids_are_positions(dataset: PreparedDataset) -> bool:
    index = np.flatnonzero(dataset.train)
    return bool(dataset.column("id").take(index).equals(pa.array(index).cast(pa.string())))
