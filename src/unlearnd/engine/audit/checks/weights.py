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
        return _check_exclusive(context, model)
    reason = (
        f"The checkpoint holds {some(stale)} as they were. The model does not use them, so no "
        "attack can test them, and they may hold the old model. Replace or reset them."
    )
    return [Check(name="unused_weights", outcome="failed", reason=reason)]


def _check_exclusive(context: AuditContext, model: Predictions) -> list[Check]:
    """Fails a recommender in whose tables the leaving people's rows are still the original's."""
    before, after = (m.model.network.state_dict() for m in (context.original, model))
    stale = [
        key
        for key, mask in context.exclusive_weights(model).items()
        # A table that is equal throughout may be frozen, and never have learnt from anyone.
        if not torch.equal(before[key], after[key])
        and torch.equal(before[key][mask], after[key][mask])
        and after[key][mask].any()
    ]
    reason = (
        f"In {some(stale)}, the checkpoint holds the weights that only the forget rows use as they "
        "were. Training on other rows does not change them. Reset them."
    )
    return [Check(name="unused_weights", outcome="failed", reason=reason)] if stale else []
