"""Reads an uploaded dataset."""

from unlearnd.data.archives import check_unpacked_size
from unlearnd.data.prepare import prepare_dataset
from unlearnd_worker.compute.workspace import Workspace
from unlearnd_worker.orders.datasets import DatasetPrepared, PrepareDataset


def prepare(order: PrepareDataset, workspace: Workspace) -> DatasetPrepared:
    workspace.stages.begin("reading")
    for file in filter(None, (order.file, order.test_file)):
        check_unpacked_size(file, order.max_unpacked_bytes)
    prepared = prepare_dataset(
        order.file,
        workspace.output,
        test_file=order.test_file,
        classes=order.classes,
        holdout=order.holdout,
    )
    return DatasetPrepared(prepared.summary, prepared.sha256())
