"""Runs all checks of a policy."""

from contextlib import suppress
from functools import cached_property

from unlearnd.contracts.base import Policy
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.report import Check, Findings, Residual
from unlearnd.engine.audit.attacks.attacker import Attacker, AttackScores
from unlearnd.engine.audit.checks.features import FeatureCheck
from unlearnd.engine.audit.checks.outputs import MOST_ROWS, check_earlier_deletions, check_outputs
from unlearnd.engine.audit.checks.recovery import check_class_recovery, check_recovery
from unlearnd.engine.audit.checks.region import check_region, doubt_about_region
from unlearnd.engine.audit.checks.shift import allow_for_shift, may_be_shift
from unlearnd.engine.audit.checks.utility import check_utility
from unlearnd.engine.audit.checks.weights import check_changed
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.training.inputs import UnlearningInputs


class CheckSuite:
    """Runs all checks of a policy on one set of held-out rows.

    The checks of forgetting are those for a model with logits. Another task names a subclass.
    """

    def __init__(
        self, context: AuditContext, policy: Policy, known: AttackScores | None = None
    ) -> None:
        """`known` holds the scores of earlier attacks on the same rows."""
        self.context, self.policy, self._known = context, policy, known

    @classmethod
    def completed(
        cls, context: AuditContext, inputs: UnlearningInputs, policy: Policy
    ) -> AuditContext:
        """Adds whatever else the suite's checks need to a context."""
        return context

    @cached_property
    def _features(self) -> FeatureCheck:
        return FeatureCheck(self.context)

    @cached_property
    def attacker(self) -> Attacker:
        """Runs the recovery attacks on this suite's rows."""
        return Attacker(self.context, self._known)

    def assess(self, model: Predictions) -> tuple[list[Check], Residual | None]:
        """Runs every check that applies, and gives the residual too if the attacks had power.

        If the region check misses, or the held-out rows are unlike the forget rows, no check has
        power.
        """
        context, of_weights, residual = self.context, list[Check](), None
        if self.policy != "outputs":  # first, since reading features caches the logits too
            of_weights, residual = self.check_recovery(model)
            of_weights += self.check_features(model)
        checks = [
            *check_utility(context, model),
            *check_changed(context, model),
            *self.check_outputs(model),
            *check_region(context, model),
            *of_weights,
            *check_earlier_deletions(context, model),
        ]
        if context.final and may_be_shift(checks):
            checks = allow_for_shift(checks, *self._of_brief_retraining)
        if doubt_about_region(checks):  # the other checks' non-members are then suspect too
            return [check.model_copy(update={"power": False}) for check in checks], None
        return checks, residual

    def check_outputs(self, model: Predictions) -> list[Check]:
        """Checks that the model's outputs treat the forget rows like held-out ones."""
        return check_outputs(self.context, model)

    def check_recovery(self, model: Predictions) -> tuple[list[Check], Residual | None]:
        """Runs the attacks on the model's weights."""
        return check_recovery(self.attacker, model)

    def check_features(self, model: Predictions) -> list[Check]:
        """Checks what the hidden layers keep of removed classes."""
        return check_class_recovery(self.attacker, model) + self._features.check(model)

    def add_figures(self, findings: Findings, model: Predictions) -> None:
        """Adds the figures that only this suite's task has."""

    @cached_property
    def _of_brief_retraining(self) -> tuple[list[Check], float]:
        """Gives `allow_for_shift` its measures of a model that saw neither set of rows."""
        context = self.context
        if (retraining := context.brief_retraining) is not None:
            with suppress(Diverged):
                model = retraining()
                attacks = [] if self.policy == "outputs" else self.check_recovery(model)[0]
                classes = context.classes_removed_with(context.partition.forget)
                separation = self.attacker.separation(model) if classes else 0
                return attacks + self.check_outputs(model), separation
        return [], 0

    def checks(self, model: Predictions) -> list[Check]:
        """Gives the checks of `assess`."""
        return self.assess(model)[0]

    def has_power(self) -> bool:
        """Tells whether a model could pass this policy by the checks alone."""
        original = self.context.original
        if self.policy == "outputs":
            return any(check.power for check in self.check_outputs(original))
        return self.check_recovery(original)[1] is not None

    @property
    def rows_read(self) -> int:
        """About how many rows a model is run on, for the checks of `outputs`."""
        partition = self.context.partition
        members = sum(min(len(rows), MOST_ROWS) for rows in (partition.forget, partition.earlier))
        return int(self.context.held_out.sum()) + members
