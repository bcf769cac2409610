"""Payloads that execute a part of an experiment, or merge the parts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from unlearnd.contracts.experiment_report import Comparison
from unlearnd.contracts.experiments import Setting
from unlearnd.engine.models.spec import ModelSpec
from unlearnd_worker.payloads.deletions import Requests, StoredNetwork
from unlearnd_worker.payloads.strategies import RecordFiles

CHANGED = (
    "The model's recipe, baselines or deletion requests changed while the experiment ran, so its "
    "runs cannot be compared. Send it again."
)


@dataclass(frozen=True)
class TrainBaselines:
    """Asks the child to train a baseline for each seed, into a folder named after that seed."""

    model: ModelSpec
    requests: Requests
    seeds: list[int]
    stacked: bool


@dataclass(frozen=True)
class ExperimentSetup:
    """What all runs of one experiment have in common."""

    model: ModelSpec
    start: StoredNetwork
    requests: Requests
    baselines: list[StoredNetwork]
    settings: list[Setting]
    policy: Literal["outputs", "weights"]
    stacked: bool
    digest: str
    """A hash of the start, rows, recipe and baselines. Parts run apart, and must agree on it."""


@dataclass(frozen=True)
class StoredModel:
    """A retrained model whose weights are already stored."""

    network: StoredNetwork
    seed: int | None
    seconds: float | None
    attack: bool


@dataclass(frozen=True)
class MeasureRetrained:
    """Asks the child to measure the held-out retrained models."""

    setup: ExperimentSetup
    stored: list[StoredModel]
    seeds: list[int]
    """The seeds of the models that must be trained first."""
    attacked: list[int]
    """Those of them to try the recovery attacks on."""


@dataclass(frozen=True)
class MakeRuns:
    """Asks the child to run some settings, once for each seed."""

    setup: ExperimentSetup
    items: slice
    """A slice of the settings or, with `earlier` runs, of the winners among several settings."""
    seeds: range
    earlier: list[Path] | None
    """The folders of the parts whose runs choose the settings."""
    attacked: range
    """The seeds of the runs to try the recovery attacks on."""
    record: RecordFiles | None


@dataclass(frozen=True)
class MakeRivals:
    """Asks the child to run some of the short retrainings, once for each seed."""

    setup: ExperimentSetup
    items: slice
    seeds: range
    earlier: list[Path]
    """The folders of the parts whose runs tell the costs."""
    attacked: range


@dataclass(frozen=True)
class Conclude:
    """Asks the child to merge the parts' runs into a comparison."""

    setup: ExperimentSetup
    parts: list[Path]
    attack_original: bool


@dataclass(frozen=True)
class Concluded:
    """The result of `Conclude`."""

    comparison: Comparison
    rows: dict[str, int]
    """The counts of `ExperimentProtocol`."""
    device: str
    versions: dict[str, str]
