"""Puts a dataset's classes into the order of one model's outputs, by its `input.class_outputs`."""

import copy
from collections import Counter
from collections.abc import Sequence

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.names import Names


def outputs_by_name(classes: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Return the position of each class among a model's output `names`, if these tell it.

    A class without a match takes the only output that is left, or else keeps its own.
    """
    distinct = Names(name for name, times in Counter(names).items() if times == 1)
    position = {name: output for output, name in enumerate(names)}
    found = {n: position[name] for n, own in enumerate(classes) if (name := distinct.find(own))}
    lacking = [n for n in range(len(classes)) if n not in found]
    free = set(range(len(names))) - set(found.values())
    # Labels from 0 may stand for names from 1.
    if not found or (lacking and all(own.isdigit() for own in classes)):
        return None
    found |= {lacking[0]: min(free)} if len(lacking) == len(free) == 1 else {n: n for n in lacking}
    outputs = [found[n] for n in range(len(classes))]
    return outputs if len(set(outputs)) == len(outputs) and max(outputs) < len(names) else None


def in_output_order(names: Sequence[str], class_outputs: Sequence[int] | None) -> list[str]:
    """Reorder the names of a dataset's classes. An output without a class gets a made-up name."""
    if class_outputs is None:
        return list(names)
    named = dict(zip(class_outputs, names, strict=False))
    return [named.get(output, f"unused-{output}") for output in range(max(class_outputs) + 1)]


def with_class_outputs(data: PreparedDataset, class_outputs: list[int] | None) -> PreparedDataset:
    """Return a view of the dataset whose targets and classes are in the model's order."""
    if class_outputs is None:
        return data
    summary, count = data.summary, len(data.summary.classes)
    has_classes = summary.task == "classification"
    if len(class_outputs) != count or (not has_classes and max(class_outputs) >= count):
        raise InvalidInput(
            f"`input.class_outputs` needs the position of an output, from 0, for each of the "
            f"dataset's {count} `classes`."
        )
    view = copy.copy(data)
    if has_classes:
        view.targets = np.array(class_outputs)[data.targets]
    else:
        view.targets = np.ascontiguousarray(data.targets[:, np.argsort(class_outputs)])
    names = {
        key: in_output_order(getattr(summary, key), class_outputs) for key in ("classes", "labels")
    }
    view.summary = summary.model_copy(update=names)
    return view
