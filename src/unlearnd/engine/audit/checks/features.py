"""Checks that a removed class no longer stands apart in the last hidden layer.

A method can be aimed at this measure, so it can fail a model but never pass one.
"""

import math
from collections.abc import Callable
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch

from unlearnd.contracts.report import Check
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.checks.outputs import CLASS_TOLERANCE, OVERDONE
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import Z, error_of_mean, range_check, spread_of_another
from unlearnd.engine.tasks import in_parts

_ROWS_FOR_MEANS = 1000
_PROBED_ROWS = 500
_FEWEST_HELD_OUT = 10


class FeatureCheck:
    """Runs `feature_probe`, and caches its measurements of each model."""

    def __init__(self, context: AuditContext) -> None:
        self.context = context
        self._classes = context.classes_removed_with(context.partition.forget)
        self._known: WeakKeyDictionary[Predictions, Floats] = WeakKeyDictionary()

    def check(self, model: Predictions) -> list[Check]:
        """Runs the check, if the request removes classes and there is a level to compare with."""
        if not self._classes:
            return []
        # Where an earlier request has already moved the class, a retraining may not lower it.
        recognised = self.context.original.correct(self._probed).mean() > CLASS_TOLERANCE
        if not (self.context.baselines or recognised):
            return []
        return [self._feature_probe(model).model_copy(update={"power": False})]

    def _class_margins(self, model: Predictions) -> Floats:
        if model not in self._known:
            self._known[model] = self._margins(model, np.concatenate([self._probed, self._others]))
        return self._known[model]

    @cached_property
    def _examples(self) -> Index:
        """Training rows of each class, for the class means."""
        context, partition = self.context, self.context.partition
        of_removed = partition.forget[context.in_removed_class(partition.forget)]
        usable = np.zeros(len(context.dataset), dtype=bool)
        usable[partition.retain] = usable[of_removed] = True
        classes = np.unique(context.dataset.targets[usable])
        each = max(5, _ROWS_FOR_MEANS // max(10, len(classes)))
        chosen = []
        for target in classes:
            rows = context.rows_of(target, usable)
            spare = len(rows) // 2 if target in self._classes else 0  # some stay to be probed
            chosen.append(sample(rows, min(each, len(rows) - spare)))
        return np.concatenate(chosen)

    def _unseen(self, held_out: Index, training: Index) -> Index:
        if len(held_out) < _FEWEST_HELD_OUT:
            others = np.setdiff1d(training, self._examples)
            held_out = np.concatenate([held_out, others if len(others) else training])
        return sample(held_out, _PROBED_ROWS)

    @cached_property
    def _probed(self) -> Index:
        of_classes = np.isin(self.context.dataset.targets, self._classes)
        return self._unseen(
            np.flatnonzero(of_classes & self.context.held_out),
            np.flatnonzero(of_classes & self.context.dataset.train),
        )

    @cached_property
    def _others(self) -> Index:
        return self._unseen(self.context.retained_held_out, self.context.partition.retain)

    def _margins(self, model: Predictions, rows: Index) -> Floats:
        """Gives how much nearer each row lies to its class's mean than to any other, -1 to 1."""
        targets = self.context.dataset.targets
        examples, probed = model.features(self._examples), model.features(rows)
        # A unit can be rescaled without changing the model, so its scale must not count.
        scale = examples.abs().amax(0)
        examples, probed = (x[:, scale > 0] / scale[scale > 0] for x in (examples, probed))
        classes, labels = np.unique(targets[self._examples], return_inverse=True)
        means = torch.stack([examples[labels == n].mean(0) for n in range(len(classes))])
        # Ignore removed classes' means: one that merges into a class must not lower its margins.
        stays = torch.from_numpy(~np.isin(classes, self._classes))
        margins = []
        for part in in_parts(np.arange(len(rows)), len(classes)):
            distances = torch.cdist(probed[part], means).double()
            is_own = torch.from_numpy(targets[rows[part]][:, None] == classes)
            own = distances.where(is_own, 0).sum(1)
            other = distances.where(~is_own & stays, torch.inf).amin(1)
            margins.append(((other - own) / (other + own)).nan_to_num(0))
        return torch.cat(margins).numpy()

    def _feature_probe(self, model: Predictions) -> Check:
        probed = len(self._probed)
        retained_before = self._class_margins(self.context.original)[probed:].mean()

        def margins(predictions: Predictions) -> Floats:
            # Add back the margin that retained classes lost: blurring all is not forgetting one.
            measured = self._class_margins(predictions)
            blur = max(0.0, retained_before - measured[probed:].mean())
            return np.asarray(np.minimum(measured[:probed] + blur, 1))

        before, after = (
            (self._class_margins(m)[:probed] > 0).mean() for m in (self.context.original, model)
        )
        check = self._fell(model, margins)
        recall = f" Their recall by nearest class mean went from {before:.2f} to {after:.2f}."
        return check.model_copy(update={"reason": check.reason + recall})

    def _fell(self, model: Predictions, measure: Callable[[Predictions], Floats]) -> Check:
        """Checks that a measure fell to the baselines' level or, without any, fell clearly."""
        after, before = measure(model), measure(self.context.original)
        value, original = float(after.mean()), float(before.mean())
        # A fixed sample size, so that more rows do not make a tiny change significant.
        least_fall = max(Z * float(before.std()) / math.sqrt(_PROBED_ROWS), 1e-4)
        if self.context.baselines:
            baselines = [measure(baseline) for baseline in self.context.baselines]
            centre = float(np.mean(baselines))
            error = max(
                error_of_mean(after - np.mean(baselines, axis=0)),
                error_of_mean(baselines[0]),
                spread_of_another([float(baseline.mean()) for baseline in baselines]),
            )
            fall = original - centre
            high = centre + max(Z * error, fall / 2)
            if fall > 2 * least_fall:
                high = min(high, original - least_fall)
            expected = (centre - max(Z * error, 2 * fall), high)
        else:
            error, expected = error_of_mean(after - before), (-1.0, original - least_fall)
        return range_check(
            "feature_probe",
            value=value,
            original=original,
            expected=expected,
            error=error,
            subject="The margin by which removed classes stand apart in the last hidden layer",
            too_low=OVERDONE,
            too_high="the features still hold the class",
        )
