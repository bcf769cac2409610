"""Where a child process works, and the steps that several kinds of job share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.data.archives import check_unpacked_size
from unlearnd.data.arrays import pack, union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.partition import Partition, partition_rows
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.audit.scene import measured_retain
from unlearnd.engine.blueprint import Blueprint
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.checkpoints.folder import check_tar_size
from unlearnd.engine.loop import OnStep, portion, unobserved
from unlearnd.proof.canonical import file_digest
from unlearnd_worker.child import Stages
from unlearnd_worker.compute.opening import open_model
from unlearnd_worker.orders.deletions import Requests
from unlearnd_worker.orders.models import ModelSpec, Weights


@dataclass(frozen=True)
class Workspace:
    output: Path
    device: str
    stages: Stages

    def open(
        self, spec: ModelSpec, upload: Path | None = None
    ) -> tuple[PreparedDataset, Blueprint]:
        """`upload` is a user's checkpoint that the job is going to load."""
        check_sizes(spec, upload)
        return open_model(spec, self.device)

    def _save(self, observed: Observed, layout: Layout) -> str:
        """Writes the checkpoint and its known outputs, and gives the checkpoint's SHA-256."""
        layout.save(observed.model.network, self.output)
        observed.save(self.output)
        return file_digest(self.output / "model.safetensors")

    def save_baseline(self, observed: Observed, layout: Layout, dataset: PreparedDataset) -> str:
        observed.compute(np.flatnonzero(dataset.test))  # a verdict reads them all
        return self._save(observed, layout)

    def save_version(
        self,
        observed: Observed,
        layout: Layout,
        dataset: PreparedDataset,
        partition: Partition,
        on_step: OnStep = unobserved,
        *,
        anchor: bool,
    ) -> Weights:
        """Later versions are held against an `anchor` on any rows, so it is run on all."""
        stays = ~partition.excluded
        audited = stays & ~dataset.train
        audited[measured_retain(partition)] = True
        measured = stays if anchor else audited
        share = audited.sum() / measured.sum()
        observed.compute(np.flatnonzero(audited), portion(on_step, 0, share))
        hits = observed.sweep(measured, portion(on_step, share, 1))
        by_split = {s: hits[measured & dataset.split(s)] for s in ModelAccuracy.model_fields}
        accuracy = {split: float(h.mean()) if len(h) else None for split, h in by_split.items()}
        sha256 = self._save(observed, layout)
        if saved := observed.model.saved:
            weights = self.output / "model.safetensors"
            saved.write(self.output / "model.zip", weights, partition.removed_classes)
        return Weights(sha256, ModelAccuracy(**accuracy), pack(hits))


def partition_of(dataset: PreparedDataset, requests: Requests) -> Partition:
    rows = len(dataset)
    return partition_rows(dataset, union(requests.to_remove, rows), union(requests.removed, rows))


def check_sizes(spec: ModelSpec, upload: Path | None) -> None:
    for file in filter(None, (upload, spec.pretrained)):
        check_unpacked_size(file, spec.max_unpacked_bytes)
        check_tar_size(file, spec.max_unpacked_bytes)
