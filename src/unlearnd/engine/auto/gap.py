"""Follows the gap between a restart's utility and the original's, from stage to stage."""

from collections.abc import Sequence

from unlearnd.engine.auto.utility_loss import UtilityLoss

_DECAY = 0.75
"""The gap is taken to fall as the epochs to this negative power."""
_AIM, _LEAST_AIM = 0.8, 0.002
"""A stage aims at this share of the loss allowed, so that chance seldom calls for another."""
_LEAST_GROWTH = 1.5
_CLOSING = 0.85
_NEAR_ERRORS = 2.0


def epochs_to_close(epochs: float, loss: float, allowed: float) -> float:
    """Estimates the epochs in all that bring a loss within the limit."""
    aim = max(_AIM * allowed, _LEAST_AIM)
    return round(epochs * max(_LEAST_GROWTH, max(loss / aim, 0) ** (1 / _DECAY)), 3)


def is_closing(losses: Sequence[UtilityLoss], allowed: float) -> bool:
    """Tells whether the stages so far promise a gain from another.

    The last must have narrowed the gap. Within chance of the goal, one stage may fail to.
    """

    def narrowed(stage: int) -> bool:
        return stage == 0 or 0 < losses[stage].value < _CLOSING * losses[stage - 1].value

    last = len(losses) - 1
    is_near = 0 < losses[last].value - allowed < _NEAR_ERRORS * losses[last].error
    return narrowed(last) or (is_near and narrowed(last - 1))
