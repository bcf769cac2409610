"""Cross-entropy on the retained rows."""

from torch.nn import functional as F

from unlearnd.contracts.methods import Finetune
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, fit
from unlearnd.engine.task import Task


def finetune(model: Classifier, task: Task, params: Finetune, on_step: OnStep) -> Finetune:
    fit(model, task.retain, params, lambda batch: F.cross_entropy(model(batch.x), batch.y), on_step)
    return params
