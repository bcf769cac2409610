"""Refuses an upload whose outputs are in another order than its dataset's classes.

Forgetting one class would then remove another, and pass.
"""

import json
from collections.abc import Callable

import numpy as np
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Floats, Index
from unlearnd.data.class_outputs import in_output_order, outputs_by_name
from unlearnd.data.dataset import Summary
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.tasks import Task
from unlearnd.engine.training.inference import read_out
from unlearnd.engine.uploads.reordering import (
    ClassRows,
    ColumnRows,
    Moves,
    better_moves,
    pull_together,
)

_MOST_OUTPUTS = 2048
_MOST_ROWS, _FEWEST_ROWS_A_CLASS = 4096, 4
_MOST_FEATURES = 1024
_FAR_APART = 0.9
_MOVES_SHOWN = 3


def check_class_order(model: Predictions, training_rows: Index, summary: Summary) -> None:
    """Raises `InvalidInput`, with the order to send, if that fits the training rows clearly better.

    `summary` is the dataset's own, and the targets of `model` are in the order of its outputs.
    """
    if not (model.model.task.has_logits and 1 < model.width <= _MOST_OUTPUTS):
        return
    if _has_its_first_weights(with_head(model.model)):
        return
    index = np.random.default_rng(0).permutation(training_rows)
    targets = model.rows.targets[index]

    def features(places: Index) -> Floats:
        return read_out(model.model, model.rows.at(index[places]), _some_features)[0].numpy()

    if model.model.task.has_classes:
        shares = np.bincount(targets) / len(targets)
        most = max(_FEWEST_ROWS_A_CLASS, _MOST_ROWS // np.count_nonzero(shares))
        index = np.concatenate([index[targets == n][:most] for n in np.flatnonzero(shares)])
        rows = ClassRows(model.logits(index).numpy(), model.rows.targets[index], shares)
        moves = better_moves(rows, features)
        moves = {} if moves and _are_swapped_by_luck(model, rows, features) else moves
    else:
        index = index[:_MOST_ROWS]
        outputs = model.logits(index).double().numpy()
        columns = ColumnRows(outputs, targets[:_MOST_ROWS], model.model.task.has_probabilities)
        moves = better_moves(columns, features)
    if moves:
        raise InvalidInput(_refusal(moves, model, summary))


def _some_features(model: Classifier, x: Tensor) -> list[Tensor]:
    return [_thinned(model.logits_and_features(x)[1])]


def _thinned(columns: Tensor) -> Tensor:
    return columns[:, :: -(-columns.shape[1] // _MOST_FEATURES)]


def _are_swapped_by_luck(
    model: Predictions, rows: ClassRows, features: Callable[[Index], Floats]
) -> bool:
    """Tells whether a model of two classes that lie far apart shows no sign of being trained."""
    if model.width != 2 or (rows.logits.argmax(1) != rows.targets).mean() < _FAR_APART:
        return False
    weight = with_head(model.model).output_layer.get_parameter("weight").detach().cpu().flatten(1)
    head = _thinned(weight[1:] - weight[:1] if len(weight) == 2 else weight).numpy()
    hidden = features(np.arange(len(rows.targets)))
    is_plain = head.shape == (1, hidden.shape[1])
    return is_plain and not pull_together(head[0], hidden, rows.targets == 1)


def _has_its_first_weights(model: Classifier) -> bool:
    """Tells whether all layers fill just the range that torch draws them from.

    An untrained network may tell two classes apart by luck, and the wrong way round.
    """
    for layer in model.weighted_layers().values():
        weight = layer.get_parameter("weight").detach()
        reach = float(weight.abs().max()) * weight[0].numel() ** 0.5
        if not 1 - 10 / min(weight.numel(), 100) < reach < 1.01:
            return False
    return True


def _refusal(moves: Moves, model: Predictions, summary: Summary) -> str:
    given = model.model.preprocessing.class_outputs or range(len(summary.classes))
    spare = iter(sorted(set(range(model.width)) - {moves.get(n, n) for n in given}))
    taken = set(moves.values()) - moves.keys()  # perhaps by a class without rows
    outputs = [next(spare) if n in taken else moves.get(n, n) for n in given]
    moved = [(name, n) for name, n in zip(summary.classes, given, strict=True) if n in moves]
    shown = (f"{name!r} fits output {moves[n]} and not {n}" for name, n in moved[:_MOVES_SHOWN])
    saved = model.model.saved
    if saved and outputs_by_name(summary.classes, saved.labels):
        fix = "Correct `id2label` in its config.json, or add"
    elif _follows_classes(summary, model.model.task):
        names = json.dumps(in_output_order(summary.classes, outputs), ensure_ascii=False)
        fix = f"Add the dataset again with `classes` {names}, or add"
    else:
        fix = "`classes` only names these labels, so put them into the model's order, or add"
    return (
        "The model's outputs are in another order than the dataset's classes. On the training "
        f"rows, {', '.join(shown)}. {fix} the model with `input.class_outputs` {outputs}."
    )


def _follows_classes(summary: Summary, task: Task) -> bool:
    """Tells whether the option `classes` would reorder this dataset, and not only rename."""
    is_npz = summary.read_as.get("format", "npz") == "npz"
    if not task.has_classes:
        return not is_npz and summary.classes[0] != "y0"
    return summary.classes == summary.labels and not (is_npz and summary.labels[0] == "0")
