"""Chooses the core and the cut of `layered` by a search on validation rows, when it is adopted."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from unlearnd.contracts.base import LOSSES, MAX_UTILITY_LOSS
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.strategies import Layered, TriedSettings
from unlearnd.data.arrays import Floats, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import error_of_mean
from unlearnd.engine.auto.search import search_and_verdict_rows
from unlearnd.engine.auto.utility_loss import utility_loss
from unlearnd.engine.strategies.base import Trained, Training
from unlearnd.engine.strategies.dispatch import train_by_strategy
from unlearnd.engine.strategies.layered.candidates import Candidate, candidates_for, cost_of_a_pass
from unlearnd.engine.training.loop import portion

_BUDGET = 1.1  # plain retrainings, each with its evaluation
_COSTLIEST_UNASKED = 0.06
"""A first training has no model to compare with, so it keeps a deletion below this cost."""
_FEWEST_ROWS = 20


def adopt(training: Training, auditor: Auditor, max_loss: float) -> Trained:
    """Trains by a new strategy, in the cheapest settings that lose at most `max_loss`.

    If no settings within the budget do, it gives the best of them.
    """
    context = auditor.context
    if (validation := _validation_rows(training, context.dataset)) is None:
        return train_by_strategy(training)
    unread = context.partition.excluded | ~(context.dataset.train | validation)
    on_validation = replace(context, partition=replace(context.partition, excluded=unread))

    def suffices(model: Predictions) -> bool:
        loss = utility_loss(on_validation, model)
        return (
            loss.value - loss.error <= max_loss  # or chance would make all deletions costlier
            and utility_loss(context, model).value <= max_loss
            and auditor.utility_findings(model, max_loss).verdict != "failed"
        )

    return _search(training, candidates_for(training), validation, suffices, lambda _: 0)


def train_first(training: Training, dataset: PreparedDataset) -> Trained:
    """Trains a first version. From pretrained weights, clearly better cheap settings are taken."""
    validation = _validation_rows(training, dataset)
    if validation is None or training.recipe.pretrained_file is None:
        return train_by_strategy(training)
    usual, *others = candidates_for(training)
    cheap = [usual, *(each for each in others if each.deletion <= _COSTLIEST_UNASKED)]
    return _search(
        training, cheap, validation, lambda _: False, lambda error: MAX_UTILITY_LOSS + 2 * error
    )


def _validation_rows(training: Training, dataset: PreparedDataset) -> Mask | None:
    """Gives the rows that choose, or None if the settings are the owner's or the rows too few."""
    if training.strategy != Layered():
        return None
    rows = search_and_verdict_rows(dataset)[0] & training.stays
    return rows if rows.sum() >= _FEWEST_ROWS else None


def _search(
    training: Training,
    candidates: Sequence[Candidate],
    validation: Mask,
    suffices: Callable[[Predictions], bool],
    least_gain: Callable[[float], float],
) -> Trained:
    """Trains candidates until one `suffices`, and leaves the chosen one's states in `training`.

    A candidate replaces a cheaper one if it gains over `least_gain` of the gain's standard error.
    """
    affordable = _within(candidates, _BUDGET * (1 + cost_of_a_pass(training)))
    if len(affordable) == 1:
        return train_by_strategy(training)
    ends = np.cumsum([0, *(each.first_training for each in affordable)])
    ends, tried = ends / ends[-1], list[TriedSettings]()
    best: tuple[Trained, Floats] | None = None
    for number, candidate in enumerate(affordable):
        began, progress = time.perf_counter(), portion(training.on_step, *ends[number : number + 2])
        with training.states.draft() as states:
            try:
                own = replace(training, fitted=candidate.settings, states=states, on_step=progress)
                trained = train_by_strategy(own)
                model = Predictions(trained.model, training.rows, trained.logits)
                values, is_a_loss = _utility(model, validation)
            except Diverged:
                if best is None:
                    raise
                continue
            is_enough = suffices(model)
            if best is None or is_enough or _gains(values, best[1], is_a_loss, least_gain):
                best = trained, values
                training.states.take(states)
        tried.append(
            TriedSettings(
                settings=candidate.settings,
                on_validation_rows=float(values.mean()),
                deletion_cost=candidate.deletion,
                seconds=time.perf_counter() - began,
            )
        )
        if is_enough:
            break
    assert best is not None
    return replace(best[0], tried=tried)


def _within(candidates: Sequence[Candidate], budget: float) -> list[Candidate]:
    """Keeps the first candidate, and each further one that the budget still covers."""
    kept = [candidates[0]]
    for candidate in candidates[1:]:
        if sum(each.first_training for each in (*kept, candidate)) <= budget:
            kept.append(candidate)
    return kept


def _utility(model: Predictions, validation: Mask) -> tuple[Floats, bool]:
    """Gives each row's part in the model's metric, and whether less of that is better."""
    rows, task = np.flatnonzero(validation), model.model.task
    if np.isnan(values := model.utility(rows, task.held_out_metric)).any():
        return model.utility(rows, task.usual_metric), task.usual_metric in LOSSES
    return values, task.held_out_metric in LOSSES


def _gains(new: Floats, old: Floats, is_a_loss: bool, least_gain: Callable[[float], float]) -> bool:
    gains = (old - new) / max(float(new.mean()), 1e-12) if is_a_loss else new - old
    return bool(gains.mean() > least_gain(error_of_mean(gains)))
