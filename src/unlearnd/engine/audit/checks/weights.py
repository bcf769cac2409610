"""Checks that read the weights themselves, for faults that the outputs cannot show."""

import torch

from unlearnd.contracts.errors import some
from unlearnd.contracts.report import Check
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions


def check_changed(context: AuditContext, model: Predictions) -> list[Check]:
    """Fails a model whose weights in use equal the original's. Other models get no check."""
    before, after = (m.model.network.state_dict() for m in (context.original, model))
    in_use = [k for k, t in before.items() if t.is_floating_point() and k not in context.unused]
    if not all(torch.equal(before[key], after[key]) for key in in_use):
        return []
    reason = "The weights are the same as before, so nothing was removed."
    return [Check(name="weights_changed", outcome="failed", reason=reason)]


def check_unused(context: AuditContext, model: Predictions) -> list[Check]:
    """Fails a model that keeps any of the original's unused weights. Other models get no check."""
    before, after = (m.model.network.state_dict() for m in (context.original, model))
    same = [key for key in context.unused if torch.equal(before[key], after[key])]
    if not (stale := [key for key in same if len(after[key].unique()) > 1]):  # zeros hold nothing
        return []
    reason = (
        f"The checkpoint holds {some(stale)} as they were. The model does not use them, so no "
        "attack can test them, and they may hold the old model. Replace or reset them."
    )
    return [Check(name="unused_weights", outcome="failed", reason=reason)]
