"""The All-CNN of Chen et al. (2023) on CIFAR-10, trained once and cached."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from unlearnd.contracts.architectures import AllCnn, Preprocessing
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.dataset import SUMMARY_FILE, PreparedDataset
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.device import tuned_to_device
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.rows import Rows

RECIPE = Recipe(optimizer="sgd", lr=0.01, epochs=30, batch_size=64)
INPUT = Preprocessing(mean=[0.5], std=[0.5])


def as_a_job_would(factory: ModelFactory, rows: Rows) -> ModelFactory:
    return tuned_to_device(factory, next(rows.in_order(2)).x.cpu())


@dataclass
class Original:
    cifar10: Path
    cache: Path
    device: str = "cpu"

    @property
    def folder(self) -> Path:
        return self.cache / f"all-cnn-{self.pictures}"

    @property
    def pictures(self) -> int:
        return 20_000 if self.device == "cpu" else 50_000

    @cached_property
    def arrays(self) -> Path:
        path = self.folder / "cifar10.npz"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with np.load(self.cifar10) as whole:
                first = {name: whole[name][: self.pictures] for name in ("x_train", "y_train")}
                np.savez(path, **{**whole, **first})
        return path

    @cached_property
    def dataset(self) -> PreparedDataset:
        if not (self.folder / "dataset" / SUMMARY_FILE).exists():
            prepare_dataset(self.arrays, self.folder / "dataset")
        return PreparedDataset(self.folder / "dataset")

    @cached_property
    def factory(self) -> ModelFactory:
        factory = ModelFactory(AllCnn(), INPUT, (3, 32, 32), 10, RECIPE, device=self.device)
        return as_a_job_would(factory, Rows.of(self.dataset, np.arange(2)))

    @cached_property
    def checkpoint(self) -> Path:
        return self._trained(self.folder, partition_rows(self.dataset), seed=1000)

    def retrained(self, target: int) -> Path:
        """A model trained by the whole recipe without one class."""
        partition = partition_rows(self.dataset, self.dataset.targets == target)
        return self._trained(self.folder / f"without-{target}", partition, seed=1001)

    def accuracy(self, checkpoint: Path, without: int) -> float:
        """A model's test accuracy on the other classes, with one class's output masked."""
        others = np.flatnonzero(self.dataset.test & (self.dataset.targets != without))
        rows = Rows.of(self.dataset, others, self.device)
        logits = predict(self.factory.load(checkpoint)[0], rows).numpy().copy()
        logits[:, without] = -np.inf
        return float((logits.argmax(1) == rows.labels).mean())

    def _trained(self, folder: Path, partition: Partition, seed: int) -> Path:
        path = folder / "model.safetensors"
        if not path.exists():
            inputs = UnlearningInputs.of(self.factory, self.dataset, partition)
            network = train_from_start(inputs, seed=seed).network
            CheckpointLayout.of(network).save(network, folder)
        return path
