"""Makes an experiment's runs, stacked where the model and the method allow it."""

import copy
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Literal

from torch import Tensor

from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.methods import Auto, ConcreteMethod, Retrain
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit import Auditor
from unlearnd.engine.experiment.measuring import Evaluator, MeasuredRun
from unlearnd.engine.experiment.monitor import Monitor, SearchMeter
from unlearnd.engine.experiment.retraining import in_stacks, retrain_each
from unlearnd.engine.experiment.scoring import Logits, Trace
from unlearnd.engine.experiment.stacked.methods import apply_stacked, stack_key
from unlearnd.engine.experiment.stacked.sizing import most_runs
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.methods import apply_in_place
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.modes import evaluating
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.models.work import Meter, counting
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import OnStep, no_progress, portion
from unlearnd.engine.training.record import TrainingRecord

_DIVERGED = "The run diverged: its loss or its outputs are not finite. Lower `lr`."


class Trials:
    """Runs methods on one model and one forget set, and measures each against the baselines."""

    def __init__(
        self,
        dataset: PreparedDataset,
        partition: Partition,
        factory: ModelFactory,
        original: TaskModel,
        baselines: Sequence[TaskModel],
        *,
        requests: Iterable[Mask] | None = None,
        policy: Literal["outputs", "weights"] = "weights",
        stacked: bool = True,
        per_epoch: bool = True,
        stored_outputs: Sequence[Path | None] = (),
        record: TrainingRecord | None = None,
    ) -> None:
        """`stored_outputs` are the folders of the original and the baselines, in that order."""
        # `auto` searches with this auditor, so it must not hold the baselines that score it.
        self._auditor = Auditor(
            dataset, partition, factory, original, policy=policy, requests=requests, record=record
        )
        self.inputs, self.original = self._auditor.inputs, original
        self._stacked, self._per_epoch = stacked, per_epoch
        predictions = [self._auditor.predictions_of(model) for model in baselines]
        for model, folder in zip(
            (self._auditor.original, *predictions), stored_outputs, strict=False
        ):
            model.load(folder)
        evaluator: type[Evaluator] = original.task.part("evaluator")
        self.evaluator = evaluator(self._auditor.context, predictions)

    def measure(
        self,
        model: TaskModel,
        seconds: float | None = None,
        *,
        work: float | None = None,
        attack: bool = False,
    ) -> MeasuredRun:
        """Measures a model, such as the original. Non-finite outputs give a diverged run."""
        try:
            return self.evaluator.measure(model, attack=attack, seconds=seconds, work=work)
        except Diverged:
            return _failure(Diverged())

    def retrain(
        self, seeds: Sequence[int], on_step: OnStep = no_progress, *, attacked: Container[int] = ()
    ) -> list[MeasuredRun]:
        """Trains and measures held-out retrained models. The seeds must not be the baselines'."""
        runs = []
        for made in retrain_each(self.inputs, seeds, on_step, stacked=self._stacked):
            run = _failure(Diverged())
            if made.model:
                run = self.measure(made.model, made.seconds, attack=made.seed in attacked)
            runs.append(run.model_copy(update={"seed": made.seed, "stacked": made.stacked}))
        return runs

    def run(
        self,
        algorithms: Sequence[Auto | ConcreteMethod],
        seeds: Sequence[int],
        on_step: OnStep = no_progress,
        *,
        attacked: Container[int] = (),
    ) -> list[list[MeasuredRun]]:
        """Runs each algorithm with each seed, and the recovery attacks on the `attacked` seeds.

        A failed run records its error, and stops no other.
        """
        runs: list[list[MeasuredRun]] = [[] for _ in algorithms]
        done, total = 0, len(algorithms) * len(seeds)
        for group in self._groups(algorithms, seeds):
            report = portion(on_step, done / total, (done + len(group)) / total)
            settings = [algorithms[position] for position, _ in group]
            try:
                made = self._make(settings, [seed for _, seed in group], report, attacked)
            except (Diverged, InvalidInput) as error:
                made = [_failure(error)] * len(group)
            for (position, seed), run in zip(group, made, strict=True):
                runs[position].append(
                    run.model_copy(update={"seed": seed, "stacked": len(group) > 1})
                )
            done += len(group)
            report(1)
        return runs

    def _groups(
        self, algorithms: Sequence[Auto | ConcreteMethod], seeds: Sequence[int]
    ) -> Iterable[Sequence[tuple[int, int]]]:
        """Groups the runs that can be made together, as pairs of algorithm position and seed."""
        alike: dict[str | None, list[int]] = defaultdict(list)
        for position, algorithm in enumerate(algorithms):
            alike[stack_key(algorithm, self.inputs) if self._stacked else None].append(position)
        for key, positions in alike.items():
            most = self._most_runs(algorithms[positions[0]]) if key else 1
            yield from in_stacks(
                [(position, seed) for position in positions for seed in seeds], most
            )

    def _most_runs(self, algorithm: Auto | ConcreteMethod) -> int:
        sizes = (
            getattr(source, name, None) or 1
            for source in (algorithm, self.inputs.factory.recipe)
            for name in ("batch_size", "retain_batch_size")
        )
        return most_runs(self.original, self.inputs.retain, max(sizes))

    def _make(
        self,
        settings: Sequence[Auto | ConcreteMethod],
        seeds: Sequence[int],
        on_step: OnStep,
        attacked: Container[int],
    ) -> list[MeasuredRun]:
        if isinstance(settings[0], Auto):
            return [self._auto(settings[0], seeds[0], seeds[0] in attacked)]
        methods = [setting for setting in settings if not isinstance(setting, Auto)]
        if len(methods) == 1:
            return [self._alone(methods[0], seeds[0], on_step, seeds[0] in attacked)]
        return self._together(methods, seeds, on_step, attacked)

    def _auto(self, auto: Auto, seed: int, attack: bool) -> MeasuredRun:
        recipe, meter = self.inputs.factory.recipe, SearchMeter()
        retrain_seconds = recipe.seconds if recipe else None
        with counting(meter):
            deletion = UnlearningRun(self._auditor, retrain_seconds=retrain_seconds, stages=meter)
            predictions, outcome, _ = deletion.unlearn(auto, seed)
        work = self._in_epochs(meter)
        run = self.measure(predictions.model, outcome.seconds.unlearn, work=work, attack=attack)
        return run.model_copy(update={"algorithm": auto.model_dump()})

    def _alone(
        self, params: ConcreteMethod, seed: int, on_step: OnStep, attack: bool
    ) -> MeasuredRun:
        model = copy.deepcopy(self.original)

        def logits(rows: Index) -> Tensor:
            with evaluating(model):
                return predict(model, self.inputs.retain.at(rows))

        monitor = Monitor(self._trace(params, logits), on_step)
        with counting(monitor.meter):
            resolved = apply_in_place(model, self.inputs, params, seed, monitor)
        monitor.end()
        work = self._in_epochs(monitor.meter)
        run = self.measure(model, monitor.seconds, work=work, attack=attack)
        return monitor.described(run, resolved)

    def _together(
        self,
        settings: Sequence[ConcreteMethod],
        seeds: Sequence[int],
        on_step: OnStep,
        attacked: Container[int],
    ) -> list[MeasuredRun]:
        stack, rows = Stack(self.original, seeds), self.inputs.retain
        scores = self._trace(settings[0], lambda index: stack.predict(rows.at(index)))
        monitor = Monitor(scores, portion(on_step, 0, 0.7))
        with counting(monitor.meter):
            resolved = apply_stacked(stack, self.inputs, settings, monitor)
        monitor.end()
        runs, seconds, work = [], monitor.seconds / len(stack), self._in_epochs(monitor.meter)
        for run, params in enumerate(resolved):
            if stack.diverged[run]:
                runs.append(_failure(Diverged()))
            else:
                attack = seeds[run] in attacked
                measured = self.measure(stack.member(run), seconds, work=work, attack=attack)
                runs.append(monitor.described(measured, params, run))
            on_step(0.7 + 0.3 * len(runs) / len(stack))
        return runs

    def _in_epochs(self, meter: Meter) -> float:
        return round(meter.work / len(self.inputs.retain), 6)

    def _trace(self, params: ConcreteMethod, logits: Logits) -> Trace | None:
        if not self._per_epoch or not hasattr(params, "epochs"):
            return None
        epochs, recipe = params.epochs, self.inputs.factory.recipe
        if isinstance(params, Retrain) and recipe:
            epochs = (epochs or recipe.epochs) * (params.fraction or 1)
        return Trace(self.evaluator.each_epoch, logits, epochs)


def _failure(error: Diverged | InvalidInput) -> MeasuredRun:
    diverged = isinstance(error, Diverged)
    return MeasuredRun(diverged=diverged, error=_DIVERGED if diverged else str(error))
