"""Checks that a method suits a model and the rows that it is to remove."""

from collections.abc import Callable, Iterable

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Auto, ConcreteMethod, asks_for_the_recipe, for_task
from unlearnd.contracts.requests import DeletionRequest
from unlearnd.core.access import ProjectAccess
from unlearnd.core.models import experiments, strategies, training_records
from unlearnd.core.models.anatomy import anatomy_of
from unlearnd.core.models.recipes import require_recipe, require_training
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.models.anatomy import check_recipe, is_demanding
from unlearnd.store.db.tables import Model

_NEEDS_OF_A_RECIPE = {"recipe", "record", "plain_sgd", "decay_to_init"}
_NEEDS_OF_A_RUN = {"whole_class", "other_class", "input_gradients"}


def refuse_if_opaque(model: Model, purpose: str) -> None:
    """Raises `InvalidInput` if the service cannot run the model, which `purpose` needs."""
    if strategies.is_opaque(model):
        raise InvalidInput(
            f"{purpose} needs to run the model, and the service cannot run an `opaque` one. Its "
            "trainer removes rows, with `auto` or with `retrain` without parameters.",
            code="opaque_model",
        )


def check_completions(request: object, model: Model, dataset: PreparedDataset) -> None:
    """Raises `InvalidInput` if a request asks for completions that the model cannot give."""
    if not (isinstance(request, DeletionRequest) and request.sample_completions):
        return
    refuse_if_opaque(model, "`sample_completions`")
    if dataset.summary.task != "generation":
        raise InvalidInput(
            "`sample_completions` is for language models, and this model is none. Leave it out.",
            fields=["sample_completions"],
        )


def check_suits(
    algorithm: Auto | ConcreteMethod,
    model: Model,
    dataset: PreparedDataset,
    partitioned: Callable[[], Partition],
) -> None:
    """Raises `InvalidInput` if the model or the forget set lacks what the method needs."""
    retrains_plainly = asks_for_the_recipe(algorithm, "weights", adopted=False)
    if not retrains_plainly:
        refuse_if_opaque(model, f"This form of {algorithm.name}")
    for_task(algorithm, dataset.summary.task, strategies.recipe_of(model))
    if isinstance(algorithm, Auto) and algorithm.budget and algorithm.budget.fraction:
        require_recipe(model, "A budget that is a fraction of retraining")
    if "recipe" in algorithm.needs:
        require_training(model)
    if not (retrains_plainly or _NEEDS_OF_A_RECIPE.isdisjoint(algorithm.needs)) and model.training:
        require_recipe(model, f"This form of {algorithm.name}")
    if _NEEDS_OF_A_RUN.isdisjoint(algorithm.needs):
        return
    partition = partitioned()
    if not len(partition.forget):  # no method will run
        return
    forgotten, name = dataset.targets[partition.forget], algorithm.name
    in_removed_class = np.isin(forgotten, partition.removed_classes)
    if "whole_class" in algorithm.needs and not in_removed_class.any():
        raise InvalidInput(
            f"{name} removes whole classes, and this rule leaves rows of each of its "
            "classes. Use auto or shrink_perturb."
        )
    classes_left = len(dataset.summary.classes) - len(partition.removed_classes)
    if "other_class" in algorithm.needs and classes_left == 1 and not in_removed_class.all():
        raise InvalidInput(
            f"{name} gives each forget row another label, and the only class that is left is that "
            "of some of these rows. Use auto or shrink_perturb."
        )
    if "input_gradients" in algorithm.needs and _takes_tokens(model, dataset):
        raise InvalidInput(
            f"{name} steps along the gradient of the input, and this model reads tokens, which "
            "have none. Use auto or boundary_expand."
        )


def check_network_suits(
    access: ProjectAccess,
    algorithms: Iterable[Auto | ConcreteMethod],
    model: Model,
    partitioned: Callable[[], Partition],
    version: int | None = None,
) -> None:
    """Raises `InvalidInput` if the network or its training does not allow one of the methods."""
    methods = [one for one in algorithms if not isinstance(one, Auto) and is_demanding(one)]
    if not methods:
        return
    recipe = strategies.recipe_of(model)
    with access.read() as transaction:
        session = transaction.session
        anatomy = anatomy_of(session, model)
        for name in dict.fromkeys(one.name for one in methods if "record" in one.needs):
            start = experiments.start_of(session, model.id, version)
            training_records.states_for(session, model, start, name)
    for method in methods:
        check_recipe(method, recipe)
        if anatomy:  # without one, the job makes the same check
            anatomy.check(method, recipe, len(partitioned().forget) + len(partitioned().retain))


def _takes_tokens(model: Model, dataset: PreparedDataset) -> bool:
    layers = model.architecture["layers"] if model.architecture["name"] == "sequential" else []
    embeds = any(layer["type"] in ("Embedding", "EmbeddingBag") for layer in layers)
    return dataset.summary.kind == "text" or embeds or model.architecture.get("takes_tokens", False)
