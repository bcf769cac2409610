"""Reads an uploaded dataset."""

from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.payloads.datasets import DatasetPrepared, PrepareDataset

_BY_POSITION = (
    "The ids are the rows' positions, so deletions by id are inherited rightly only if every "
    "earlier row kept its place. Give the rows ids of their own."
)


@compute.register
def prepare(payload: PrepareDataset, workspace: Workspace) -> DatasetPrepared:
    """Converts the uploaded files into a prepared dataset in the output folder."""
    workspace.stages.begin("reading")
    prepared = prepare_dataset(
        payload.file,
        workspace.output,
        payload.request,
        test_file=payload.test_file,
        classes=payload.request.classes,
        holdout=payload.request.holdout is not None,
        max_unpacked_bytes=payload.max_unpacked_bytes,
        on_progress=workspace.stages,
    )
    summary = prepared.summary
    if payload.request.follows and prepared.training_ids_are_positions():
        summary = summary.model_copy(update={"warnings": [*summary.warnings, _BY_POSITION]})
    return DatasetPrepared(summary, prepared.sha256())
