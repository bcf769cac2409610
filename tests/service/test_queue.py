"""The operator's view of every project's jobs, and what a job's lease survives."""

import json
import threading

import pytest

from tests.support import samples
from tests.support.cluster import bearer
from tests.support.in_process import InProcess
from tests.support.launcher import unlearnd
from tests.support.server import API_KEY, clean_environment, until
from unlearnd.client import ApiError
from unlearnd.client.admin import AdminClient
from unlearnd.store.queue import jobs
from unlearnd_service.background.reconciler import Reconciler


def test_the_operator_stops_another_projects_jobs_and_its_deletion_stays_pending(
    server, project, model
):
    tenant = project.client
    endless = tenant.unlearn(model, {"ids": [1]}, algorithm=samples.ENDLESS, reference="DSR-7")
    behind = tenant.add_baselines(model, {"ids": [2]}, count=2)
    until(lambda: tenant.job(endless).status == "running")
    environment = clean_environment(url=server.url, api_key=API_KEY)

    with AdminClient(server.url, API_KEY) as operator:
        seen = [job for job in operator.queue() if job.project_name == project.name]
        assert [(j.id, j.status) for j in seen] == [(behind.id, "queued"), (endless.id, "running")]
        assert not any(word in repr(seen) for word in ("DSR-7", model.id))
        running = unlearnd("queue", "list", "--running", environment=environment).stdout
        assert endless.id in running
        assert behind.id not in running

        for refused in (lambda: list(tenant.queue()), lambda: tenant.cancel_queued(behind)):
            with pytest.raises(ApiError, match="project `default`"):
                refused()
        writer = bearer(operator.create_key("writer", "write").secret)
        assert server.http.post(f"/queue/{behind.id}/cancel", headers=writer).status_code == 403

        assert operator.cancel_queued(behind).status == "cancelled"
        stopped = unlearnd("queue", "cancel", endless.id, "--json", environment=environment)
        assert json.loads(stopped.stdout)["status"] == "failed"
        with pytest.raises(ApiError, match="ended already"):
            operator.cancel_queued(endless)

    assert all("operator" in tenant.job(job).error for job in (endless, behind))
    assert (tenant.job(endless).deletion, tenant.model(model).pending_rows) == ("pending", 1)
    assert next(tenant.audit_log()).details == {"by": "operator"}
    next_one = tenant.unlearn(model, {"ids": [2]}, policy="exact")
    assert tenant.wait(next_one).status == "succeeded"


@pytest.mark.smoke
def test_a_lease_that_ran_out_behind_the_write_lock_may_still_be_renewed(tmp_path, monkeypatch):
    service = InProcess(tmp_path, monkeypatch, lease_seconds=2)
    database, reconciler = service.store.database, Reconciler(service.http.app.state.service)
    file = service.http.post("/files", content=b"x").json()["id"]
    service.send("/datasets", name="d", file=file)
    reconciler.reconcile()

    with database.write() as session:
        claim = jobs.claim_next(session, "prepare", "worker", -1)
        (waiting := threading.Thread(target=reconciler.reconcile)).start()
        waiting.join(1.5)
    waiting.join()

    assert service.http.get(f"/jobs/{claim.job_id}").json()["status"] == "running"
    reconciler.reconcile()
    assert service.http.get(f"/jobs/{claim.job_id}").json()["status"] == "queued"


def test_a_deletion_that_cannot_meet_the_time_limit_fails_early_and_stays_pending(client, model):
    client.update_model(model, training=samples.RECIPE | {"epochs": 10**9, "batch_size": 1})

    job = client.wait(client.unlearn(model, {"ids": [1]}, policy="exact"), timeout=120)

    assert (job.status, job.deletion, client.model(model).pending_rows) == ("failed", "pending", 1)
    assert "cannot meet its time limit" in job.error
