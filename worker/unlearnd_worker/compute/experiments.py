"""Executes an experiment's parts. Each writes its runs to a file, and the last job merges them."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from unlearnd.contracts.errors import Diverged, UnlearndError
from unlearnd.data.arrays import unpack
from unlearnd.engine.audit.figures import accuracies
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.experiment import Trials
from unlearnd.engine.experiment.measuring import MeasuredRun
from unlearnd.engine.experiment.retraining import retrain_each, short_retraining
from unlearnd.engine.experiment.summary import Rival, SettingRuns, conclude, rivals_of, to_run_again
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.results import BaselineMade
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd_worker.compute.strategies import record_in
from unlearnd_worker.compute.unlearn import VERSIONS
from unlearnd_worker.compute.workspace import Workspace, compute, partition_of
from unlearnd_worker.payloads.experiments import (
    CHANGED,
    Conclude,
    Concluded,
    ExperimentSetup,
    MakeRivals,
    MakeRuns,
    MeasureRetrained,
    TrainBaselines,
)
from unlearnd_worker.payloads.strategies import RecordFiles

_FILE = "runs.json"


class _PartRuns(BaseModel):
    """One part's runs, by the position of their setting."""

    digest: str
    retrained: list[MeasuredRun] = []
    runs: dict[int, list[MeasuredRun]] = {}
    again: dict[int, list[MeasuredRun]] = {}
    rivals: dict[int, list[MeasuredRun]] = {}
    """The short retrainings' runs, by their position in `rivals_of`."""

    def save(self, workspace: Workspace) -> None:
        """Writes the runs into the part's output folder."""
        (workspace.output / _FILE).write_text(self.model_dump_json())


@compute.register
def train_baselines(payload: TrainBaselines, workspace: Workspace) -> dict[int, BaselineMade]:
    """Trains a baseline for each seed, and saves each in a folder of its own."""
    dataset, factory = workspace.open(payload.model)
    partition = partition_of(dataset, payload.requests)
    inputs, made = UnlearningInputs.of(factory, dataset, partition), {}
    workspace.stages.begin("training")
    trained = retrain_each(inputs, payload.seeds, workspace.stages, stacked=payload.stacked)
    for seed, model, seconds, stacked in trained:
        if model is None:
            raise Diverged("The training of a baseline diverged. Lower the recipe's `lr`.")
        folder = replace(workspace, output=workspace.output / str(seed))
        predictions = Predictions(model, inputs.retain)
        accuracy = accuracies([predictions], partition)
        made[seed] = BaselineMade(
            folder.save_baseline(predictions, CheckpointLayout.of(model.network), dataset),
            model.task.usual_metric,
            accuracy,
            None if stacked else seconds,  # a share of a stack's time is not a retraining's time
        )
    return made


@compute.register
def measure_retrained(payload: MeasureRetrained, workspace: Workspace) -> None:
    """Measures the held-out retrained models, first training those that are not stored."""
    trials = _trials(payload.setup, workspace)
    workspace.stages.begin("training")
    runs = trials.retrain(payload.seeds, workspace.stages, attacked=payload.attacked)
    for stored in payload.stored:
        model = trials.inputs.factory.load_stored(stored.network.weights)
        run = trials.measure(model, stored.seconds, attack=stored.attack)
        runs.append(run.model_copy(update={"seed": stored.seed}))
    runs.sort(key=lambda run: run.seed or 0)
    _PartRuns(digest=payload.setup.digest, retrained=runs).save(workspace)


@compute.register
def make_runs(payload: MakeRuns, workspace: Workspace) -> None:
    """Runs this part's settings with each of its seeds, and saves the measurements."""
    setup, positions = payload.setup, list(range(len(payload.setup.settings)))
    if payload.earlier is not None:
        positions = to_run_again(_gather(setup, payload.earlier).records)
    positions, trials = positions[payload.items], _trials(setup, workspace, payload.record)
    workspace.stages.begin("unlearning")
    algorithms = [setup.settings[position].algorithm for position in positions]
    runs = trials.run(algorithms, payload.seeds, workspace.stages, attacked=payload.attacked)
    part = _PartRuns(digest=setup.digest)
    (part.runs if payload.earlier is None else part.again).update(zip(positions, runs, strict=True))
    part.save(workspace)


@compute.register
def make_rivals(payload: MakeRivals, workspace: Workspace) -> None:
    """Runs short retrainings that cost as much as the chosen settings, and saves the measures."""
    setup, part = payload.setup, _PartRuns(digest=payload.setup.digest)
    if own := dict(list(enumerate(_gather(setup, payload.earlier).rivals))[payload.items]):
        trials = _trials(setup, workspace)
        workspace.stages.begin("training")
        methods = [short_retraining(trials.original, trials.inputs, r.work) for r in own.values()]
        runs = trials.run(methods, payload.seeds, workspace.stages, attacked=payload.attacked)
        part.rivals.update(zip(own, runs, strict=True))
    part.save(workspace)


@compute.register
def sum_up(payload: Conclude, workspace: Workspace) -> Concluded:
    """Merges the runs of all parts into the comparison of methods."""
    workspace.stages.begin("reporting")
    gathered = _gather(payload.setup, payload.parts)
    trials = _trials(payload.setup, workspace)
    rows = {
        "forget_rows": len(trials.inputs.forget),
        "retain_rows": len(trials.inputs.retain),
        "validation_rows": len(trials.evaluator.validation),
        "test_rows": len(trials.evaluator.test),
    }
    comparison = conclude(
        trials.measure(trials.original, attack=payload.attack_original), *gathered
    )
    return Concluded(comparison, rows, workspace.device, VERSIONS)


def _trials(
    setup: ExperimentSetup, workspace: Workspace, record: RecordFiles | None = None
) -> Trials:
    dataset, factory = workspace.open(setup.model)
    selections = setup.requests.to_remove + setup.requests.removed
    return Trials(
        dataset,
        partition_of(dataset, setup.requests),
        factory,
        factory.load_stored(setup.start.weights),
        [factory.load_stored(each.weights) for each in setup.baselines],
        requests=(unpack(selection, len(dataset)) for selection in selections),
        policy=setup.policy,
        stacked=setup.stacked,
        stored_outputs=[each.outputs for each in (setup.start, *setup.baselines)],
        record=record_in(record, dataset),
    )


class _Gathered(NamedTuple):
    retrained: list[MeasuredRun]
    records: list[SettingRuns]
    rivals: list[Rival]


def _gather(setup: ExperimentSetup, folders: list[Path]) -> _Gathered:
    retrained, records = [], [SettingRuns(setting) for setting in setup.settings]
    parts = [_PartRuns.model_validate_json((folder / _FILE).read_bytes()) for folder in folders]
    for part in parts:
        if part.digest != setup.digest:
            raise UnlearndError(CHANGED)
        retrained += part.retrained
        for position, runs in part.runs.items():
            records[position].runs += runs
        for position, runs in part.again.items():
            records[position].again += runs
    rivals = rivals_of(records)
    for position, runs in (item for part in parts for item in part.rivals.items()):
        rivals[position].runs += runs
    return _Gathered(retrained, records, rivals)
