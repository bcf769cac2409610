"""The models and rules of the benchmark. Every trained model is cached."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.verdicts import datasets
from unlearnd.contracts.architectures import Architecture, Layer, Mlp, Preprocessing, Sequential
from unlearnd.contracts.base import FIRST_POOL_SEED, FIRST_RESERVED_SEED, TaskName
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.report import Outcome
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import SUMMARY_FILE, PreparedDataset
from unlearnd.data.holdout import folds
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.data.selection.rules import select
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.pool import load_pool, save_fold
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.tasks import Scores, task_named
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

POOL_SIZE = 4


@dataclass
class Setup:
    """A dataset, and how a model is trained on it."""

    folder: Path
    arrays: Callable[[], datasets.Arrays]
    architecture: Architecture
    preprocessing: Preprocessing
    recipe: Recipe
    pretrained: Path | None = None
    device: str = "cpu"
    task: TaskName = "classification"

    @cached_property
    def dataset(self) -> PreparedDataset:
        if not (self.folder / "dataset" / SUMMARY_FILE).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            np.savez(self.folder / "dataset.npz", **self.arrays())
            options = ReadOptions(task=self.task)
            prepare_dataset(self.folder / "dataset.npz", self.folder / "dataset", options=options)
        return PreparedDataset(self.folder / "dataset")

    @cached_property
    def factory(self) -> ModelFactory:
        summary = self.dataset.summary
        shape, classes = tuple(summary.input_shape), len(summary.classes)
        return ModelFactory(
            self.architecture,
            self.preprocessing,
            shape,
            classes,
            self.recipe,
            self.pretrained,
            self.device,
            task=task_named(self.task),
        )

    def trained(self, name: str, rows: Index, seed: int) -> Classifier:
        path = self.folder / name / "model.safetensors"
        if not path.exists():
            known = Rows.of(self.dataset, rows, self.device)
            usable = self.dataset.split("val")
            if self.task == "classification":
                usable = usable & np.isin(self.dataset.targets, known.labels)
            validation = known.at(np.flatnonzero(usable))
            with seeded(seed):
                model = self.factory.fresh()
                train(model, known, self.recipe, validation=validation)
            CheckpointLayout.of(model.network).save(model.network, path.parent)
        return self.factory.load(path)[0]

    def original(self) -> Classifier:
        return self.trained("original", np.flatnonzero(self.dataset.train), seed=1000)

    def pool(self) -> Scores:
        fold_of_row, folders = folds(self.dataset.subject_codes, POOL_SIZE), []
        for fold in range(POOL_SIZE):
            rows = np.flatnonzero(self.dataset.train & (fold_of_row != fold))
            model = self.trained(f"pool-{fold}", rows, FIRST_POOL_SEED + fold)
            folders.append(self.folder / f"pool-{fold}")
            predictions = Predictions(model, Rows.of(self.dataset, rows))
            save_fold(predictions, np.flatnonzero(fold_of_row == fold), folders[-1])
        return load_pool(folders, len(self.dataset))


@dataclass
class Case:
    name: str
    setup: Setup
    rule: Callable[[PreparedDataset], ForgetRule]
    retrainings: int

    @cached_property
    def partition(self) -> Partition:
        dataset = self.setup.dataset
        return partition_rows(dataset, select(dataset, self.rule(dataset)).rows)

    @cached_property
    def inputs(self) -> UnlearningInputs:
        return UnlearningInputs.of(self.setup.factory, self.setup.dataset, self.partition)

    def auditor(self, **options: Any) -> Auditor:
        return Auditor(
            self.setup.dataset,
            self.partition,
            self.setup.factory,
            self.setup.original(),
            **options,
        )

    def keep(self, name: str, model: Classifier, outcome: Outcome) -> None:
        """Stores a result of `auto`, for the second attacker."""
        folder = self.setup.folder / f"{self.name}-{name}"
        CheckpointLayout.of(model.network).save(model.network, folder)
        (folder / "outcome.json").write_text(outcome.model_dump_json(), encoding="utf-8")

    def kept(self) -> Iterator[tuple[Classifier, Outcome]]:
        """The results that `keep` stored."""
        for path in sorted(self.setup.folder.glob(f"{self.name}-*/outcome.json")):
            model = self.setup.factory.load(path.with_name("model.safetensors"))[0]
            yield model, Outcome.model_validate_json(path.read_bytes())

    def retrained(self, run: int) -> Classifier:
        seed = FIRST_RESERVED_SEED + run
        return self.setup.trained(f"{self.name}-{run}", self.partition.retain, seed)


def convnet(widths: list[int], side: int, batch_norm: bool) -> Sequential:
    layers = []
    for narrow, wide in pairwise(widths):
        layers += [
            Layer(type="Conv2d", in_channels=narrow, out_channels=wide, kernel_size=3, padding=1),
            *([Layer(type="BatchNorm2d", num_features=wide)] if batch_norm else []),
            Layer(type="ReLU"),
            Layer(type="MaxPool2d", kernel_size=2),
        ]
        side //= 2
    head = [
        Layer(type="Flatten"),
        Layer(type="Linear", in_features=widths[-1] * side**2, out_features=128),
        Layer(type="ReLU"),
        Layer(type="Linear", in_features=128, out_features=10),
    ]
    return Sequential(layers=layers + head)


def _a_tenth_of(column: str) -> Callable[[PreparedDataset], ForgetRule]:
    def rule(dataset: PreparedDataset) -> ForgetRule:
        names = dataset.column(column).filter(dataset.train).unique().to_pylist()
        chosen = np.random.default_rng(0).choice(names, len(names) // 10, replace=False)
        return ForgetRule(**{f"{column}s": chosen.tolist()})

    return rule


def all_cases(data: Path, cifar10: Path, cache: Path, *, small: bool = False) -> list[Case]:
    """`small` gives the picture models 3,000 rows and 15 epochs, in a cache of their own."""
    pictures = cache / "small" if small else cache
    mnist = Setup(
        pictures / "mnist",
        lambda: datasets.pictures(data / "mnist.npz", 3000 if small else 12_000),
        convnet([1, 16, 32], 28, batch_norm=False),
        Preprocessing(mean=[0.1307], std=[0.3081]),
        Recipe(optimizer="adam", lr=0.002, epochs=15 if small else 45, schedule="cosine"),
    )
    cifar = Setup(
        pictures / "cifar10",
        lambda: datasets.pictures(cifar10, 3000 if small else 8_000),
        convnet([3, 16, 32, 64], 32, batch_norm=True),
        Preprocessing(mean=[0.5], std=[0.25]),
        Recipe(
            optimizer="sgd",
            lr=0.02,
            epochs=15 if small else 40,
            schedule="cosine",
            weight_decay=5e-4,
        ),
    )
    table_recipe = Recipe(optimizer="adam", lr=0.002, epochs=30, batch_size=128, schedule="cosine")
    adult = Setup(
        cache / "adult",
        lambda: datasets.adult(data / "adult.data"),
        Mlp(hidden=[128, 64]),
        Preprocessing(),
        table_recipe,
    )

    def diabetes(name: str, task: TaskName) -> Setup:
        arrays = partial(datasets.diabetes, data / "diabetic_data.csv.gz", task)
        network = Mlp(hidden=[128, 64])
        return Setup(cache / name, arrays, network, Preprocessing(), table_recipe, task=task)

    subjects = _a_tenth_of("subject")
    return [
        Case("adult-region", adult, lambda _: ForgetRule(where="x0 > 1.2"), 15),
        Case("diabetes-subjects", diabetes("diabetes", "classification"), subjects, 15),
        Case("diabetes-regression", diabetes("days", "regression"), subjects, 10),
        Case("diabetes-multilabel", diabetes("drugs", "multilabel"), subjects, 10),
        Case("mnist-class", mnist, lambda _: ForgetRule(classes=["6"]), 7),
        Case("mnist-rows", mnist, _a_tenth_of("id"), 6),
        Case("cifar10-class", cifar, lambda _: ForgetRule(classes=["4"]), 3),
        Case("cifar10-rows", cifar, _a_tenth_of("id"), 3),
    ]
