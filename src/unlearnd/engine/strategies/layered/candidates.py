"""Lists the settings that a search of `layered` chooses among, with what each should cost.

A cost is arithmetic, as a share of a plain training's. No clock plays a part, so a search is
repeatable.
"""

from dataclasses import replace
from typing import NamedTuple

import torch

from unlearnd.contracts.strategies import Layered, Top
from unlearnd.engine.models import work
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.models.dataflow import LayerCut, input_of
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.layered.plan import (
    LayerPlan,
    caches_by_row,
    cuts_of,
    may_have_a_trunk,
    plan_on,
    synthetic_rows,
)
from unlearnd.engine.training.feature_form import FeatureForm
from unlearnd.engine.training.loop import seeded

_CORES = (0.1, 0.3, 0.5)
_CORES_ABOVE_A_TRUNK, _EPOCHS_ABOVE_A_TRUNK = (0.2, 0.4), 2 / 3
"""Where they can, these take the place of the smaller cores: more people for the same work."""
_SHARES_ABOVE_A_TRUNK, _MOST_TRUNK_BYTES = (0.3, 0.6), 2**31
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
    recipe, a_pass = training.recipe, cost_of_a_pass(training)
    with seeded(0):
        model = with_head(training.inputs.factory.drawn())

    def planned(settings: Layered) -> LayerPlan:
        with seeded(training.seed_for("plan")):
            return plan_on(model, training.rows, recipe, settings)

    def cost_of_the_top(plan: LayerPlan) -> float:
        share = plan.cut.share if plan.reader else max(plan.cut.share, work.INFERENCE)
        return share * (plan.schedule.epochs / recipe.epochs + a_pass) if plan.schedule else 0

    def priced(plan: LayerPlan) -> Candidate:
        share = plan.core_from.share if plan.core_from else 1
        length = (plan.core_epochs or recipe.epochs) / recipe.epochs
        top, lower = cost_of_the_top(plan), share * (plan.core * length + a_pass)
        return Candidate(plan.settings, top + lower + (1 - share) * a_pass, top + plan.core * lower)

    usual = planned(Layered())
    cuts = cuts_of(model, synthetic_rows(model, training.rows, 2), recipe)
    others = [priced(replace(usual, core=core)) for core in _CORES if core > usual.core]
    if start := _end_of_a_trunk(training, model, [c for c in cuts if c.lower < usual.cut.lower]):
        epochs = max(1, round(_EPOCHS_ABOVE_A_TRUNK * recipe.epochs))
        above = replace(usual, core_from=start, core_epochs=epochs)
        others[:2] = (priced(replace(above, core=core)) for core in _CORES_ABOVE_A_TRUNK)
    for cut in cuts:
        if cut.lower < usual.cut.lower and cut.share < _COSTLIEST_TOP * recipe.epochs:
            plan = planned(Layered(top=Top(layer=cut.layer)))
            if cost_of_the_top(plan) <= _COSTLIEST_TOP:
                others.append(priced(plan))
                break
    return [priced(usual), *sorted(others, key=lambda each: each.deletion)]


@torch.no_grad()
def _end_of_a_trunk(training: Training, model: Classifier, cuts: list[LayerCut]) -> LayerCut | None:
    """Finds the lowest cut near a pretrained network's middle at which the features can be kept."""
    if not may_have_a_trunk(model, training.recipe):
        return None
    least, most = _SHARES_ABOVE_A_TRUNK
    sample = synthetic_rows(model, training.rows, 2)
    for cut in cuts:
        if least <= cut.share <= most and caches_by_row(model, training.rows, cut):
            form = FeatureForm.of(input_of(model, cut.layer, sample), bfloat16=False)
            if form.bytes_a_row * training.stays.sum() <= _MOST_TRUNK_BYTES:
                return cut
    return None
