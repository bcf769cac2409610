"""Takes the measures that read a classifier's logits and weights."""

from functools import cached_property
from statistics import fmean

import numpy as np

from unlearnd.contracts.report import Verdict
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.attacks.attacker import Attacker
from unlearnd.engine.audit.checks.recovery import check_class_recovery, check_recovery
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.experiment.measuring import Evaluator, Found
from unlearnd.engine.experiment.scoring import Scorer
from unlearnd.engine.training.vectors import flat


class ClassifierEvaluator(Evaluator):
    """Measures a classifier by the thesis's score, and by its distances from the baselines."""

    def _scorer(self, forget: Index, held_out: Index) -> Scorer:
        return Scorer(self._context.baselines, forget, held_out)

    @cached_property
    def _attacker(self) -> Attacker:
        return Attacker(self._context)

    def _attack(self, model: Predictions) -> tuple[Verdict, Found]:
        checks, residual = check_recovery(self._attacker, model)
        of_classes = check_class_recovery(self._attacker, model)
        return decide(checks + of_classes, "weights")[0], {
            "residual": residual.value if residual else None,
            "class_recovery": of_classes[0].value if of_classes else None,
        }

    def _of_the_task(self, model: Predictions) -> Found:
        context, partition = self._context, self._partition
        model.compute(
            np.concatenate([partition.retain, partition.forget, self.validation, self.test])
        )
        weights = flat(model.model.parameters())

        def distance_to(other: Predictions) -> float:
            return float((weights - flat(other.model.parameters())).double().norm())

        return {
            "weight_distance": fmean(map(distance_to, context.baselines)),
            "weight_change": distance_to(context.original),
            "forget_kl": self._divergence(model, partition.forget),
            "test_kl": self._divergence(model, self.test),
        }

    def _divergence(self, model: Predictions, rows: Index) -> float:
        ours, *baselines = (
            m.logits(rows).T.double().contiguous().log_softmax(0)
            for m in (model, *self._context.baselines)
        )
        return fmean((theirs.exp() * (theirs - ours)).sum(0).mean().item() for theirs in baselines)
