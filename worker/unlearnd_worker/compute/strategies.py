"""Sets up a training by the model's strategy, and collects the states that it leaves."""

import numpy as np

from unlearnd.contracts.strategies import Layered, Sisa, StrategyUse
from unlearnd.data.arrays import unpack
from unlearnd.data.class_outputs import with_class_outputs
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.engine.audit.logit_store import MOST_IN_MEMORY
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.loading import check_sizes
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.strategies import row_cache
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.manifest import State
from unlearnd.engine.strategies.sisa import train_shards
from unlearnd.engine.strategies.states import States
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.record import TrainingRecord
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.payloads.strategies import (
    STATES_FOLDER,
    RecordFiles,
    StrategyInputs,
    TrainShards,
)


def training_of(
    given: StrategyInputs,
    spec: ModelSpec,
    workspace: Workspace,
    dataset: PreparedDataset,
    partition: Partition,
    inputs: UnlearningInputs,
    layout: CheckpointLayout | None = None,
) -> Training:
    """Describes the training on the rows that a partition retains."""
    return Training(
        inputs,
        ~partition.excluded,
        Assignment.of(dataset, given.key),
        given.seed,
        States(given.saved, workspace.output / STATES_FOLDER),
        layout,
        spec.max_parameters,
        workspace.stages,
        spec.max_record_bytes,
        given.adoption.fitted,
    )


def record_in(given: RecordFiles | None, dataset: PreparedDataset) -> TrainingRecord | None:
    """Opens a training's record, if there is one."""
    return TrainingRecord.read(given.files, unpack(given.rows, len(dataset))) if given else None


def states_left(training: Training) -> list[State]:
    """Lists the states that a training has kept or written."""
    return list(training.states.current.values())


def states_with_outputs(
    training: Training, model: Predictions, sha256: str, use: StrategyUse
) -> list[State]:
    """Adds a new version's outputs to the states of the training that made it."""
    if isinstance(use.settings, Layered) and model.has_a_shortcut:
        # They cost little now, and the next deletion need not run this version at all.
        model.compute(np.flatnonzero(training.stays)[: MOST_IN_MEMORY // model.width])
    known, logits = model.worth_saving()
    row_cache.save_outputs(training, sha256, known, logits.numpy())
    return states_left(training)


@compute.register
def train_some_shards(payload: TrainShards, workspace: Workspace) -> list[State]:
    """Trains shards for the job that will combine them."""
    outputs = payload.model.preprocessing.class_outputs
    stored = with_class_outputs(PreparedDataset(payload.model.dataset), outputs)
    partition = partition_rows(stored, forgotten=unpack(payload.excluded, len(stored)))
    check_sizes(payload.model, None)
    spec = with_input_defaults(payload.model, False, stored.train & ~partition.excluded)
    dataset, factory = open_on_device(spec, workspace.device)
    inputs = UnlearningInputs.of(factory, dataset, partition)
    training = training_of(payload.strategy, spec, workspace, dataset, partition, inputs)
    settings = training.recipe.strategy
    assert isinstance(settings, Sisa)
    workspace.stages.begin("training")
    train_shards(training, settings, payload.shards)
    return states_left(training)
