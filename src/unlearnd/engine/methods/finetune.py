"""Plain fine-tuning."""

from unlearnd.contracts.methods import Finetune
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit, task_loss


def finetune(
    model: TaskModel, inputs: UnlearningInputs, params: Finetune, on_step: OnStep
) -> Finetune:
    """Trains on the retained rows with the task's loss. It never reads the forget rows."""
    fit(model, inputs.retain, params, task_loss(model), on_step)
    return params
