"""SISA (Bourtoule et al., 2021): a network for each shard, with a saved state after each slice."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.strategies import Sisa
from unlearnd.engine.models.ensembles import EnsembleClassifier
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.strategies.base import Trained, Training
from unlearnd.engine.strategies.manifest import chain_of
from unlearnd.engine.training.loop import OnStep, portion, seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

_WEIGHTS, _OPTIMIZER = "weights/", "optimizer/"


@dataclass(frozen=True)
class _Stage:
    """The training of one shard on its slices up to `number`, counted from 1."""

    shard: int
    number: int
    rows: Rows
    key: str

    @property
    def chain(self) -> str:
        return chain_of(self.shard)

    @property
    def slot(self) -> str:
        return f"{self.chain}-slice-{self.number:03}"


def train_sisa(training: Training, settings: Sisa) -> Trained:
    """Trains the shards that have no saved result, and gives the ensemble of all."""
    check_size(training, settings)
    shards = [stages for stages in _stages(training, settings) if stages]
    blank, members, retrained = training.blank(), [], []
    unused = None
    for done, stages in enumerate(shards):
        on_step = portion(training.on_step, done / len(shards), (done + 1) / len(shards))
        members.append(copy.deepcopy(blank))
        if _train_shard(training, settings, members[-1], stages, on_step):
            retrained.append(stages[0].chain)
        unused = training.finish(members[-1])
    model = EnsembleClassifier(members, votes=settings.aggregate == "vote")
    return Trained(model, settings, retrained, _warnings(training, settings, shards), unused)


def check_size(training: Training, settings: Sisa) -> None:
    """Raises `InvalidInput` if the shards together have too many parameters."""
    each = training.inputs.factory.count_parameters()
    if each * settings.shards > training.max_parameters:
        raise InvalidInput(
            f"{settings.shards} shards of {each} parameters pass the limit of "
            f"{training.max_parameters}. Lower `training.strategy.shards`, or raise "
            "UNLEARND_MAX_PARAMETERS."
        )


def train_shards(training: Training, settings: Sisa, shards: Sequence[int]) -> None:
    """Trains some of the shards and saves their states, which `train_sisa` then reuses."""
    stages, model = _stages(training, settings), training.blank()
    for done, shard in enumerate(shards):
        if stages[shard]:
            on_step = portion(training.on_step, done / len(shards), (done + 1) / len(shards))
            _train_shard(training, settings, model, stages[shard], on_step)


def _stages(training: Training, settings: Sisa) -> list[list[_Stage]]:
    """Lists each shard's stages, without those that have no rows yet."""
    index, assignment = training.rows.index, training.assignment
    shard_of = (assignment.group[index] * settings.shards).astype(int)
    shards: list[list[_Stage]] = []
    for shard in range(settings.shards):
        own, key = index[shard_of == shard], ""
        slice_of = (assignment.turn[own] * settings.slices).astype(int) + 1
        shards.append([])
        for number in range(1, settings.slices + 1):
            key = training.key(own[slice_of == number], settings.slices, shard, key)
            if len(rows := own[slice_of <= number]):
                shards[-1].append(_Stage(shard, number, training.rows.at(rows), key))
    return shards


def _train_shard(
    training: Training, settings: Sisa, model: TaskModel, stages: list[_Stage], on_step: OnStep
) -> bool:
    """Resumes a shard from its latest usable state. Tells whether any training was left."""
    states, slices = training.states, settings.slices
    done, saved = _latest_state(training, stages)
    for stage in stages[:done]:
        states.keep(stage.slot, stage.key)
    model.network.load_state_dict(_from(_WEIGHTS, saved))
    moments = _from(_OPTIMIZER, saved)

    for stage in stages[done:]:
        began, number = time.perf_counter(), stage.number
        # Stage r reads r slices, so this is its share of the steps, and of the schedule.
        start_at, end_at = (r * (r + 1) / (slices * (slices + 1)) for r in (number - 1, number))
        with seeded(training.seed_for("stage", stage.shard, number)):
            moments = train(
                model,
                stage.rows,
                training.recipe,
                portion(on_step, start_at, end_at),
                epochs=2 * training.recipe.epochs / (slices + 1),
                part=(start_at, end_at),
                resumed=moments,
            ).state()
        if number == slices:
            moments = {}
        weights = model.network.state_dict()
        states.save(stage.slot, _under(_WEIGHTS, weights) | _under(_OPTIMIZER, moments))
        seconds = time.perf_counter() - began
        states.add(stage.slot, stage.key, training.mask(stage.rows.index), seconds, stage.chain)
    model.zero_grad()
    return done < len(stages)


def _latest_state(training: Training, stages: list[_Stage]) -> tuple[int, dict[str, Tensor]]:
    """Gives the number of stages that are done, and the tensors to go on from."""
    for done, stage in reversed(list(enumerate(stages, start=1))):
        if saved := training.states.tensors(stage.slot, stage.key):
            return done, saved
    with seeded(training.seed_for("start", stages[0].shard)):
        return 0, _under(_WEIGHTS, training.inputs.factory.fresh().network.state_dict())


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _from(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _warnings(training: Training, settings: Sisa, shards: list[list[_Stage]]) -> list[str]:
    warnings, fix = [], "Lower `training.strategy.shards`."
    if empty := settings.shards - len(shards):
        warnings.append(
            f"{empty} of the {settings.shards} shards hold nobody, so the ensemble leaves them "
            f"out. {fix}"
        )
    if lacking := sum(training.classes_missing_from(stages[-1].rows) > 0 for stages in shards):
        warnings.append(
            f"{lacking} of the {settings.shards} shards lack a class, and never predict it. {fix}"
        )
    return warnings
