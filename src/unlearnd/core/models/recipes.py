"""Fits a model's recipe and metric to its dataset."""

import numpy as np

from unlearnd.contracts.base import TASK_METRICS, TaskName
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Loss, Recipe
from unlearnd.contracts.strategies import AVERAGES_NEED_INIT, Layered, Sisa
from unlearnd.core.models.strategies import recipe_of
from unlearnd.data.dataset import Summary
from unlearnd.store.db.tables import Dataset, Model

_LOSSES: dict[TaskName, tuple[Loss, ...]] = {
    "classification": ("cross_entropy", "binary_cross_entropy"),
    "multilabel": ("binary_cross_entropy",),
    "regression": ("mse", "l1", "huber", "smooth_l1"),
    "generation": ("cross_entropy",),
}
_OF_A_FRESH_START = {"start", "embedding_std"}


def checked_metric(metric: str | None, dataset: Dataset) -> str:
    """Checks a metric against a ready dataset's task. `None` gives the task's default."""
    if (task := _summary(dataset).task) == "none":
        raise InvalidInput(
            "The dataset has no labels, so only an `opaque` model can use it. Add it again with "
            "`label`."
        )
    if metric and metric not in TASK_METRICS[task]:
        raise InvalidInput(
            f"The metric {metric} does not fit the dataset's task, which is {task}. Use one of "
            f"{', '.join(TASK_METRICS[task])}.",
            fields=["metric"],
        )
    return metric or TASK_METRICS[task][0]


def checked_threshold(threshold: float | None, dataset: Dataset) -> float | None:
    """Checks that a ready dataset has decisions of yes or no, if there is a threshold."""
    summary = _summary(dataset)
    if threshold is None or summary.task == "multilabel":
        return threshold
    if summary.task == "regression":
        raise InvalidInput("A regression has no `threshold`. Leave it out.")
    if (classes := len(summary.classes)) != 2:
        raise InvalidInput(
            f"`threshold` is for two classes, and the dataset has {classes}. Leave it out."
        )
    return threshold


def _summary(dataset: Dataset) -> Summary:
    return Summary.model_validate(dataset.summary)


def _check_task(recipe: Recipe, task: TaskName) -> None:
    strategy = recipe.strategy
    has_no_labels = task in ("regression", "generation")
    needs_a_head = isinstance(strategy, Layered) or (
        isinstance(strategy, Sisa) and strategy.is_ensemble
    )
    if task == "generation" and needs_a_head:
        raise InvalidInput(
            "`layered` and an ensemble of `sisa` are not for language models. Use the strategy "
            '{"name": "sisa", "aggregate": "weights"}.',
            fields=["training.strategy"],
        )
    unsuited = {
        "class_weights": has_no_labels and recipe.class_weights,
        "label_smoothing": has_no_labels and recipe.label_smoothing,
        "pos_weight": has_no_labels and recipe.pos_weight,
        "loss": recipe.loss and recipe.loss not in _LOSSES[task],
        "strategy.aggregate": task != "classification"
        and isinstance(strategy, Sisa)
        and strategy.aggregate == "vote",
    }
    for field in (field for field, applies in unsuited.items() if applies):
        raise InvalidInput(
            f"`training.{field}` does not fit the dataset's task, which is {task}. Leave it out."
        )


def _check_binary_loss(recipe: Recipe, task: TaskName, classes: int) -> None:
    is_binary = recipe.pos_weight or recipe.loss == "binary_cross_entropy"
    if is_binary and task == "classification" and classes != 2:
        raise InvalidInput(
            "`training.pos_weight` and `binary_cross_entropy` are for two classes or for several "
            f"labels, and the dataset has {classes} classes. Use `class_weights`, or make its "
            "`task` multilabel."
        )
    if recipe.pos_weight and len(recipe.pos_weight) not in (1, classes * (task == "multilabel")):
        raise InvalidInput(
            f"`training.pos_weight` has {len(recipe.pos_weight)} values. Give one or, for "
            "multilabel, one for each of the dataset's `classes`."
        )


def with_its_start(recipe: Recipe, model: Model) -> Recipe:
    """Completes what a new recipe says of its start, or refuses it for want of `init`.

    What it leaves unsaid of a fresh start stays as in the model's earlier recipe.
    """
    if recipe.needs_init and "init" not in recipe.model_fields_set:
        raise InvalidInput(
            "The recipe does not say which weights the training began from, so a retraining would "
            "begin from random ones. Give `training.init`: the pretrained file or folder (the "
            'client also takes "hf:ORG/NAME"), or "default" if it did begin from random weights.',
            code="no_init",
            fields=["training.init"],
        )
    # A Hugging Face upload that is silent on its start gets by only if its recipe can be tried.
    is_silent = recipe.model_fields_set.isdisjoint({"init", *_OF_A_FRESH_START})
    is_an_upload = bool(model.checkpoint_id) and not model.is_ready
    in_doubt = is_silent and is_an_upload and model.architecture["name"] == "huggingface"
    found: dict[str, object] = {"needs_init": in_doubt}
    if recipe.model_fields_set & _OF_A_FRESH_START or recipe.init == "orthogonal":
        return recipe.model_copy(update=found)
    if (earlier := recipe_of(model)) and earlier.init == recipe.init:
        found |= {field: getattr(earlier, field) for field in _OF_A_FRESH_START}
    elif _has_embeddings(model):
        found["embedding_std"] = "auto"
    return recipe.model_copy(update=found)


def _has_embeddings(model: Model) -> bool:
    """Tells whether the description lists a table. Other networks bring their own start."""
    layers = model.architecture.get("layers") or []
    listed = layers.values() if isinstance(layers, dict) else layers
    return any(isinstance(each, dict) and each["type"].startswith("Embedding") for each in listed)


def fitted_to(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Checks a recipe against a ready dataset, and computes `balanced` class weights.

    They are computed once, so that a deletion does not shift the model's decision threshold.
    """
    summary, weights = _summary(dataset), recipe.class_weights
    _check_task(recipe, summary.task)
    strategy = recipe.strategy
    if isinstance(strategy, Sisa) and not (strategy.is_ensemble or recipe.pretrained_file):
        raise InvalidInput(AVERAGES_NEED_INIT, code="no_init", fields=["training.init"])
    classes = len(summary.classes)
    _check_binary_loss(recipe, summary.task, classes)
    if isinstance(weights, list) and len(weights) < classes:
        raise InvalidInput(
            f"`training.class_weights` has {len(weights)} values, and the dataset {classes} "
            "classes. Give one for each, in the order of the dataset's `classes`."
        )
    if weights != "balanced":
        return recipe
    if len(summary.class_rows) != classes:
        raise InvalidInput("This dataset's classes were not counted. Give `class_weights` a list.")
    counts = [summary.class_rows[name].train for name in summary.classes]
    if summary.task == "multilabel":  # a label's rows then weigh as much as all others together
        balanced = [
            (summary.rows.train - n) / n if 0 < n < summary.rows.train else 1.0 for n in counts
        ]
    else:
        even = sum(counts) / np.count_nonzero(counts)
        balanced = [float(even / count) if count else 1.0 for count in counts]
    return recipe.model_copy(update={"class_weights": balanced, "class_weights_fitted": True})


def require_recipe(model: Model, purpose: str) -> None:
    """Works like `require_training`, for a purpose that no trainer can serve."""
    require_training(model, purpose)
    if trainer := (model.training or {}).get("trainer"):
        raise InvalidInput(
            f"{purpose} needs a recipe, and the model has the trainer {trainer!r} in its place. "
            "The service can run that command, but cannot change or repeat its steps. Use `auto`, "
            "or `retrain` without parameters.",
            code="no_recipe",
            fields=["training"],
        )


def require_training(model: Model, purpose: str = "Retraining") -> None:
    """Raises `InvalidInput` unless the model has a recipe or a trainer, which `purpose` needs."""
    if model.training is None:
        raise InvalidInput(
            f"{purpose} needs the recipe that made the model. "
            f"Set `training` with PATCH /models/{model.id}.",
            code="no_recipe",
            fields=["training"],
        )
