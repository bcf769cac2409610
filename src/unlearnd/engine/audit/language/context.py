"""The reference models and caches that the audit of a language model adds to its context."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np

from unlearnd.contracts.base import SHORT_RETRAINING_SEED, Policy
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.comparison import MemberComparison
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.language.comparison import TextComparison
from unlearnd.engine.audit.language.reading import Readings, TokenReading, losses, row_scores
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.methods import apply_method
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded, steps_for

MOST_FORGET_ROWS, MOST_HELD_OUT_ROWS = 10_000, 2000
_BRIEF_SHARE, _FEWEST_STEPS, _MOST_STEPS = 0.1, 20, 300


@dataclass(frozen=True, kw_only=True)
class LanguageContext(AuditContext):
    """An audit's context, with a model that tells how hard each text is without having seen it."""

    comparison_type: ClassVar[type[MemberComparison]] = TextComparison
    recipe: Recipe | None
    untaught: Callable[[], Predictions] | None
    """A brief retraining or, under `outputs`, the base. `None` without a recipe."""
    readings: WeakKeyDictionary[Predictions, Readings] = field(default_factory=WeakKeyDictionary)
    attackers: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, context: AuditContext, inputs: UnlearningInputs, policy: Policy) -> Self:
        """Adds the references. Each is made when it is first needed."""
        recipe, rows = inputs.factory.recipe, inputs.retain

        @cache
        def brief() -> Predictions:
            assert recipe is not None
            whole = steps_for(rows, recipe.batch_size, recipe.epochs)
            steps = np.clip(_BRIEF_SHARE * whole, _FEWEST_STEPS, _MOST_STEPS)
            params = Retrain(fraction=min(1, steps / whole))
            model, _ = apply_method(context.original.model, inputs, params, SHORT_RETRAINING_SEED)
            return Predictions(model, rows)

        @cache
        def base() -> Predictions:
            with seeded(SHORT_RETRAINING_SEED):
                return Predictions(inputs.factory.fresh(), rows)

        given = {entry.name: getattr(context, entry.name) for entry in fields(context)}
        given |= dict.fromkeys(("short_retraining", "brief_retraining"), brief if recipe else None)
        has_base = inputs.factory.pretrained is not None
        untaught = base if policy == "outputs" and has_base else brief
        return cls(**given, recipe=recipe, untaught=untaught if recipe else None)

    @property
    def calibration(self) -> Predictions | None:
        """The best model at hand that saw neither the forget rows nor the held-out ones."""
        if self.baselines:
            return self.baselines[0]
        return self.untaught() if self.untaught else None

    def difficulty(self, index: Index) -> Floats | None:
        """Gives each row's loss under a model that never saw it, if there is such a model."""
        if self.pool is not None and not self.baselines:
            return -self.pool.confidence[index]
        return None if self.calibration is None else losses(self.calibration, index)

    def read(self, model: Predictions, index: Index) -> list[TokenReading]:
        """Gives the model's scores of each token of the rows."""
        return self.readings.setdefault(model, Readings()).of(model, index)

    def texts_compared(
        self, most_forget: int = MOST_FORGET_ROWS, most_held_out: int = MOST_HELD_OUT_ROWS
    ) -> TextComparison:
        """Pairs forget rows with held-out rows. Those without a scored token are left out."""
        sides = (
            sample(self.partition.forget, most_forget),
            sample(np.flatnonzero(self.held_out), most_held_out),
        )
        members, others = (
            rows[row_scores(self.original, rows).tokens.numpy() > 0] for rows in sides
        )
        return TextComparison(members, others, self.strata, self.draws)
