"""Checks the recipe of an uploaded model, while that is prepared."""

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe_check import RecipeCheck
from unlearnd.data.arrays import union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.recipe_check import check_quickly
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.task_model import TaskModel
from unlearnd_worker.compute.workspace import Workspace
from unlearnd_worker.payloads.models import PrepareModel


def check_recipe(
    payload: PrepareModel,
    workspace: Workspace,
    data: PreparedDataset,
    factory: ModelFactory,
    uploaded: TaskModel,
) -> RecipeCheck | None:
    """Tries the recipe if time allows. Like any training, that leaves the excluded people out."""
    if not (payload.checkpoint and factory.recipe and payload.check_seconds):
        return None
    pending, left_out = (union(rows, len(data)) for rows in (payload.pending, payload.left_out))
    if not (data.train & ~pending).any():
        return None
    workspace.stages.begin("checking the recipe")
    auditor = Auditor(data, partition_rows(data, pending, left_out), factory, uploaded)
    found = check_quickly(auditor, payload.check_seconds, workspace.stages)
    if factory.recipe.needs_init and found.status == "unchecked":
        raise InvalidInput(
            "A Hugging Face model is usually fine-tuned, and this one is too large to try whether "
            "a retraining from random weights reproduces it. Give `training.init`: the pretrained "
            'folder (the client also takes "hf:ORG/NAME"), or "default" if it began at random.'
        )
    return found
