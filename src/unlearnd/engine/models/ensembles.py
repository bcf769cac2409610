"""Opens and builds the ensembles of `sisa`, as classifiers that an audit can run."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from unlearnd.data.content import Content
from unlearnd.engine.models.checkpoints.derived import Derived
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout, load_weights
from unlearnd.engine.models.checkpoints.reading import Weights
from unlearnd.engine.models.checkpoints.stored import StoredWeights
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.network import Network, Run
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.ensemble import VOTES_KEY, Ensemble, shards_in


class EnsembleClassifier(Classifier):
    """A classifier whose network is an `Ensemble` of the networks of `members`."""

    def __init__(self, members: Sequence[TaskModel], *, votes: bool) -> None:
        first = with_head(members[0])
        network = Network(
            Ensemble((member.network for member in members), votes=votes, task=first.task.name),
            partial(_run_all, first.run),
            first.takes_tokens,
            first.channels_last,
            first.built_in,
        )
        super().__init__(network, first.preprocessing, first.task, first.saved)
        self.members, self.votes = tuple(members), votes
        self.output_path = f"shards.0.{first.output_path}"
        self.to(first.device).eval()

    def layout(self, of_a_member: CheckpointLayout) -> CheckpointLayout:
        """Gives the layout that holds each member in `of_a_member`, under `shards.N.`."""
        entries = {k: (k, value.dtype) for k, value in self.network.named_buffers(recurse=False)}
        of_the_loss: Weights = {}
        derived: dict[str, Derived] = {}
        for prefix in (f"shards.{number}." for number in range(len(self.members))):
            for ours, (theirs, dtype) in of_a_member.entries.items():
                entries[prefix + ours] = prefix + theirs, dtype
            of_the_loss |= {prefix + k: v.clone() for k, v in of_a_member.of_the_loss.items()}
            derived |= {prefix + k: parts.under(prefix) for k, parts in of_a_member.derived.items()}
        return CheckpointLayout(entries, of_the_loss, derived)


def _run_all(run: Run, ensemble: Any, x: Tensor) -> Tensor:
    combined: Tensor = ensemble.combine(run(shard, x) for shard in ensemble.shards)
    return combined


def first_member(model: TaskModel) -> TaskModel:
    """Gives an ensemble's first member, or any other model itself."""
    return model.members[0] if isinstance(model, EnsembleClassifier) else model


def load_version(factory: ModelFactory, checkpoint: Content) -> tuple[TaskModel, CheckpointLayout]:
    """Loads a stored version, which may be an ensemble. The layout is that of one network."""
    weights, blank = StoredWeights(checkpoint).mapped(), factory.blank()
    if VOTES_KEY not in weights:
        return blank, load_weights(blank, weights, is_mapped=True)
    members = []
    for shard in shards_in(weights):
        members.append(copy.deepcopy(blank))
        layout = load_weights(members[-1], shard)
    return EnsembleClassifier(members, votes=bool(weights[VOTES_KEY])), layout
