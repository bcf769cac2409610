"""Gathers the evidence for one request, and judges models by it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from unlearnd.contracts.base import SHORT_RETRAINING_SEED, Policy
from unlearnd.contracts.methods import RestartTop, ShrinkPerturb
from unlearnd.contracts.report import (
    AUDIT_VERSION,
    AttackTable,
    Check,
    Evidence,
    Findings,
    PolicyVerdicts,
)
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit import figures
from unlearnd.engine.audit.attacks.attacker import AttackScores
from unlearnd.engine.audit.checks.utility import check_utility
from unlearnd.engine.audit.comparison import strata_of
from unlearnd.engine.audit.context import AuditContext, UtilityReference
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.strangers import strangers_in
from unlearnd.engine.audit.suite import CheckSuite
from unlearnd.engine.audit.verdict import by_policy, decide
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks import Scores
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, no_progress, portion
from unlearnd.engine.training.record import TrainingRecord
from unlearnd.engine.training.short_recipe import short_recipe
from unlearnd.engine.training.unused import unused_keys


class Auditor:
    """Judges whether models have forgotten one request's rows.

    It compares them with `original` and with any `baselines`, which must never have seen the rows.
    `pool` holds the reference pool's scores, and `reference` the utility to hold over all
    deletions.
    """

    def __init__(
        self,
        dataset: PreparedDataset,
        partition: Partition,
        factory: ModelFactory,
        original: TaskModel,
        *,
        policy: Policy = "weights",
        requests: Iterable[Mask] | None = None,
        baselines: Sequence[TaskModel] = (),
        pool: Scores | None = None,
        reference: UtilityReference | None = None,
        record: TrainingRecord | None = None,
    ) -> None:
        """`requests` are the selections that `partition` was made from, if there are several."""
        self.inputs = replace(UnlearningInputs.of(factory, dataset, partition), record=record)
        self.policy = policy
        self._attacked: dict[bytes, AttackScores] = {}
        self.original = self.predictions_of(original)
        strata = strata_of(
            factory.task, dataset, [partition.requested] if requests is None else requests
        )
        if partition.removed_classes:
            removed = np.isin(dataset.targets, partition.removed_classes)
            strata[removed] = dataset.targets[removed]
        strangers = None
        if self.inputs.reads_subjects:
            strangers, strata = strangers_in(dataset, partition.retain, strata)
        predictions = [self.predictions_of(baseline) for baseline in baselines]

        @cache
        def short_retraining() -> Predictions:
            from_scratch = ShrinkPerturb(keep=0)
            return self.predictions_of(
                apply_method(original, self.inputs, from_scratch, SHORT_RETRAINING_SEED)[0]
            )

        self._suite_type: type[CheckSuite] = factory.task.part("suite")
        context = AuditContext(
            dataset,
            partition,
            self.original,
            predictions,
            pool,
            reference,
            strata,
            dataset.test,
            short_retraining,
            cache(self._brief_retraining),
            unused=unused_keys(original, self.inputs),
            strangers=strangers,
        )
        self.context = self._suite_type.completed(context, self.inputs, policy)

    def predictions_of(self, model: TaskModel) -> Predictions:
        """Wraps a model so that its outputs on the dataset are computed on demand and cached."""
        return Predictions(model, self.inputs.retain)

    def suite(self, **changes: Any) -> CheckSuite:
        """Builds the policy's checks. `changes` replace context fields, such as `held_out`."""
        context = replace(self.context, **changes)
        known = self._attacked.setdefault(context.held_out.tobytes(), AttackScores())
        return self._suite_type(context, self.policy, known)

    def findings(
        self,
        model: Predictions,
        on_step: OnStep = no_progress,
        *,
        retrained: bool = False,
        held_out: Mask | None = None,
        also: Sequence[Check] = (),
    ) -> Findings:
        """Runs the checks on a model, and gives the verdict with the report's figures.

        The verdict rests on `held_out`, by default the test rows, which must not have been used to
        choose the model. Accuracies use all test rows. A `retrained` model can fail only on
        utility. `also` holds checks that were made before the model was stored.
        """
        context, partition = self.context, self.context.partition
        models = [self.original, model, *context.baselines]
        suite = self.suite(
            held_out=context.held_out if held_out is None else held_out, final=not retrained
        )
        forgets = len(partition.forget) > 0
        held = np.flatnonzero(context.held_out)
        reported = np.concatenate([context.reported_retain, partition.forget, held])
        checks, residual = suite.assess(model) if forgets else ([], None)
        checks += also
        for done, predictions in enumerate(models):
            predictions.compute(
                reported, portion(on_step, done / len(models), (done + 1) / len(models))
            )

        findings = self._findings(model, checks, retrained)
        findings.evidence.held_out_rows = int(suite.context.held_out.sum())
        findings.residual = residual
        if forgets:
            attacks = {
                side: figures.entropy_attack(context, predictions) if predictions else None
                for side, predictions in self._sides(model).items()
            }
            findings.membership = AttackTable(**attacks)
        return findings

    def utility_findings(self, model: Predictions, allowed_loss: float = 0) -> Findings:
        """Judges a model that was trained without the rows, by the utility checks alone.

        `allowed_loss` is what its owner has agreed to give up.
        """
        context = replace(self.context, allowed_loss=allowed_loss)
        return self._findings(model, check_utility(context, model), retrained=True)

    def _brief_retraining(self) -> Predictions:
        original, rows = self.original.model, self.inputs.retain
        recipe = short_recipe(original, self.inputs).recipe
        steps = RestartTop().min_steps
        params = RestartTop(
            layer=trace(original, rows.example()).cuts[0].layer,
            epochs=min(steps / rows.batch_count(recipe.batch_size), recipe.epochs),
            **recipe.model_dump(include={"optimizer", "lr", "batch_size"}),
        )
        model, _ = apply_method(original, self.inputs, params, SHORT_RETRAINING_SEED)
        return self.predictions_of(model)

    def _sides(self, model: Predictions) -> dict[str, Sequence[Predictions]]:
        baselines = self.context.baselines
        return {"original": [self.original], "unlearned": [model], "baseline": baselines}

    def _findings(self, model: Predictions, checks: list[Check], retrained: bool) -> Findings:
        context, partition = self.context, self.context.partition
        forgets = len(partition.forget) > 0
        is_new = forgets or retrained  # a retraining may be for people who have no stored row
        utility = figures.utility(context, model)
        verdict, reason = decide(checks, self.policy, retrained=retrained)
        if not is_new:
            verdict, reason = "nothing_to_forget", _NOTHING_TO_FORGET
        elif verdict != "failed":
            reason += f" {figures.describe_change(utility)}"
        accuracy, rmse = figures.tables(self._sides(model), context)
        has_score = context.baselines and forgets and context.task.has_classes
        findings = Findings(
            verdict=verdict,
            reason=reason,
            evidence=Evidence(
                held_out_rows=int(context.held_out.sum()),
                baselines=len(context.baselines),
                pool=context.pool is not None,
            ),
            task=context.task.name,
            accuracy=accuracy,
            rmse=rmse,
            score=figures.thesis_score(context, model) if has_score else None,
            membership=None,
            checks=checks,
            audit_version=AUDIT_VERSION,
            by_policy=by_policy(checks, self.policy, retrained=retrained)
            if is_new
            else PolicyVerdicts(),
            utility=utility,
            from_scratch=retrained,
        )
        self.suite().add_figures(findings, model)
        return findings


_NOTHING_TO_FORGET = (
    "The request holds no row that this version was trained on and has not yet forgotten, so the "
    "weights stay as they are. Its rows are kept out of all later training."
)
