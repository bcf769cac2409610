"""Lists the settings that a search of `layered` chooses among, with what each should cost.

A cost is arithmetic, as a share of a plain training's. No clock plays a part, so a search is
repeatable.
"""

from typing import NamedTuple

from unlearnd.contracts.strategies import Layered, Top
from unlearnd.engine.models import work
from unlearnd.engine.models.classifier import with_head
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.layered.plan import LayerPlan, cuts_of, plan_for, synthetic_rows
from unlearnd.engine.training.loop import seeded

_CORES = (0.1, 0.3, 0.5)
_COSTLIEST_TOP = 0.1  # every deletion pays for the top, and a larger core gains more
_FLOAT32 = 1.5  # what a pass costs in float32, where training runs in bfloat16


class Candidate(NamedTuple):
    """Settings of `layered`, with every default resolved."""

    settings: Layered
    first_training: float
    deletion: float
    """The cost for one person, on average over those in the core and outside it."""


def cost_of_a_pass(training: Training) -> float:
    """Gives the cost of running the network once on all rows that stay."""
    each = work.INFERENCE * (_FLOAT32 if training.inputs.factory.mixed_precision else 1)
    return each * int(training.stays.sum()) / (len(training.rows) * training.recipe.epochs)


def candidates_for(training: Training) -> list[Candidate]:
    """Gives the defaults, and then a lower cut and larger cores, from the cheapest deletion on."""
    model, recipe, a_pass = with_head(training.blank()), training.recipe, cost_of_a_pass(training)

    def planned(settings: Layered) -> LayerPlan:
        with seeded(training.seed_for("plan")):
            return plan_for(model, training.rows, recipe, settings)

    def cost_of_the_top(plan: LayerPlan) -> float:
        share = plan.cut.share if plan.reader else max(plan.cut.share, work.INFERENCE)
        return share * (plan.schedule.epochs / recipe.epochs + a_pass) if plan.schedule else 0

    def priced(plan: LayerPlan, core: float) -> Candidate:
        top, lower = cost_of_the_top(plan), core + a_pass
        return Candidate(
            plan.settings.model_copy(update={"core": core}), top + lower, top + core * lower
        )

    usual = planned(Layered())
    others = [priced(usual, core) for core in _CORES if core > usual.core]
    for cut in cuts_of(model, synthetic_rows(model, training.rows, 2), recipe):
        if cut.lower < usual.cut.lower and cut.share < _COSTLIEST_TOP * recipe.epochs:
            plan = planned(Layered(top=Top(layer=cut.layer)))
            if cost_of_the_top(plan) <= _COSTLIEST_TOP:
                others.append(priced(plan, plan.core))
                break
    return [priced(usual, usual.core), *sorted(others, key=lambda each: each.deletion)]
