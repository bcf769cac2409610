"""Boundary expanding and boundary shrink combined (Chen et al., 2023)."""

from functools import partial

from unlearnd.contracts.methods import BoundaryExpandShrink
from unlearnd.engine.methods.boundary_expand import send_to_extra_output
from unlearnd.engine.methods.boundary_shrink import neighbour_labels
from unlearnd.engine.methods.labels import fit_labels
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, portion


def boundary_expand_shrink(
    model: Classifier, inputs: UnlearningInputs, params: BoundaryExpandShrink, on_step: OnStep
) -> BoundaryExpandShrink:
    """Runs both boundary methods in turn. Shrink's labels come from the original model."""
    forget = inputs.forget.share(params.forget_fraction)
    labels = neighbour_labels(model, forget, params, inputs)
    expand = partial(send_to_extra_output, model, forget, params)
    shrink = partial(fit_labels, model, forget, labels, params)
    first, second = (expand, shrink) if params.order == "expand_first" else (shrink, expand)
    first(portion(on_step, 0, 0.5))
    second(portion(on_step, 0.5, 1))
    return params
