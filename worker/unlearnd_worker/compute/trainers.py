"""Checks and attacks a network that a trainer's command has made."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from unlearnd.contracts.architectures import HuggingFace
from unlearnd.contracts.report import Outcome, Seconds
from unlearnd.data.arrays import Index
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.checks.outputs import MOST_ROWS
from unlearnd.engine.audit.context import sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.ensembles import EnsembleClassifier, load_version
from unlearnd.engine.results import Attacked, Unlearned
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd_worker.compute.unlearn import VERSIONS, add_plots, auditor_for
from unlearnd_worker.compute.workspace import Workspace, compute, partition_of
from unlearnd_worker.payloads.deletions import Unlearn
from unlearnd_worker.payloads.trainers import AttackOutput, JudgeOutput

_TRAINER_IN_DOUBT = (
    "This was a whole training by the trainer. See the job's `log`, and check that its command and "
    "`arguments` are those that made the model. If its results vary, try another `seed`."
)


def _opened(
    deletion: Unlearn, file: Path, workspace: Workspace
) -> tuple[Auditor, Predictions, CheckpointLayout]:
    """Opens the head and the new network. The result is called exact, so every attack applies."""
    workspace.stages.begin("evaluating")
    dataset, factory = workspace.open(deletion.model)
    partition = partition_of(dataset, deletion.requests)
    original, _ = load_version(factory, deletion.head.weights)
    strict = replace(deletion, policy="weights")
    auditor = auditor_for(strict, dataset, partition, factory, original)
    rows = auditor.inputs.retain
    if isinstance(deletion.model.architecture, HuggingFace):  # it may have a new tokenizer
        dataset, factory = workspace.open(replace(deletion.model, saved_folder=file))
        rows = UnlearningInputs.of(factory, dataset, partition).retain
    model, layout = factory.load(file)
    return auditor, Predictions(model, rows), layout


def _can_be_attacked(auditor: Auditor) -> bool:
    is_ensemble = isinstance(auditor.original.model, EnsembleClassifier)
    return len(auditor.context.partition.forget) > 0 and not is_ensemble


@compute.register
def judge(payload: JudgeOutput, workspace: Workspace) -> Unlearned:
    """Gives the verdict by utility, with the attacks' checks for the handler to weigh."""
    began = time.perf_counter()
    auditor, model, layout = _opened(payload.deletion, payload.file, workspace)
    if _can_be_attacked(auditor):
        findings = auditor.findings(model, workspace.stages, retrained=True)
    else:
        findings = auditor.utility_findings(model)
    if findings.verdict == "failed":
        findings.reason += f" {_TRAINER_IN_DOUBT}"
    seconds = Seconds(unlearn=0, evaluate=time.perf_counter() - began, retrain=None)
    outcome = Outcome(**dict(findings), algorithm={}, seconds=seconds)
    if _can_be_attacked(auditor):
        add_plots(outcome, payload.deletion, auditor, model, workspace)
    context = auditor.context
    saved = workspace.save_version(
        model, layout, context.dataset, context.partition, reference=True
    )
    return Unlearned(saved, True, outcome, workspace.device, VERSIONS)


@compute.register
def attack(payload: AttackOutput, workspace: Workspace) -> Attacked:
    """Runs the checks that `judge` runs, and measures the network's losses."""
    auditor, model, _ = _opened(payload.deletion, payload.file, workspace)
    context = auditor.context
    if not _can_be_attacked(auditor):
        return Attacked([], 0, 0)

    def loss(rows: Index) -> float:
        metric = context.task.loss_metric
        return float(model.utility(sample(rows, MOST_ROWS), metric).mean()) if len(rows) else 0

    removed = np.concatenate([context.partition.forget, context.partition.earlier])
    checks = auditor.suite(final=False).checks(model)
    return Attacked(checks, loss(removed), loss(context.retained_held_out))
