"""`auto`'s budget, counted in work: one row through one training step is 1.

A clock would make the result depend on the machine's load. Counted in work, the same request
tries the same candidates every time.
"""

import copy
import math
import statistics
import time
from dataclasses import dataclass
from functools import cached_property

from unlearnd.contracts.methods import BUDGET_WITHOUT_RECIPE, CLASS_BUDGET, ROWS_BUDGET, Budget
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.models.work import counting
from unlearnd.engine.training.device_cache import wait_for
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OptimizerLoop, seeded, simple_recipe, task_loss

QUICK_SECONDS = 10.0
"""`auto` retrains without a search if that takes at most this long."""
QUICK_SECONDS_FOR_A_FEW_ROWS = 60.0
"""The same for a request of few rows: retraining loses no utility there, so is worth a minute."""
SMALLEST_USEFUL_SHARE = 0.7
"""A later candidate is not worth running at less than this share of its wanted length."""

_LEAST_DEFAULT_SECONDS = 5.0
_WAGER = 0.1  # of a retraining
_USABLE = 0.9  # of the budget; the rest covers overhead that is not counted
_TIMED_BATCH, _TIMED_SECONDS = 64, 0.2


@dataclass
class CostModel:
    """Converts between a model's work, its seconds and budgets."""

    original: TaskModel
    inputs: UnlearningInputs
    retrain_seconds: float | None

    @property
    def retraining(self) -> float | None:
        """The work of one retraining, or `None` without a recipe."""
        recipe = self.inputs.factory.recipe
        if recipe is None:
            return None
        work = recipe.epochs * len(self.inputs.retain)
        if recipe.patience and self.retrain_seconds:  # it may have stopped long before `epochs`
            return min(work, self.retrain_seconds * self._timed_rate)
        return work

    @property
    def wager(self) -> float:
        """The work that may go on first attempts, which a whole retraining may have to follow."""
        return _USABLE * _WAGER * (self.retraining or 0)

    def retrains_within(self, seconds: float) -> bool:
        """Tells whether a retraining is estimated to take at most this long."""
        work = self.retraining
        return work is not None and work / self._rate <= seconds

    def default_budget(self, only_whole_classes: bool) -> Budget:
        """Gives the budget for a request that names none."""
        if self.retraining is None:
            return BUDGET_WITHOUT_RECIPE
        return CLASS_BUDGET if only_whole_classes else ROWS_BUDGET

    def allowance(self, budget: Budget, *, is_default: bool) -> float:
        """Converts a budget to work. A default budget is raised to at least a few seconds."""
        if budget.seconds is not None:
            return _USABLE * budget.seconds * self._timed_rate
        work = (budget.fraction or 0) * (self.retraining or 0)
        return _USABLE * max(work, _LEAST_DEFAULT_SECONDS * self._rate if is_default else 0)

    @property
    def _rate(self) -> float:
        """Work per second, from the stored retraining time where there is one."""
        if self.retraining and self.retrain_seconds:
            return self.retraining / self.retrain_seconds
        return self._timed_rate

    @cached_property
    def _timed_rate(self) -> float:
        """Measured work per second, rounded down to a power of two so that timings mostly agree."""
        model, rows = copy.deepcopy(self.original), self.inputs.retain
        recipe = self.inputs.factory.recipe
        # A recommender's step costs the same for any batch, since it updates whole tables.
        size = recipe.batch_size if recipe and self.inputs.reads_subjects else _TIMED_BATCH
        size = min(size, len(rows))
        loop = OptimizerLoop(model.parameters(), simple_recipe("adam", 0), 100)
        step_seconds: list[float] = []
        model.start_training()
        with seeded(0), counting(None):
            batches = rows.sample(size).endless(size)
            wait_for(rows.device)
            while len(step_seconds) < 3 or sum(step_seconds) < _TIMED_SECONDS:
                began, batch = time.perf_counter(), next(batches)
                loop.step_on(batch, task_loss(model))
                wait_for(rows.device)
                step_seconds.append(time.perf_counter() - began)
        return 2.0 ** math.floor(math.log2(size / statistics.median(step_seconds)))
