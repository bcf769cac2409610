"""SISA (Bourtoule et al., 2021): a network for each shard, with a saved state after each slice."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.strategies import AVERAGES_NEED_INIT, Sisa
from unlearnd.engine.models.ensembles import EnsembleClassifier
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.strategies.averaging import RunningMean, changeable_keys, measure_batch_norms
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
    """Trains the shards that have no saved result, and gives their ensemble or their mean."""
    check_settings(training, settings)
    shards = [stages for stages in _stages(training, settings) if stages]
    trainer, unused = _ShardTrainer(training, settings), None
    if settings.is_ensemble:
        members = [copy.deepcopy(member) for member in trainer.each(shards)]
        for member in members:
            unused = training.finish(member)
        model: TaskModel = EnsembleClassifier(members, votes=settings.aggregate == "vote")
    else:
        mean = RunningMean()
        for _ in trainer.each(shards):
            mean.add(trainer.weights())
        model = trainer.model
        model.network.load_state_dict(mean.tensors, strict=False)
        with seeded(training.seed_for("statistics")):
            measure_batch_norms(model, training.rows)
        unused = training.finish(model)
    warnings = _warnings(training, settings, shards)
    return Trained(model, settings, trainer.retrained, warnings, unused)


def check_settings(training: Training, settings: Sisa) -> None:
    """Raises `InvalidInput` if an ensemble has too many parameters, or a mean no shared start."""
    if not settings.is_ensemble:
        if training.recipe.pretrained_file is None:
            raise InvalidInput(AVERAGES_NEED_INIT)
        return
    each = training.inputs.factory.count_parameters()
    if each * settings.shards > training.max_parameters:
        raise InvalidInput(
            f"{settings.shards} shards of {each} parameters pass the limit of "
            f"{training.max_parameters}. Lower `training.strategy.shards`, or raise "
            "UNLEARND_MAX_PARAMETERS."
        )


def train_shards(training: Training, settings: Sisa, shards: Sequence[int]) -> None:
    """Trains some of the shards and saves their states, which `train_sisa` then reuses."""
    check_settings(training, settings)
    stages = _stages(training, settings)
    for _ in _ShardTrainer(training, settings).each([stages[n] for n in shards if stages[n]]):
        pass


def _stages(training: Training, settings: Sisa) -> list[list[_Stage]]:
    """Lists each shard's stages, without those that have no rows yet."""
    index, assignment = training.rows.index, training.assignment
    shard_of = (assignment.group[index] * settings.shards).astype(int)
    shards: list[list[_Stage]] = []
    for shard in range(settings.shards):
        own = index[shard_of == shard]
        key = "" if settings.is_ensemble else "shared start"
        slice_of = (assignment.turn[own] * settings.slices).astype(int) + 1
        shards.append([])
        for number in range(1, settings.slices + 1):
            key = training.key(own[slice_of == number], settings.slices, shard, key)
            if len(rows := own[slice_of <= number]):
                shards[-1].append(_Stage(shard, number, training.rows.at(rows), key))
    return shards


class _ShardTrainer:
    """Trains one shard after the other, in a single network.

    The members of an ensemble each draw their own start. Shards whose weights are averaged share
    one, a new head or adapter included, and their states hold only what training may change.
    """

    def __init__(self, training: Training, settings: Sisa) -> None:
        self._training = training
        self._slices = settings.slices
        self._shared_start: dict[str, Tensor] | None = None
        self.retrained: list[str] = []
        if settings.is_ensemble:
            self.model = training.blank()
            self._keys = list(self.model.network.state_dict())
        else:
            self.model = training.fresh("start")
            self._keys = changeable_keys(self.model, training.recipe.frozen)
            self._shared_start = {key: tensor.clone() for key, tensor in self.weights().items()}

    def weights(self) -> dict[str, Tensor]:
        """Gives the network's tensors that may differ between shards."""
        state = self.model.network.state_dict()
        return {key: state[key] for key in self._keys}

    def each(self, shards: list[list[_Stage]]) -> Iterator[TaskModel]:
        """Yields the network once for each shard, with that shard's final weights."""
        for done, stages in enumerate(shards):
            span = done / len(shards), (done + 1) / len(shards)
            self._train(stages, portion(self._training.on_step, *span))
            yield self.model

    def _train(self, stages: list[_Stage], on_step: OnStep) -> None:
        training, states, slices = self._training, self._training.states, self._slices
        done, moments = self._resume(stages)
        for stage in stages[:done]:
            states.keep(stage.slot, stage.key)
        if done < len(stages):
            self.retrained.append(stages[0].chain)

        for stage in stages[done:]:
            began, number = time.perf_counter(), stage.number
            # Stage r reads r slices, so this is its share of the steps, and of the schedule.
            start, end = (r * (r + 1) / (slices * (slices + 1)) for r in (number - 1, number))
            with seeded(training.seed_for("stage", stage.shard, number)):
                moments = train(
                    self.model,
                    stage.rows,
                    training.recipe,
                    portion(on_step, start, end),
                    epochs=2 * training.recipe.epochs / (slices + 1),
                    part=(start, end),
                    resumed=moments,
                ).state()
            if number == slices:
                moments = {}
            states.save(stage.slot, _under(_WEIGHTS, self.weights()) | _under(_OPTIMIZER, moments))
            seconds = time.perf_counter() - began
            states.add(stage.slot, stage.key, training.mask(stage.rows.index), seconds, stage.chain)
        self.model.zero_grad()

    def _resume(self, stages: list[_Stage]) -> tuple[int, dict[str, Tensor]]:
        """Loads a shard's latest usable state, or else its start.

        Gives the number of stages that are done, and the optimiser's state after them.
        """
        network = self.model.network
        for done, stage in reversed(list(enumerate(stages, start=1))):
            if saved := self._training.states.tensors(stage.slot, stage.key):
                network.load_state_dict(_from(_WEIGHTS, saved), strict=False)
                return done, _from(_OPTIMIZER, saved)
        if (start := self._shared_start) is None:
            start = self._training.fresh("start", stages[0].shard).network.state_dict()
        network.load_state_dict(start, strict=False)
        return 0, {}


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _from(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _warnings(training: Training, settings: Sisa, shards: list[list[_Stage]]) -> list[str]:
    warnings, fix = [], "Lower `training.strategy.shards`."
    if empty := settings.shards - len(shards):
        warnings.append(
            f"{empty} of the {settings.shards} shards hold nobody, and are left out. {fix}"
        )
    if not settings.is_ensemble:
        return warnings
    if lacking := sum(training.classes_missing_from(stages[-1].rows) > 0 for stages in shards):
        warnings.append(
            f"{lacking} of the {settings.shards} shards lack a class, and never predict it. {fix}"
        )
    return warnings
