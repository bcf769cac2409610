"""Computes a deletion: opens its files, calls `UnlearningRun`, and saves the result."""

import platform
from pathlib import Path

import numpy as np
import torch

import unlearnd
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.plots import ROW_PLOTS_FILE, RowPlots
from unlearnd.contracts.report import Outcome
from unlearnd.contracts.strategies import IS_AN_ENSEMBLE
from unlearnd.data.arrays import union, unpack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit import Auditor, UtilityReference
from unlearnd.engine.audit.pool import load_pool
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.checkpoints.fingerprints import Fingerprinted
from unlearnd.engine.models.ensembles import EnsembleClassifier, load_version
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.plots import make_plots
from unlearnd.engine.plots.completions import sample_completions
from unlearnd.engine.results import Unlearned, Weights
from unlearnd.engine.run import RunResult, UnlearningRun
from unlearnd.engine.strategies import row_cache
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.manifest import State
from unlearnd_worker.compute.strategies import (
    record_in,
    states_left,
    states_with_outputs,
    training_of,
)
from unlearnd_worker.compute.workspace import Workspace, compute, partition_of
from unlearnd_worker.payloads.deletions import Unlearn

VERSIONS = {
    "unlearnd": unlearnd.__version__,
    "torch": str(torch.__version__),
    "numpy": np.__version__,
    "python": platform.python_version(),
}


@compute.register
def run(payload: Unlearn, workspace: Workspace) -> Unlearned:
    """Unlearns or loads the new model, audits it, and saves it if it changed."""
    source = payload.source
    dataset, factory = workspace.open(payload.model, source if isinstance(source, Path) else None)
    partition = partition_of(dataset, payload.requests)
    original, layout = load_version(factory, payload.head.weights)
    auditor = auditor_for(payload, dataset, partition, factory, original)
    training = None
    if payload.strategy is not None:
        training = training_of(
            payload.strategy, payload.model, workspace, dataset, partition, auditor.inputs, layout
        )
        if stored := row_cache.saved_outputs(training, payload.head_sha256):
            auditor.original.keep(stored[0], torch.from_numpy(stored[1]))
    elif isinstance(original, EnsembleClassifier) and len(partition.forget):
        raise InvalidInput(IS_AN_ENSEMBLE)

    deletion = UnlearningRun(
        auditor,
        layout=layout,
        training=training,
        history=payload.strategy.adoption if payload.strategy else None,
        retrain_seconds=payload.retrain_seconds,
        stages=workspace.stages,
    )
    if isinstance(source, Path):
        result = deletion.audit(factory.load(source)[0])
    elif payload.must_retrain:
        result = deletion.retrain(payload.seed, payload.max_utility_loss)
    else:
        result = deletion.unlearn(
            source, payload.seed, payload.worked_before, payload.max_utility_loss
        )

    saved = None
    if result.model is not auditor.original:
        # A strategy is judged on utility alone, and has no plots.
        add_plots(result.outcome, payload, auditor, result.model, workspace, drawn=not training)
        head = Fingerprinted(payload.head.weights, payload.head_tensors or b"")
        saved = workspace.save_version(
            result.model, layout, dataset, partition, reference=result.is_reference, earlier=head
        )
    states = None if training is None else _states_after(training, result, saved, dataset)
    return Unlearned(saved, result.is_reference, result.outcome, workspace.device, VERSIONS, states)


def add_plots(
    outcome: Outcome,
    payload: Unlearn,
    auditor: Auditor,
    model: Predictions,
    workspace: Workspace,
    *,
    drawn: bool = True,
) -> None:
    """Gives an outcome its plots, and writes all that shows single rows beside the checkpoint.

    Unless plots are `drawn`, that is only the sample completions.
    """
    context, of_rows = auditor.context, RowPlots()
    shows_rows = payload.attention_maps or payload.sample_completions
    selections = payload.requests.to_remove if shows_rows else []
    requests = [np.flatnonzero(unpack(rows, len(context.dataset))) for rows in selections]
    if drawn:
        outcome.plots, of_rows = make_plots(
            context, model, attention_maps=payload.attention_maps, requests=requests
        )
    if payload.sample_completions:
        of_rows.completions = sample_completions(context, model.model, requests)
    if drawn or of_rows.completions:
        (workspace.output / ROW_PLOTS_FILE).write_text(of_rows.model_dump_json(), "utf-8")


def auditor_for(
    payload: Unlearn,
    dataset: PreparedDataset,
    partition: Partition,
    factory: ModelFactory,
    original: TaskModel,
) -> Auditor:
    """Loads the baselines, the pool, the record and the cached outputs that the audit reads."""
    rows = len(dataset)
    auditor = Auditor(
        dataset,
        partition,
        factory,
        original,
        policy=payload.policy,
        requests=(unpack(s, rows) for s in payload.requests.to_remove + payload.requests.removed),
        baselines=[factory.load_stored(each.weights) for each in payload.baselines],
        pool=load_pool(payload.pool, rows) if payload.pool else None,
        reference=UtilityReference(
            correct=unpack(payload.reference_correct, rows),
            trained_on=dataset.train & ~union(payload.reference_removed, rows),
            least_confidence=payload.reference_confidence,
            on_training_rows=payload.reference_fit,
        ),
        record=record_in(payload.record, dataset),
    )
    for predictions, stored in zip(
        (auditor.original, *auditor.context.baselines),
        (payload.head, *payload.baselines),
        strict=True,
    ):
        predictions.load(stored.outputs)
    return auditor


def _states_after(
    training: Training, result: RunResult, saved: Weights | None, dataset: PreparedDataset
) -> list[State]:
    """Lists the saved states that the model keeps after the deletion."""
    if saved is None:
        row_cache.drop_held_out(training, ~dataset.train)
        return states_left(training)
    use = result.outcome.strategy
    if use is not None and use.made_the_result:
        return states_with_outputs(training, result.model, saved.sha256, use)
    return []
