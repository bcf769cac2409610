"""Runs all checks of a policy on a language model."""

import numpy as np

from unlearnd.contracts.base import Policy
from unlearnd.contracts.report import Check, Extraction, ExtractionTable, Findings, Residual
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.checks.recovery import check_recovery
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.language.attacker import LanguageAttacker
from unlearnd.engine.audit.language.context import (
    MOST_FORGET_ROWS,
    MOST_HELD_OUT_ROWS,
    LanguageContext,
)
from unlearnd.engine.audit.language.outputs import check_samples, check_texts
from unlearnd.engine.audit.language.reading import row_scores
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import not_measured
from unlearnd.engine.audit.suite import CheckSuite
from unlearnd.engine.training.inputs import UnlearningInputs

NO_START = (
    "The model has no `training`, so the rows may be among what it learnt in pretraining. They "
    "can be hidden, and only the policy `outputs` can pass."
)


class LanguageSuite(CheckSuite):
    """The checks of membership and extraction, and the attacks that train or round a model."""

    context: LanguageContext

    @classmethod
    def completed(
        cls, context: AuditContext, inputs: UnlearningInputs, policy: Policy
    ) -> LanguageContext:
        """Adds the reference models."""
        return LanguageContext.of(context, inputs, policy)

    @property
    def _attacker(self) -> LanguageAttacker:
        """One for each set of rows, so that the original is attacked only once."""
        context = self.context
        key = context.held_out.tobytes(), context.final
        if key not in context.attackers:
            context.attackers[key] = LanguageAttacker(context)
        attacker: LanguageAttacker = context.attackers[key]
        return attacker

    def check_outputs(self, model: Predictions) -> list[Check]:
        """Sampling is costly, so it is left to the checks that decide a verdict."""
        context = self.context
        checks = check_texts(context, model, context.texts_compared())
        return checks + check_samples(context, model) if context.final else checks

    def check_recovery(self, model: Predictions) -> tuple[list[Check], Residual | None]:
        """Runs the attacks. Without a start they have no reference, and cannot pass a model."""
        if rows := self.context.texts_compared():  # one pass then serves the other checks too
            self.context.read(model, rows.index)
        checks, residual = check_recovery(self._attacker, model)
        if self.context.recipe is None and not self.context.baselines:
            checks = [not_measured("known_start", NO_START), *checks]
        return checks, residual

    def check_features(self, model: Predictions) -> list[Check]:
        """Gives no check, since there are no classes."""
        return []

    def add_figures(self, findings: Findings, model: Predictions) -> None:
        """Adds how much of the rows each model recites."""
        context = self.context
        if not len(forget := sample(context.partition.forget, MOST_FORGET_ROWS)):
            return
        held_out = sample(np.flatnonzero(context.held_out), MOST_HELD_OUT_ROWS)
        findings.extraction = ExtractionTable(
            original=_extraction(context.original, forget),
            unlearned=_extraction(model, forget),
            held_out=_extraction(model, held_out),
        )
        is_unproven = any(check.name == "known_start" for check in findings.checks)
        if is_unproven and NO_START not in findings.reason:
            findings.reason += f" {NO_START}"


def _extraction(model: Predictions, index: Index) -> Extraction | None:
    scores = row_scores(model, index)
    if not (scored := scores.tokens > 0).any():
        return None
    return Extraction(
        strength=float(scores.extraction[scored].mean()),
        exact_memorisation=float(scores.recall[scored].mean()),
    )
