"""The parts of an experiment. Each writes its runs to a file, and the last job sums them up."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from unlearnd.contracts.errors import Diverged, UnlearndError
from unlearnd.data.arrays import unpack
from unlearnd.engine.audit.figures import accuracies
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.experiment import (
    Measured,
    Record,
    Trials,
    conclude,
    retrain_each,
    to_run_again,
)
from unlearnd.engine.task import Task
from unlearnd_worker.compute.unlearn import VERSIONS
from unlearnd_worker.compute.workspace import Workspace, partition_of
from unlearnd_worker.orders.deletions import BaselineMade
from unlearnd_worker.orders.experiments import (
    CHANGED,
    BaselinesTrained,
    Bench,
    Conclude,
    Concluded,
    MakeRuns,
    MeasureRetrained,
    TrainBaselines,
)

_FILE = "runs.json"


class _Share(BaseModel):
    """One part's runs, by the position of their setting."""

    digest: str
    retrained: list[Measured] = []
    runs: dict[int, list[Measured]] = {}
    again: dict[int, list[Measured]] = {}

    def save(self, workspace: Workspace) -> None:
        (workspace.output / _FILE).write_text(self.model_dump_json())


def train_baselines(order: TrainBaselines, workspace: Workspace) -> BaselinesTrained:
    dataset, blueprint = workspace.open(order.model)
    partition = partition_of(dataset, order.requests)
    task, made = Task.of(blueprint, dataset, partition), {}
    workspace.stages.begin("training")
    trained = retrain_each(task, order.seeds, workspace.stages, stacked=order.stacked)
    for seed, model, seconds, stacked in trained:
        if model is None:
            raise Diverged("The training of a baseline diverged. Lower the recipe's `lr`.")
        folder = replace(workspace, output=workspace.output / str(seed))
        observed = Observed(model, task.retain)
        accuracy = accuracies([observed], partition)
        made[seed] = BaselineMade(
            folder.save_baseline(observed, Layout.of(model.network), dataset),
            accuracy,
            None if stacked else seconds,  # a share of a stack's time is not a retraining's time
        )
    return BaselinesTrained(made)


def measure_retrained(order: MeasureRetrained, workspace: Workspace) -> None:
    trials = _trials(order.bench, workspace)
    workspace.stages.begin("training")
    runs = trials.retrain(order.seeds, workspace.stages)
    for stored in order.stored:
        run = trials.measure(trials.task.blueprint.load(stored.weights)[0], stored.seconds)
        runs.append(run.model_copy(update={"seed": stored.seed}))
    runs.sort(key=lambda run: run.seed or 0)
    _Share(digest=order.bench.digest, retrained=runs).save(workspace)


def make_runs(order: MakeRuns, workspace: Workspace) -> None:
    bench, positions = order.bench, list(range(len(order.bench.settings)))
    if order.earlier is not None:
        positions = to_run_again(_gather(bench, order.earlier)[1])
    positions, trials = positions[order.items], _trials(bench, workspace)
    workspace.stages.begin("unlearning")
    algorithms = [bench.settings[position].algorithm for position in positions]
    runs = dict(zip(positions, trials.run(algorithms, order.seeds, workspace.stages), strict=True))
    share = _Share(digest=bench.digest)
    (share.runs if order.earlier is None else share.again).update(runs)
    share.save(workspace)


def sum_up(order: Conclude, workspace: Workspace) -> Concluded:
    workspace.stages.begin("reporting")
    retrained, records = _gather(order.bench, order.parts)
    trials = _trials(order.bench, workspace)
    rows = {
        "forget_rows": len(trials.task.forget),
        "retain_rows": len(trials.task.retain),
        "validation_rows": len(trials.yardstick.validation),
        "test_rows": len(trials.yardstick.test),
    }
    comparison = conclude(trials.measure(trials.original), retrained, records)
    return Concluded(comparison, rows, workspace.device, VERSIONS)


def _trials(bench: Bench, workspace: Workspace) -> Trials:
    dataset, blueprint = workspace.open(bench.model)
    selections = bench.requests.to_remove + bench.requests.removed
    return Trials(
        dataset,
        partition_of(dataset, bench.requests),
        blueprint,
        blueprint.load(bench.start)[0],
        [blueprint.load(path)[0] for path in bench.baselines],
        requests=(unpack(selection, len(dataset)) for selection in selections),
        policy=bench.policy,
        stacked=bench.stacked,
        stored_outputs=[weights.parent for weights in (bench.start, *bench.baselines)],
    )


def _gather(bench: Bench, parts: list[Path]) -> tuple[list[Measured], list[Record]]:
    retrained, records = [], [Record(setting) for setting in bench.settings]
    for folder in parts:
        share = _Share.model_validate_json((folder / _FILE).read_bytes())
        if share.digest != bench.digest:
            raise UnlearndError(CHANGED)
        retrained += share.retrained
        for position, runs in share.runs.items():
            records[position].runs += runs
        for position, runs in share.again.items():
            records[position].again += runs
    return retrained, records
