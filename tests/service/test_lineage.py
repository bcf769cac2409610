"""Forgotten stays forgotten."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import samples
from tests.support.in_process import InProcess
from tests.support.samples import QUICK
from unlearnd.engine.training.loop import OptimizerLoop
from unlearnd.engine.training.rows import Rows

NO_RETRAINING = {"name": "auto", "fallback": "none"}
DIVERGING = {"name": "finetune", "lr": 1e20}


def forget(client, model, rule, **options):
    job = client.wait(client.unlearn(model, rule, **options))
    assert job.status == "succeeded", job.error
    return job, client.report(job)


def test_a_class_stays_forgotten_through_later_requests_and_retraining(client, model):
    _, first = forget(client, model, {"classes": [0]}, algorithm=NO_RETRAINING)
    _, second = forget(client, model, {"classes": [1]}, algorithm=NO_RETRAINING)
    job, third = forget(client, model, {"ids": [2]}, algorithm="retrain")

    assert [r.verdict for r in (first, second, third)] == ["passed"] * 3
    assert [r.forget.cumulative_rows for r in (first, second, third)] == [100, 200, 201]
    assert second.provenance.input_sha256 == first.provenance.output_sha256
    assert (job.version, third.guarantee) == (4, "exact")
    for report in (second, third):
        (earlier,) = [check for check in report.checks if check.name == "earlier_classes"]
        assert (earlier.outcome, earlier.value) == ("passed", 0)


def test_requests_sent_at_once_all_end_up_in_the_head(client, model):
    rules = [{"classes": [0]}, {"classes": [1]}]
    with ThreadPoolExecutor() as pool:
        ends = list(pool.map(lambda r: forget(client, model, r, algorithm=NO_RETRAINING), rules))
    assert sorted(job.version for job, _ in ends) == [2, 3]
    assert max(ends, key=lambda end: end[0].version)[1].forget.removed_classes == [0, 1]
    preview = client.preview(model, {"where": "label < 2"})
    assert (preview.rows, preview.already_forgotten) == (0, 200)


@pytest.mark.smoke
def test_a_failed_request_is_taken_along_under_the_stricter_policy(client, model):
    broken = {"name": "retrain", "optimizer": "sgd", "lr": 1e20}
    failed = client.wait(client.unlearn(model, {"classes": [0]}, algorithm=broken, policy="exact"))
    assert (failed.status, failed.deletion) == ("failed", "pending")
    assert client.preview(model, {"ids": [1]}).carried_rows == 100

    _, report = forget(client, model, {"ids": [1]}, algorithm=QUICK, policy="outputs")
    assert (report.policy, report.algorithm["name"]) == ("exact", "retrain")
    assert (report.forget.rows, report.forget.carried_rows) == (1, 100)
    assert client.job(failed).deletion == "applied"


def test_a_failed_request_can_be_sent_again_or_withdrawn(client, model):
    failed, _ = forget(client, model, {"classes": [0]}, algorithm=QUICK)
    withdrawn = client.wait(client.unlearn(model, {"classes": [1]}, algorithm=DIVERGING))
    assert client.cancel(withdrawn).deletion == "withdrawn"

    again, report = forget(client, model, {"classes": [0]})
    assert (failed.verdict, again.verdict) == ("failed", "passed")
    assert (report.forget.rows, report.forget.cumulative_rows) == (100, 100)


def test_a_trial_records_nothing(client, model):
    trial, _ = forget(client, model, {"classes": [0]}, promote=False)
    assert (trial.verdict, trial.version) == ("passed", None)
    assert client.preview(model, {"classes": [0]}).rows == 100


def test_people_with_nothing_to_forget_are_routine(client, model, tmp_path):
    forget(client, model, {"subjects": ["p0"]})
    rule = {"subjects": ["p0", "q1", "absent"]}
    job, report = forget(client, model, rule, ignore_unmatched=True)

    assert (job.verdict, job.version, job.deletion) == ("nothing_to_forget", None, "applied")
    counts = report.forget
    assert (counts.rows, counts.already_forgotten) == (0, 4)
    assert (counts.held_out_only, counts.not_found) == (1, 1)
    head = client.download(client.model(model), tmp_path / "head")
    assert client.download(job, tmp_path / "result").read_bytes() == head.read_bytes()


def test_the_last_rows_cannot_be_forgotten(client, http, model):
    forget(client, model, {"classes": [0, 1]})
    reply = http.post("/unlearn", json={"model": model.id, "forget": {"classes": [2, 3]}})
    assert reply.status_code == 422
    assert "together with earlier requests" in reply.json()["detail"]


@pytest.fixture
def trained_rows(monkeypatch):
    """Every row in a batch that an optimiser of a method or a training has stepped on."""
    seen, local = set(), threading.local()
    take, run = Rows.take, OptimizerLoop.run

    def watched_take(rows, positions):
        if getattr(local, "descending", False):
            seen.update(rows.index[positions.numpy()].tolist())
        return take(rows, positions)

    def watched_run(*arguments):
        local.descending = True
        run(*arguments)
        local.descending = False

    monkeypatch.setattr(Rows, "take", watched_take)
    monkeypatch.setattr(OptimizerLoop, "run", watched_run)
    return seen


def test_no_batch_after_the_first_request_holds_one_of_its_rows(
    tmp_path, monkeypatch, trained_rows
):
    service = InProcess(tmp_path, monkeypatch)
    model = service.add_model(service.add_dataset(samples.blobs()))
    a, b = set(range(8)), set(np.arange(3, 400, 4).tolist())

    def rows_trained_on(url, **body):
        trained_rows.clear()
        job = service.run(url, model=model, **body)
        assert job["status"] == "succeeded", job["error"]
        return set(trained_rows)

    everything = set(range(400))
    first = rows_trained_on("/unlearn", forget={"subjects": ["p0", "p1"]}, algorithm=QUICK)
    assert first == everything - a
    of_class = {"forget": {"classes": [3]}, "algorithm": NO_RETRAINING}
    # The first request did not pass, so those of its rows that this one names are removed again.
    assert rows_trained_on("/unlearn", **of_class, policy="outputs") == everything - (a - b)
    assert rows_trained_on("/unlearn", **of_class) == everything - a - b
    left = everything - a - b - {8}
    assert rows_trained_on("/baselines", forget={"ids": [8]}, count=1) == left
    assert rows_trained_on("/unlearn", forget={"ids": [8]}, algorithm={"name": "retrain"}) == left
    assert rows_trained_on("/baselines", count=2) == left
