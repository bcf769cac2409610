"""The All-CNN of Chen et al. (2023) on CIFAR-10, trained once and cached."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from unlearnd.contracts.architectures import AllCnn, Preprocessing
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.dataset import SUMMARY_FILE, PreparedDataset
from unlearnd.data.partition import partition_rows
from unlearnd.data.prepare import prepare_dataset
from unlearnd.engine.blueprint import Blueprint
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.hardware import fitted
from unlearnd.engine.rows import Rows
from unlearnd.engine.task import Task
from unlearnd.engine.training import train_from_start

RECIPE = Recipe(optimizer="sgd", lr=0.01, epochs=30, batch_size=64)
INPUT = Preprocessing(mean=[0.5], std=[0.5])


def as_a_job_would(blueprint: Blueprint, rows: Rows) -> Blueprint:
    return fitted(blueprint, next(rows.in_order(2)).x.cpu())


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
    def blueprint(self) -> Blueprint:
        blueprint = Blueprint(AllCnn(), INPUT, (3, 32, 32), 10, RECIPE, device=self.device)
        return as_a_job_would(blueprint, Rows.of(self.dataset, np.arange(2)))

    @cached_property
    def checkpoint(self) -> Path:
        path = self.folder / "model.safetensors"
        if not path.exists():
            task = Task.of(self.blueprint, self.dataset, partition_rows(self.dataset))
            network = train_from_start(task, seed=1000).network
            Layout.of(network).save(network, self.folder)
        return path
