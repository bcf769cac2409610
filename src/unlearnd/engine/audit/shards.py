"""Updates an ensemble's cached logits when only a few of its shards have changed."""

from collections.abc import Callable

import torch
from torch import Tensor

from unlearnd.data.arrays import Index
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.ensembles import EnsembleClassifier
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inference import read_out
from unlearnd.ensemble import Ensemble, log_probabilities


def from_changed_shards(before: Predictions, after: TaskModel) -> Callable[[Index], Tensor] | None:
    """Gives an ensemble's logits from those of the version before, if few shards differ."""
    old, ensemble = before.model, after.network
    if not (isinstance(old, EnsembleClassifier) and isinstance(after, EnsembleClassifier)):
        return None
    if (len(old.members), old.votes) != (len(after.members), after.votes):
        return None
    if not after.task.has_classes:  # only there do the shards' parts add up
        return None
    changed = [pair for pair in zip(old.members, after.members, strict=True) if not _equal(*pair)]
    if 2 * len(changed) >= len(after.members):
        return None

    def change(_: TaskModel, x: Tensor) -> list[Tensor]:
        assert isinstance(ensemble, Ensemble)
        parts = (ensemble.part(new(x)) - ensemble.part(was(x)) for was, new in changed)
        return [sum(parts, x.new_zeros(len(x), 1, dtype=torch.float32))]

    def logits(index: Index) -> Tensor:
        [difference] = read_out(after.members[0], before.rows.at(index), change)
        return log_probabilities(before.logits(index).exp() + difference)

    return logits


def _equal(one: TaskModel, other: TaskModel) -> bool:
    ours, theirs = (model.network.state_dict() for model in (one, other))
    return all(torch.equal(tensor, theirs[key]) for key, tensor in ours.items())
