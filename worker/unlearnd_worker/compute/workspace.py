"""Holds a child process's workspace, and the steps that several kinds of job share."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path

import numpy as np

from unlearnd.data.arrays import pack, union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.versions import measure_version
from unlearnd.engine.models.checkpoints.fingerprints import Fingerprinted, fingerprint_of_version
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.ensembles import EnsembleClassifier
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.loading import check_sizes
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.results import Weights
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.loop import OnStep, no_progress
from unlearnd.proof.canonical import file_digest
from unlearnd.store.artifacts import hollow
from unlearnd.store.artifacts.base import ENSEMBLE_MEMBER, FOLDER_FILE, WEIGHTS_FILE
from unlearnd_worker.child import Stages
from unlearnd_worker.payloads.deletions import Requests


@dataclass(frozen=True)
class Workspace:
    """A child's output folder, device and progress reporter."""

    output: Path
    device: str
    stages: Stages

    def open(
        self, spec: ModelSpec, upload: Path | None = None
    ) -> tuple[PreparedDataset, ModelFactory]:
        """Checks a model's size limits, and opens its dataset and factory on the device.

        `upload` is a user's checkpoint that the job is going to load.
        """
        check_sizes(spec, upload)
        return open_on_device(spec, self.device)

    def save_baseline(
        self, predictions: Predictions, layout: CheckpointLayout, dataset: PreparedDataset
    ) -> str:
        """Saves a baseline with its outputs on the test rows, and returns its SHA-256."""
        predictions.compute(np.flatnonzero(dataset.test))  # a verdict reads them all
        layout.save(predictions.model.network, self.output)  # whole: it may lie in a subfolder
        predictions.save(self.output)
        return file_digest(self.output / WEIGHTS_FILE)

    def save_version(
        self,
        predictions: Predictions,
        layout: CheckpointLayout,
        dataset: PreparedDataset,
        partition: Partition,
        on_step: OnStep = no_progress,
        *,
        reference: bool,
        earlier: Fingerprinted | None = None,
    ) -> Weights:
        """Measures a model, and saves it as a version; see `measure_version`.

        For an ensemble, `layout` is that of one network. `earlier` is the version before.
        """
        measured = measure_version(predictions, dataset, partition, on_step, reference=reference)
        name = None
        if isinstance(predictions.model, EnsembleClassifier):
            layout, name = predictions.model.layout(layout), ENSEMBLE_MEMBER
        model, formats = predictions.model, hollow.Formats(earlier.content if earlier else None)
        weights = layout.save(model.network, self.output, formats.writing)
        predictions.save(self.output)
        content = hollow.content_of(self.output / WEIGHTS_FILE)
        with ThreadPoolExecutor() as pool:  # each of these may read all weights
            sha256 = pool.submit(content.sha256)
            tensors = pool.submit(fingerprint_of_version, content, model.network.buffers(), earlier)
            if saved := model.saved:
                with formats.writing(self.output / FOLDER_FILE) as file:
                    saved.write(file, weights, partition.removed_classes, name)
        return Weights(
            sha256.result(),
            model.task.usual_metric,
            measured.by_split,
            pack(measured.correct),
            measured.least_confidence,
            tensors.result(),
        )


def partition_of(dataset: PreparedDataset, requests: Requests) -> Partition:
    """Partitions a dataset by the rows to remove now and those removed earlier."""
    rows = len(dataset)
    return partition_rows(dataset, union(requests.to_remove, rows), union(requests.removed, rows))


@singledispatch
def compute(payload: object, workspace: Workspace) -> object:
    """Calls the function that `compute.register` lists for the payload's type."""
    raise TypeError(f"No function is registered for {type(payload).__name__}.")
