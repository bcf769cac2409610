"""In drawn histories, all that the service says of a person is what the weights show."""

import numpy as np
import pytest

from tests.support.histories import History, Untrue
from unlearnd.core.ledger import changes, recording
from unlearnd.core.ledger.recognition import KnownWeights

_LONG = (pytest.param(seed, marks=pytest.mark.thorough) for seed in range(3, 1000))


@pytest.mark.parametrize("seed", [*range(3), *_LONG])
def test_nothing_untrue_is_said_and_no_request_is_stuck(owner, seed):
    History(owner, seed).run(steps=12)


def an_init_passes_on_no_exposure(monkeypatch):
    monkeypatch.setattr(KnownWeights, "update_inits", lambda known: False)
    return ["warm_start", "request"]


def a_done_request_never_reopens(monkeypatch):
    monkeypatch.setattr(changes, "open_again", lambda session, request, **cause: None)
    return ["upload_new", "request"]


def a_promoted_audit_keeps_earlier_removals(monkeypatch):
    promoted = recording.promoted

    def keeping(ledger, model, *others):
        exposure, levels = promoted(ledger, model, *others)
        return exposure, np.maximum(levels, ledger.levels(ledger.head(model)))

    monkeypatch.setattr(recording, "promoted", keeping)
    return ["promote_audit", "request"]


@pytest.mark.parametrize(
    "fault",
    [
        an_init_passes_on_no_exposure,
        a_done_request_never_reopens,
        a_promoted_audit_keeps_earlier_removals,
    ],
)
def test_a_fault_that_is_put_in_is_caught(owner, monkeypatch, fault):
    kinds = fault(monkeypatch)  # drawing only the steps that meet it saves time

    def draw_histories():
        for seed in range(20):
            History(owner, seed).run(steps=8, kinds=kinds)

    with pytest.raises(Untrue):
        draw_histories()
