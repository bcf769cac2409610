"""The ensemble that the strategy `sisa` trains. The worker and the client both run this class."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.base import TaskName
from unlearnd.contracts.errors import InvalidInput

VOTES_KEY = "ensemble_votes"
"""The checkpoint's entry that marks an ensemble. It is true if the shards vote."""

_TASK_KEY = "ensemble_task"  # its position in `_TASKS`; left out for classification
_TASKS: tuple[TaskName, ...] = ("classification", "multilabel", "regression")
_TIE_BREAK = 0.5  # the mean probability counts as half a vote
_LEAST_PROBABILITY = 1e-12


class Ensemble(nn.Module):
    """Runs a network for each shard, and averages what they predict.

    It gives the logarithm of each class's probability, the logit of each label's, or the numbers.
    """

    def __init__(
        self, shards: Iterable[nn.Module], *, votes: bool, task: TaskName = "classification"
    ) -> None:
        super().__init__()
        self.shards, self._votes, self._task = nn.ModuleList(shards), votes, task
        self.register_buffer(VOTES_KEY, torch.tensor(votes))
        if task != "classification":
            self.register_buffer(_TASK_KEY, torch.tensor(_TASKS.index(task)))

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """Passes the arguments to every shard, and combines their logits."""
        outputs = (shard(*args, **kwargs) for shard in self.shards)
        return self.combine(getattr(output, "logits", output) for output in outputs)

    def combine(self, logits: Iterable[Tensor]) -> Tensor:
        """Gives the ensemble's outputs for those of its shards."""
        if self._task == "classification":
            return log_probabilities(torch.stack([self.part(one) for one in logits]).sum(0))
        each = torch.stack([one.float().reshape(len(one), -1) for one in logits])
        if self._task == "regression":
            return each.mean(0)
        present, absent = (nn.functional.logsigmoid(z).logsumexp(0) for z in (each, -each))
        return present - absent

    def part(self, logits: Tensor) -> Tensor:
        """Returns one shard's term of the class probabilities. One logit means two classes."""
        logits = logits.float().reshape(len(logits), -1)
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        share = logits.softmax(1) / len(self.shards)
        if not self._votes:
            return share
        vote = nn.functional.one_hot(logits.argmax(1), logits.shape[1])
        return (vote + _TIE_BREAK * share) / (len(self.shards) + _TIE_BREAK)


def log_probabilities(probabilities: Tensor) -> Tensor:
    """Takes the logarithm, and keeps it finite."""
    return probabilities.clamp(min=_LEAST_PROBABILITY).log()


def shards_in(weights: Mapping[str, Tensor]) -> Sequence[dict[str, Tensor]]:
    """Splits an ensemble's checkpoint into those of its shards."""
    shards: dict[int, dict[str, Tensor]] = {}
    for key, tensor in weights.items():
        if key not in (VOTES_KEY, _TASK_KEY):
            _, number, own = key.split(".", 2)
            shards.setdefault(int(number), {})[own] = tensor
    return [shards[number] for number in sorted(shards)]


def from_file(path: str | os.PathLike[str], build: Callable[[], nn.Module]) -> Ensemble:
    """Loads each shard into a network from `build`, and gives the ensemble in eval mode."""
    weights = torch.load(os.fspath(path), map_location="cpu", weights_only=True)
    if VOTES_KEY not in weights:
        raise InvalidInput(
            "This checkpoint is one network, and no ensemble. Load it with load_state_dict."
        )
    networks = []
    for shard in shards_in(weights):
        networks.append(build())
        networks[-1].load_state_dict(shard)
    task = _TASKS[int(weights.get(_TASK_KEY, 0))]
    return Ensemble(networks, votes=bool(weights[VOTES_KEY]), task=task).eval()
