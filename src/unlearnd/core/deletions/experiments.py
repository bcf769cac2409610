"""Validates an experiment, and splits its work into parts that workers can share."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.experiments import ExperimentRequest, Part, Setting
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import DeletionRequest
from unlearnd.contracts.strategies import IS_AN_ENSEMBLE
from unlearnd.core.access import ProjectAccess, Transaction
from unlearnd.core.deletions.admission import admit_rule
from unlearnd.core.deletions.intake import without_rule
from unlearnd.core.deletions.suitability import check_network_suits, check_suits, refuse_if_opaque
from unlearnd.core.ledger.lineage import lineage_of
from unlearnd.core.models import experiments, strategies
from unlearnd.core.models.recipes import require_recipe
from unlearnd.data.arrays import Mask, pack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.store.db.tables import Job, new_id
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind

# Measured without stacking. A fast model's part then has enough runs to stack well.
_SECONDS_PER_PART = 120
_MOST_PARTS = 32  # for each kind of work
_VALUES_PER_SECOND = 1e6  # a rough training speed, for a recipe with no measured time
_USUAL_SHARE_OF_RETRAINING = 0.2
_FEWEST_HELD_OUT = 10
_TASKS = ("classification", "generation")


class AdmittedExperiment(NamedTuple):
    """An experiment that is ready to be queued."""

    request: ExperimentRequest
    """With the defaults of the model's task."""
    selected: Mask
    parts: list[Part]
    """In queue order."""


def admit_experiment(access: ProjectAccess, request: ExperimentRequest) -> AdmittedExperiment:
    """Validates an experiment, and plans its parts."""
    rule = request.model_dump(include={"model", "forget", "ignore_unmatched", "include_twins"})
    admitted = admit_rule(access, DeletionRequest(**rule))
    model, dataset, selected = admitted.model, admitted.dataset, admitted.selection.rows
    refuse_if_opaque(model, "An experiment")
    if (task := dataset.summary.task) not in _TASKS:
        raise InvalidInput(
            "An experiment's scores need one class for each row, or a language model, and this "
            f"dataset's task is {task}. Compare methods by trials: send each to /unlearn with "
            "`promote` false."
        )
    with access.read() as transaction:
        session = transaction.session
        start = experiments.start_of(session, model.id, request.version)
        if strategies.is_ensemble(start):
            raise InvalidInput(IS_AN_ENSEMBLE)
        history = lineage_of(session, model.id)
        removed = experiments.removed_rows(session, history, start, selected)
        forgotten = reduce(np.logical_or, removed, np.zeros_like(selected))
        partition = partition_rows(dataset, selected | history.carried(len(dataset)), forgotten)
        if not len(partition.forget):
            raise InvalidInput(
                f"The rule selects no row that version {start.number} was trained on and still "
                "holds, so there is nothing to compare. Change the rule, or name an earlier "
                "`version`."
            )
        experiments.references_of(session, model, partition.excluded & dataset.train, request)
    if (~dataset.train & ~forgotten).sum() < _FEWEST_HELD_OUT:
        raise InvalidInput(
            "An experiment chooses and scores settings on held-out rows, and this dataset has "
            f"under {_FEWEST_HELD_OUT}. Add it again with test or validation rows."
        )
    if request.epoch_fraction and "epoch_fraction" in request.model_fields_set:
        require_recipe(model, "`epoch_fraction`")
    recipe = strategies.recipe_of(model)
    request = request.for_task(task, recipe)
    settings = request.settings(task, recipe)
    for setting in settings:
        if "recipe" in setting.algorithm.needs:
            require_recipe(model, "Retraining")
        check_suits(setting.algorithm, model, dataset, lambda: partition)
    algorithms = [setting.algorithm for setting in settings]
    check_network_suits(access, algorithms, model, lambda: partition, request.version)
    parts = parts_of(request, settings, _retraining_seconds(recipe, dataset))
    return AdmittedExperiment(request, selected, list(parts))


def _retraining_seconds(recipe: Recipe | None, dataset: PreparedDataset) -> float:
    if recipe and recipe.seconds:
        return recipe.seconds
    values = dataset.summary.rows.train * math.prod(dataset.summary.input_shape)
    return values * (recipe.epochs if recipe else 25) / _VALUES_PER_SECOND


def parts_of(request: ExperimentRequest, settings: list[Setting], seconds: float) -> Iterator[Part]:
    """Yields an experiment's parts in queue order, sized by the `seconds` of one retraining."""
    for models in _spans(request.baselines, request.baselines * seconds):
        yield Part(work="baselines", items=models)
    for models in _spans(request.retrained_count, request.retrained_count * seconds):
        yield Part(work="retrained", items=models)

    methods = [setting.algorithm.name for setting in settings]
    with_several_settings = {method for method in methods if methods.count(method) > 1}
    share = request.epoch_fraction or _USUAL_SHARE_OF_RETRAINING
    per_setting = request.repeats * seconds * share
    waves = {
        "runs": len(settings),
        "runs_again": len(with_several_settings),
        # At most: methods of equal cost share one.
        "short_retraining": len(set(methods) - {"retrain"}) * request.short_retraining,
    }
    for work, count in waves.items():
        for items in _spans(count, count * per_setting):
            for repeats in _spans(request.repeats, per_setting, most=_MOST_PARTS // count):
                yield Part(work=work, items=items, repeats=repeats)


def _spans(count: int, seconds: float, most: int = _MOST_PARTS) -> list[tuple[int, int]]:
    """Splits `range(count)` into even spans, for work that takes `seconds` in all."""
    spans = max(1, min(count, most, round(min(seconds / _SECONDS_PER_PART, most))))
    return list(pairwise(count * n // spans for n in range(spans + 1))) if count else []


def submit_experiment(transaction: Transaction, admitted: AdmittedExperiment) -> Job:
    """Queues an experiment's parts, and the job that reports on them."""
    request, selected, parts = admitted
    jobs.lock_queue(transaction.session, request.model)
    job_id = new_id("job")
    for part in parts:
        body = part.model_dump(mode="json")
        transaction.enqueue(
            JobKind(part.kind), model_id=request.model, part_of=job_id, request=body
        )
    job = transaction.enqueue(
        JobKind.EXPERIMENT,
        id=job_id,
        model_id=request.model,
        request=without_rule(request.model_dump(mode="json")),
        selection=pack(selected),
    )
    transaction.record("experiment.requested", job, model=request.model)
    return job
