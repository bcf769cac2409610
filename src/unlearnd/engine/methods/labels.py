"""Wrong labels for the forget rows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.rows import Rows
from unlearnd.engine.task import Task


def classes_to_choose_from(task: Task) -> Tensor:
    """Never a removed class, which would be revived, nor an output that no class has."""
    kept = np.setdiff1d(range(task.blueprint.classes), task.removed_classes)
    if len(kept) == 1 and kept[0] in task.forget.labels:
        raise InvalidInput("Only one class is left, so no row can get another label. Use auto.")
    return torch.from_numpy(kept)


def other_label_drawer(task: Task) -> Callable[[Tensor], Tensor]:
    """Draws for each label another one, evenly."""
    kept = classes_to_choose_from(task)

    def draw(labels: Tensor) -> Tensor:
        own = labels.cpu()
        is_kept = torch.isin(own, kept)
        place = (torch.rand(len(own), dtype=torch.double) * (len(kept) - is_kept.long())).long()
        place += is_kept & (kept[place] >= own)  # steps over the row's own class
        return kept[place].to(labels.device)

    return draw


def forget_then_retain(forget: Rows, retain: Rows) -> Rows:
    """One set, in which the positions below `len(forget)` are the forget rows."""
    return retain.at(np.concatenate([forget.index, retain.index]))
