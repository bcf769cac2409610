"""What the four systems' tables share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from benchmarks.verdicts.cases import Setup
from unlearnd.contracts.strategies import Recorded
from unlearnd.data.arrays import Index
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.recorded import train_recorded
from unlearnd.engine.strategies.states import States
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.record import TrainingRecord
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.vectors import flat


def without(setup: Setup, forget: Sequence[int] | Index = ()) -> UnlearningInputs:
    selected = np.isin(np.arange(len(setup.dataset)), forget)
    return UnlearningInputs.of(
        setup.factory, setup.dataset, partition_rows(setup.dataset, selected)
    )


def recorded(
    setup: Setup, inputs: UnlearningInputs, folder: Path
) -> tuple[Classifier, TrainingRecord]:
    return recorded_by(Assignment.of(setup.dataset, b"key"), inputs, folder)


def recorded_by(
    assignment: Assignment, inputs: UnlearningInputs, folder: Path
) -> tuple[Classifier, TrainingRecord]:
    """Trains on the retained rows by the strategy `recorded`, as a worker does."""
    recipe = inputs.factory.recipe.model_copy(update={"strategy": Recorded()})
    inputs = replace(inputs, factory=replace(inputs.factory, recipe=recipe))
    stays, states = inputs.retained_mask(), States([], folder)
    training = Training(inputs, stays, assignment, 0, states)
    model = train_recorded(training, Recorded()).model
    return model, TrainingRecord.read({slot: folder / slot for slot in states.written}, stays)


def drawn(rows: Index, count: int, draw: int) -> Index:
    return np.sort(np.random.default_rng(draw).choice(rows, count, replace=False))


def distance(one: Classifier, other: Classifier) -> float:
    return (flat(one.parameters()).double() - flat(other.parameters())).norm().item()


def percent_correct(model: Classifier, rows: Rows) -> float:
    return 100 * Predictions(model, rows).accuracy(rows.index)


def spread(values: Sequence[float], form: str = ".1f") -> str:
    return f"{fmean(values):{form}} ± {stdev(values):{form}}"
