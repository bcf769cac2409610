"""The strategy `recorded`: one run of the recipe, which keeps each step's rows and weights."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.contracts.strategies import Recorded
from unlearnd.engine.models.inspection import anatomy_of
from unlearnd.engine.models.record_size import GRADIENTS, ORDER, WEIGHTS, RecordSize
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.strategies.base import Trained, Training
from unlearnd.engine.training.augment import augment
from unlearnd.engine.training.loop import OptimizerLoop, seeded
from unlearnd.engine.training.optimizers import groups_of
from unlearnd.engine.training.record import TrainingRecord, step_gradient
from unlearnd.engine.training.rows import MiniBatch
from unlearnd.engine.training.splitter import Splitter
from unlearnd.engine.training.vectors import flat


def check_size(training: Training, model: TaskModel) -> RecordSize:
    """Gives the size of the record. Raises `InvalidInput` if it passes a limit."""
    anatomy = anatomy_of(model, training.rows.example())
    size = RecordSize.of(anatomy, training.recipe, len(training.rows))
    size.check(training.recipe, training.max_record_bytes)
    return size


def train_recorded(training: Training, settings: Recorded) -> Trained:
    """Trains on the rows that stay, and saves the record as the model's states."""
    began, states = time.perf_counter(), training.states
    with seeded(training.seed_for("recorded")):
        model = training.inputs.factory.fresh()
        size = check_size(training, model)
        arrays: dict[str, NDArray[Any]] = {
            slot: np.lib.format.open_memmap(states.path(slot), "w+", *form)
            for slot, form in size.arrays.items()
        }
        rows = np.sort(training.rows.index)
        for epoch in range(size.epochs):
            arrays[ORDER][epoch] = _order(training, training.assignment.row[rows], epoch)
        record = TrainingRecord(rows, arrays[ORDER], arrays[WEIGHTS], arrays.get(GRADIENTS))
        _train(training, model, record)
    key, seconds = training.key(training.rows.index), time.perf_counter() - began
    for slot in arrays:  # a chain of its own, so that a retraining does not fetch it
        states.add(slot, key, training.mask(rows), seconds * (slot == WEIGHTS), chain=slot)
    return Trained(model, settings, ["all"], unused_weights=training.finish(model))


def _order(training: Training, hashes: NDArray[np.uint64], epoch: int) -> NDArray[np.intp]:
    """Shuffles rows by their hashes, so that without one the others keep nearly their batches."""
    odd = np.uint64(training.seed_for("order", epoch) << 4 | 1)
    return np.argsort(hashes * odd, kind="stable")


def _train(training: Training, model: TaskModel, record: TrainingRecord) -> None:
    recipe, frozen = training.recipe, model.parameters_under(training.recipe.frozen)
    trained = {name: w for name, w in model.network.named_parameters() if w not in frozen}
    weights, anchors, splitter = list(trained.values()), model.anchors(), Splitter()
    loop = OptimizerLoop(
        weights, recipe, record.steps, anchors=anchors, groups=groups_of(model, recipe)
    )

    def loss(batch: MiniBatch) -> Tensor:
        return model.loss(augment(batch.x, recipe.augment), batch.y)

    record.weights[0] = flat(weights).cpu().numpy()
    with model.changing_only(trained, with_statistics=False), model.in_full_precision():
        model.start_training()
        for step, batch in enumerate(record.batches()):
            loop.watch(splitter.backward(training.rows.at(batch).whole(), loss, weights))
            if record.gradients is not None:
                record.gradients[step] = step_gradient(weights, recipe, anchors).cpu().numpy()
            loop.update()
            record.weights[step + 1] = flat(weights).cpu().numpy()
            training.on_step(loop.done / loop.steps)
    model.eval()
