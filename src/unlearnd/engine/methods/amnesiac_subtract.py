"""Amnesiac unlearning by subtracting recorded steps (Graves et al., 2021)."""

import torch

from unlearnd.contracts.methods import AmnesiacSubtract
from unlearnd.engine.methods.gradients import trained_by_recipe
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.vectors import assign


def amnesiac_subtract(
    model: Classifier, inputs: UnlearningInputs, params: AmnesiacSubtract, on_step: OnStep
) -> AmnesiacSubtract:
    """Takes from the recorded result the change of each step that held a row that does not stay.

    Rows of earlier requests count too, so no step is subtracted twice. It reads no row.
    """
    record, stays = inputs.required_record(params.name), inputs.retained_mask()
    result = torch.tensor(record.weights[-1], device=model.device).double()
    for step, batch in enumerate(record.batches()):
        if not stays[batch].all():
            before, after = torch.tensor(record.weights[step : step + 2]).to(result)
            result -= after - before
        on_step((step + 1) / record.steps)
    assign(trained_by_recipe(model, inputs), result)
    return params
