"""Judges whether a model has forgotten a set of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from unlearnd.contracts.base import SHORT_RETRAINING_SEED, Policy
from unlearnd.contracts.methods import ShrinkPerturb
from unlearnd.contracts.report import AccuracyTable, AttackTable, Check, Evidence, Findings
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.partition import Partition
from unlearnd.engine.audit import figures
from unlearnd.engine.audit.comparison import strata_of
from unlearnd.engine.audit.forgetting import MOST_ROWS, check_earlier_deletions, check_outputs
from unlearnd.engine.audit.observed import Observed, Scores
from unlearnd.engine.audit.region import check_region, doubt_about_region
from unlearnd.engine.audit.scene import Anchor, Scene, measured_retain
from unlearnd.engine.audit.utility import check_utility
from unlearnd.engine.audit.verdict import decide
from unlearnd.engine.audit.weights import WeightChecks
from unlearnd.engine.blueprint import Blueprint
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, portion, unobserved
from unlearnd.engine.methods import apply_method
from unlearnd.engine.task import Task

__all__ = ["Anchor", "Auditor", "Judge"]


class Judge:
    """All checks of a policy, on one set of held-out rows."""

    def __init__(self, scene: Scene, policy: Policy) -> None:
        self.scene = scene
        self._weights = None if policy == "outputs" else WeightChecks(scene)

    def read_features(self, model: Observed) -> None:
        """Before any logits are asked for, or those rows would be run twice."""
        if self._weights:
            self._weights.read_features(model)

    def checks(self, model: Observed) -> list[Check]:
        self.read_features(model)
        checks = [
            *check_utility(self.scene, model),
            *check_outputs(self.scene, model),
            *check_region(self.scene, model),
            *(self._weights.check(model) if self._weights else []),
            *check_earlier_deletions(self.scene, model),
        ]
        if doubt_about_region(checks):  # the rows that the others compare with are suspect too
            return [check.model_copy(update={"power": False}) for check in checks]
        return checks

    def has_power(self) -> bool:
        """Whether any check tells the original from a model that never saw the rows."""
        return any(check.power for check in self.checks(self.scene.original))

    @property
    def rows_read(self) -> int:
        """About how many rows a model is run on, for one call of `checks`."""
        partition = self.scene.partition
        members = sum(min(len(rows), MOST_ROWS) for rows in (partition.forget, partition.earlier))
        features = self._weights.rows_read if self._weights else 0
        return int(self.scene.held_out.sum()) + members + features


class Auditor:
    def __init__(
        self,
        dataset: PreparedDataset,
        partition: Partition,
        blueprint: Blueprint,
        original: Classifier,
        *,
        policy: Policy = "weights",
        requests: Iterable[Mask] | None = None,
        baselines: Sequence[Classifier] = (),
        pool: Scores | None = None,
        anchor: Anchor | None = None,
    ) -> None:
        """`requests` are the selections that `partition` was made from, if there are several."""
        self.task = Task.of(blueprint, dataset, partition)
        self._policy = policy
        self.original = self.observe(original)
        strata = strata_of(dataset, [partition.requested] if requests is None else requests)
        removed = np.isin(dataset.targets, partition.removed_classes)
        strata[removed] = dataset.targets[removed]
        observed = [self.observe(baseline) for baseline in baselines]

        @cache
        def short_retraining() -> Observed:
            from_fresh_start = ShrinkPerturb(keep=0)
            return self.observe(
                apply_method(original, self.task, from_fresh_start, SHORT_RETRAINING_SEED)[0]
            )

        self.scene = Scene(
            dataset,
            partition,
            self.original,
            observed,
            pool,
            anchor,
            strata,
            dataset.test,
            short_retraining,
        )

    def observe(self, model: Classifier) -> Observed:
        return Observed(model, self.task.retain)

    def judge(self, **changes: Any) -> Judge:
        """`changes` replace fields of the scene, such as `held_out`."""
        return Judge(replace(self.scene, **changes), self._policy)

    def findings(
        self,
        model: Observed,
        on_step: OnStep = unobserved,
        *,
        retrained: bool = False,
        held_out: Mask | None = None,
    ) -> Findings:
        """The verdict rests on `held_out`, by default the test rows. Accuracies use them all."""
        scene, partition = self.scene, self.scene.partition
        models = [self.original, model, *scene.baselines]
        judge = self.judge() if held_out is None else self.judge(held_out=held_out)
        forgets = len(partition.forget) > 0
        held = np.flatnonzero(scene.held_out)
        reported = np.concatenate([measured_retain(partition), partition.forget, held])
        for done, observed in enumerate(models):
            if forgets:
                judge.read_features(observed)
            observed.compute(
                reported, portion(on_step, done / len(models), (done + 1) / len(models))
            )

        checks = judge.checks(model) if forgets else []
        verdict, reason = decide(checks, retrained=retrained)
        if not forgets:
            verdict, reason = "nothing_to_forget", _NOTHING_TO_FORGET
        sides = {"original": [self.original], "unlearned": [model], "baseline": scene.baselines}
        accuracy = {k: figures.accuracies(v, partition) if v else None for k, v in sides.items()}
        attacks = {
            side: figures.entropy_attack(scene, observed) if observed and forgets else None
            for side, observed in sides.items()
        }
        return Findings(
            verdict=verdict,
            reason=reason,
            evidence=Evidence(
                held_out_rows=int(judge.scene.held_out.sum()),
                baselines=len(scene.baselines),
                pool=scene.pool is not None,
            ),
            accuracy=AccuracyTable(
                **accuracy, retain_sample=figures.retain_sample(accuracy.values(), partition)
            ),
            score=figures.thesis_score(scene, model) if scene.baselines and forgets else None,
            membership=AttackTable(**attacks) if forgets else None,
            checks=checks,
        )


_NOTHING_TO_FORGET = (
    "The request holds no row that this version was trained on and has not yet forgotten, so the "
    "weights stay as they are. Its rows are kept out of all later training."
)
