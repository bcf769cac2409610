"""Runs a method, or loads a checkpoint from elsewhere, and audits the result."""

import platform
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import unlearnd
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Auto
from unlearnd.contracts.plots import ROW_PLOTS_FILE
from unlearnd.contracts.strategies import IS_AN_ENSEMBLE
from unlearnd.data.arrays import union, unpack
from unlearnd.engine.audit import Auditor, UtilityReference
from unlearnd.engine.audit.pool import load_pool
from unlearnd.engine.exact import ExactRun
from unlearnd.engine.models.checkpoints import Layout
from unlearnd.engine.models.ensembles import EnsembleClassifier, load_version
from unlearnd.engine.plots import make_plots
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.strategies import row_cache
from unlearnd.engine.strategies.base import Training
from unlearnd_worker.compute.dispatch import compute
from unlearnd_worker.compute.strategies import (
    record_in,
    states_left,
    states_with_outputs,
    training_of,
)
from unlearnd_worker.compute.workspace import Workspace, partition_of
from unlearnd_worker.payloads.deletions import Unlearn, Unlearned
from unlearnd_worker.payloads.strategies import StatesLeft

VERSIONS = {
    "unlearnd": unlearnd.__version__,
    "torch": str(torch.__version__),
    "numpy": np.__version__,
    "python": platform.python_version(),
}


@compute.register
def run(payload: Unlearn, workspace: Workspace) -> Unlearned:
    """Unlearns or loads the new model, audits it, and saves it with its plots if it changed."""
    upload = payload.source if isinstance(payload.source, Path) else None
    dataset, factory = workspace.open(payload.model, upload)
    rows, partition = len(dataset), partition_of(dataset, payload.requests)
    original, layout = load_version(factory, payload.head)
    auditor = Auditor(
        dataset,
        partition,
        factory,
        original,
        policy=payload.policy,
        requests=(unpack(s, rows) for s in payload.requests.to_remove + payload.requests.removed),
        baselines=[factory.load(path)[0] for path in payload.baselines],
        pool=load_pool(payload.pool, rows) if payload.pool else None,
        reference=UtilityReference(
            correct=unpack(payload.reference_correct, rows),
            trained_on=dataset.train & ~union(payload.reference_removed, rows),
            least_confidence=payload.reference_confidence,
        ),
        record=record_in(payload.record, dataset),
    )
    for predictions, weights in zip(
        (auditor.original, *auditor.context.baselines),
        (payload.head, *payload.baselines),
        strict=True,
    ):
        predictions.recall(weights.parent)
    if payload.strategy is None:
        return _by_method(payload, workspace, auditor, layout)
    training = training_of(
        payload.strategy, payload.model, workspace, dataset, partition, auditor.inputs, layout
    )
    if stored := row_cache.saved_outputs(training, payload.head_sha256):
        auditor.original.keep(stored[0], torch.from_numpy(stored[1]))
    if len(partition.forget):
        return _by_strategy(payload, workspace, auditor, training)
    row_cache.drop_held_out(training, ~dataset.train)
    return replace(_by_method(payload, workspace, auditor, layout), states=states_left(training))


def _by_strategy(
    payload: Unlearn, workspace: Workspace, auditor: Auditor, training: Training
) -> Unlearned:
    assert payload.strategy is not None
    assert training.layout is not None
    exact = ExactRun(
        auditor,
        training,
        payload.strategy.standing,
        max_utility_loss=payload.max_utility_loss,
        retrain_seconds=payload.retrain_seconds,
        stages=workspace.stages,
    )
    never_retrains = isinstance(payload.source, Auto) and payload.source.fallback == "none"
    result = exact.unlearn(
        payload.seed, may_retrain=payload.policy == "exact" or not never_retrains
    )
    context, use = auditor.context, result.outcome.strategy
    saved = workspace.save_version(
        result.model,
        training.layout,
        context.dataset,
        context.partition,
        reference=result.is_reference,
    )
    states = StatesLeft([])
    if use is not None and use.made_the_result:
        states = states_with_outputs(training, result.model, saved.sha256)
    return Unlearned(saved, result.is_reference, result.outcome, workspace.device, VERSIONS, states)


def _by_method(
    payload: Unlearn, workspace: Workspace, auditor: Auditor, layout: Layout
) -> Unlearned:
    dataset, partition = auditor.context.dataset, auditor.context.partition
    if isinstance(auditor.original.model, EnsembleClassifier) and len(partition.forget):
        raise InvalidInput(IS_AN_ENSEMBLE)
    unlearning = UnlearningRun(
        auditor,
        layout=layout,
        retrain_seconds=payload.retrain_seconds,
        stages=workspace.stages,
    )
    if isinstance(payload.source, Path):
        model, outcome = unlearning.audit(auditor.inputs.factory.load(payload.source)[0])
    else:
        model, outcome = unlearning.unlearn(
            payload.source, payload.seed, payload.worked_before, payload.max_utility_loss
        )
    saved = None
    if model is not auditor.original:
        outcome.plots, of_rows = make_plots(
            auditor.context, model, attention_maps=payload.attention_maps
        )
        (workspace.output / ROW_PLOTS_FILE).write_text(of_rows.model_dump_json(), encoding="utf-8")
        saved = workspace.save_version(
            model, layout, dataset, partition, reference=unlearning.followed_recipe
        )
    return Unlearned(
        weights=saved,
        is_reference=unlearning.followed_recipe,
        outcome=outcome,
        device=workspace.device,
        versions=VERSIONS,
    )
