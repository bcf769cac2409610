"""Plain training: one run of the recipe over all retained rows. An exact deletion repeats it."""

from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, no_progress, seeded
from unlearnd.engine.training.recipe import train


def train_from_start(
    inputs: UnlearningInputs, seed: int, on_step: OnStep = no_progress
) -> TaskModel:
    """Trains a new model on the retained rows, by the factory's recipe."""
    assert inputs.factory.recipe is not None
    with seeded(seed):
        model = inputs.factory.fresh()
        train(model, inputs.retain, inputs.factory.recipe, on_step, validation=inputs.validation)
    return model
