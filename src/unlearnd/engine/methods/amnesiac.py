"""Amnesiac unlearning (Graves et al., 2021)."""

import torch

from unlearnd.contracts.methods import Amnesiac
from unlearnd.engine.methods.labels import fit_labels, other_label_drawer
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep


def amnesiac(
    model: Classifier, inputs: UnlearningInputs, params: Amnesiac, on_step: OnStep
) -> Amnesiac:
    """Gives the forget rows fixed random wrong labels, and trains on them and the retained rows."""
    forget = inputs.forget.share(params.forget_fraction)
    rows = forget.joined(inputs.retain)
    labels = torch.tensor(rows.labels, device=model.device)
    labels[: len(forget)] = other_label_drawer(inputs)(labels[: len(forget)])
    fit_labels(model, rows, labels, params, on_step)
    return params
