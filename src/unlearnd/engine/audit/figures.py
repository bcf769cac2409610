"""The report's figures that inform but do not judge."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
import torch
from torch.nn import functional as F

from unlearnd.contracts.report import Accuracies, Attack, Sample, Score
from unlearnd.data.arrays import Floats
from unlearnd.data.partition import Partition
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.audit.scene import Scene, measured_retain


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def accuracies(models: Sequence[Observed], partition: Partition) -> Accuracies:
    sets = {name: getattr(partition, name) for name in Accuracies.model_fields}
    sets["retain"] = measured_retain(partition)
    return Accuracies(
        **{name: _mean(model.accuracy(rows) for model in models) for name, rows in sets.items()}
    )


def retain_sample(table: Iterable[Accuracies | None], partition: Partition) -> Sample | None:
    rows, among = len(measured_retain(partition)), len(partition.retain)
    if rows == among:
        return None
    shares = [side.retain for side in table if side and side.retain is not None]
    variance = max(1 / rows, *(share * (1 - share) for share in shares))
    return Sample(rows=rows, standard_error=math.sqrt(variance / rows * (1 - rows / among)))


def thesis_score(scene: Scene, model: Observed) -> Score:
    """Utility is a ratio of accuracies on all test rows, as in the thesis's tables."""
    test, partition = np.flatnonzero(scene.dataset.test), scene.partition
    retain = measured_retain(partition)
    labels = torch.from_numpy(scene.dataset.targets[retain])

    def loss(observed: Observed) -> float:
        return F.cross_entropy(observed.logits(retain).double(), labels).item()

    def against(baseline: Observed) -> Score:
        ours, theirs = (m.logits(partition.forget).double().softmax(1) for m in (model, baseline))
        forgetting = 1 - (ours - theirs).norm(dim=1).mean().item() / math.sqrt(2)
        accuracy, reference = model.accuracy(test), baseline.accuracy(test)
        utility = accuracy / reference if accuracy is not None and reference else None
        return Score(
            utility=utility,
            forgetting=forgetting,
            metric=None if utility is None else utility * forgetting,
            loss_ratio=loss(model) / loss(baseline) if loss(baseline) else None,
        )

    scores = [against(baseline) for baseline in scene.baselines]
    return Score(**{name: _mean(getattr(s, name) for s in scores) for name in Score.model_fields})


def best_threshold(members: Floats, strangers: Floats) -> float:
    """The score that best parts members from strangers, both sides weighted alike."""
    candidates = np.unique(np.concatenate([members, strangers]))

    def share_at_most(scores: Floats) -> Floats:
        return np.asarray(np.searchsorted(np.sort(scores), candidates, "right") / len(scores))

    return float(candidates[np.argmax(share_at_most(strangers) - share_at_most(members))])


def entropy_attack(scene: Scene, models: Sequence[Observed]) -> Attack:
    partition = scene.partition
    comparison = scene.compare(partition.forget)

    def on(model: Observed) -> Attack:
        rate = None
        if len(partition.retain_test):
            retained = model.scores(measured_retain(partition)).certainty
            threshold = best_threshold(retained, model.scores(partition.retain_test).certainty)
            rate = float((model.scores(partition.forget).certainty > threshold).mean())
        scores = model.scores(comparison.index).certainty

        def caught(at: float) -> float | None:
            return comparison.caught(scores, at).members if comparison.resolves(at) else None

        return Attack(
            member_rate=rate,
            auc=comparison.auc(scores).members if comparison else None,
            tpr_at_1_percent_fpr=caught(0.01),
            tpr_at_01_percent_fpr=caught(0.001),
        )

    attacks = [on(model) for model in models]
    return Attack(
        **{name: _mean(getattr(a, name) for a in attacks) for name in Attack.model_fields}
    )
