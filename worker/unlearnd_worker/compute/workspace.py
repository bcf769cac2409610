"""Where a child process works, and the steps that several kinds of job share."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import OWN_WEIGHTS_AS_START
from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.data.archives import check_unpacked_size
from unlearnd.data.arrays import pack, union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.partition import Partition, partition_rows
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.blueprint import Blueprint
from unlearnd.engine.checkpoints import Layout, read_checkpoint, same_weights
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.rows import Rows
from unlearnd.engine.threads import fit_threads
from unlearnd_worker.child import Stages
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
        for file in filter(None, (upload, spec.pretrained)):
            check_unpacked_size(file, spec.max_unpacked_bytes)
        dataset = PreparedDataset(spec.dataset)
        blueprint = Blueprint(
            spec.architecture,
            spec.preprocessing,
            tuple(dataset.summary.input_shape),
            len(dataset.summary.classes),
            spec.recipe,
            spec.pretrained,
            self.device,
        )
        if (parameters := blueprint.count_parameters()) > spec.max_parameters:
            raise InvalidInput(
                f"The model has {parameters} parameters, over the limit of {spec.max_parameters}. "
                "Check its layers' sizes, or raise UNLEARND_MAX_PARAMETERS."
            )
        sample = Rows.of(dataset, np.arange(2)).take(torch.arange(2)).x
        fit_threads(blueprint.check(sample), sample)
        refuse_as_pretrained(spec, spec.versions)
        return dataset, blueprint

    def save(self, model: Classifier, layout: Layout) -> str:
        """Writes the job's checkpoint, and gives its SHA-256."""
        layout.save(model.network, self.output)
        return sha256_of(self.output / "model.safetensors")

    def save_version(
        self, observed: Observed, layout: Layout, dataset: PreparedDataset, partition: Partition
    ) -> Weights:
        kept = np.flatnonzero(~partition.excluded)
        hits = np.zeros(len(dataset), dtype=bool)
        hits[kept] = observed.scores(kept).hit
        accuracy = {
            split: observed.accuracy(kept[dataset.split(split)[kept]])
            for split in ModelAccuracy.model_fields
        }
        sha256 = self.save(observed.model, layout)
        return Weights(sha256, ModelAccuracy(**accuracy), pack(hits))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def partition_of(dataset: PreparedDataset, requests: Requests) -> Partition:
    rows = len(dataset)
    return partition_rows(dataset, union(requests.to_remove, rows), union(requests.removed, rows))


def refuse_as_pretrained(spec: ModelSpec, checkpoints: list[Path]) -> None:
    if spec.pretrained is None:
        return
    pretrained = read_checkpoint(spec.pretrained)
    if any(same_weights(pretrained, read_checkpoint(path)) for path in checkpoints):
        raise InvalidInput(OWN_WEIGHTS_AS_START)
