"""Reads an uploaded dataset."""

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
    if order.request.follows and prepared.training_ids_are_positions():
        summary = summary.model_copy(update={"warnings": [*summary.warnings, _BY_POSITION]})
    return DatasetPrepared(summary, prepared.sha256())
