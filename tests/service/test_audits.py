"""Audits, the reference pool and `auto`'s memory, over HTTP."""

import pytest
import safetensors.torch

from tests.support import samples
from unlearnd.client import ApiError

RULE = {"classes": [1]}


@pytest.mark.smoke
def test_an_audit_passes_a_retraining_and_fails_a_lowered_bias(client, model, checkpoint, tmp_path):
    trial = client.wait(client.unlearn(model, RULE, algorithm="retrain", seed=7, promote=False))
    retrained = client.download(trial, tmp_path / "retrained.pt")
    weights = safetensors.torch.load_file(checkpoint)
    weights["2.bias"][1] = -1000
    safetensors.torch.save_file(weights, tmp_path / "hidden")

    # The class is easy, so nothing was memorised and no attack on the weights has power.
    unsure = client.report(client.wait(client.audit(model, RULE, retrained)))
    assert (unsure.by_policy.outputs, unsure.verdict) == ("passed", "inconclusive")
    honest = client.wait(client.audit(model, RULE, retrained, policy="outputs"))
    assert (honest.kind, honest.verdict, honest.version) == ("audit", "passed", None)
    report = client.report(honest)
    assert (report.algorithm, report.guarantee) == ({"name": "external"}, "empirical")
    gamed = client.wait(client.audit(model, RULE, tmp_path / "hidden", promote=True))
    assert (gamed.verdict, gamed.deletion, client.model(model).head) == ("failed", "pending", 1)
    assert "features still hold the class" in client.report(gamed).reason

    client.cancel(gamed)  # or the next request would take it along, with its stricter policy
    promoted = client.wait(client.audit(model, RULE, retrained, promote=True, policy="outputs"))
    assert (promoted.verdict, promoted.version) == ("passed", 2)
    assert client.preview(model, RULE, policy="outputs").already_forgotten == 100


def test_an_audit_refuses_what_it_cannot_judge(client, model, checkpoint, tmp_path):
    with pytest.raises(ApiError, match="cannot be `exact`"):
        client.audit(model, RULE, checkpoint, policy="exact")
    (tmp_path / "cut").write_bytes(checkpoint.read_bytes()[:-9])
    job = client.wait(client.audit(model, RULE, tmp_path / "cut"))
    assert (job.status, "truncated" in job.error) == ("failed", True)


def test_a_pool_is_trained_once_and_calibrates_later_requests(server, client, tmp_path):
    arrays = samples.blobs(800, 1600, features=30, spread=9)
    dataset = client.add_dataset(samples.save(tmp_path, arrays))
    model = client.add_model(None, dataset, architecture="mlp", training=samples.RECIPE)

    def calibrated(first, **options):
        rule = {"subjects": [f"p{n}" for n in range(first, first + 40)]}
        report = client.report(client.wait(client.unlearn(model, rule, **options)))
        return report, next(c for c in report.checks if c.name == "membership_calibrated")

    assert calibrated(0, algorithm=samples.QUICK, promote=False)[1].outcome == "not_measured"
    for _ in range(2):
        assert client.wait(client.add_baselines(model, count=3)).status == "succeeded"
    assert [baseline.source for baseline in client.baselines(model)] == ["pool"] * 3

    _, check = calibrated(0, algorithm=samples.QUICK, promote=False)
    assert (check.outcome, check.power, check.original > 0.8) == ("failed", True, True)

    auto = {"name": "auto", "fallback": "none"}
    (first, check), (second, _) = calibrated(0, algorithm=auto), calibrated(40, algorithm=auto)
    assert (first.verdict, check.outcome, second.evidence.pool) == ("passed", "passed", True)
    assert second.verdict == "passed"


def test_auto_starts_from_the_settings_that_last_hid_a_class(client, model):
    by_hand = {"name": "distill", "reset_outputs": True, "lr": 0.0042, "epochs": 10}
    first = client.wait(client.unlearn(model, RULE, algorithm=by_hand, policy="outputs"))
    auto = {"name": "auto", "fallback": "none"}
    second = client.wait(client.unlearn(model, {"classes": [2]}, algorithm=auto, policy="outputs"))
    assert first.verdict == "passed"
    assert client.report(second).candidates[0].algorithm["lr"] == 0.0042
