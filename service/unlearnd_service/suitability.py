"""Whether a method suits a model and the rows that it is to remove."""

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Auto, ConcreteMethod
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.partition import Partition
from unlearnd.store.tables import Model


def check_suits(
    algorithm: Auto | ConcreteMethod, model: Model, dataset: PreparedDataset, partition: Partition
) -> None:
    if isinstance(algorithm, Auto) and algorithm.budget and algorithm.budget.fraction:
        require_recipe(model, "A budget that is a fraction of retraining")
    if "recipe" in algorithm.needs:
        require_recipe(model)
    removes_a_class = np.isin(dataset.targets[partition.forget], partition.removed_classes)
    if "whole_class" in algorithm.needs and len(partition.forget) and not removes_a_class.any():
        raise InvalidInput(
            f"{algorithm.name} removes whole classes, and this rule leaves rows of each of its "
            "classes. Use auto or shrink_perturb."
        )


def require_recipe(model: Model, purpose: str = "Retraining") -> None:
    if model.training is None:
        raise InvalidInput(
            f"{purpose} needs the recipe that made the model. "
            f"Set `training` with PATCH /models/{model.id}."
        )
