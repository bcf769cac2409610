"""What a purge takes, what blocks it, and what works afterwards."""

import numpy as np
import pytest

from tests.support import samples
from tests.support.server import until
from unlearnd.client import ApiError
from unlearnd.data.dataset import PreparedDataset

SHORT = samples.RECIPE | {"epochs": 8}


@pytest.fixture
def fresh(client, tmp_path):
    """Data, and a model that the service trained on it."""
    arrays = samples.blobs(train=200, test=200)
    file = client.upload(samples.save(tmp_path, arrays))
    dataset = client.add_dataset(file)
    model = client.add_model(None, dataset, architecture=samples.MLP, training=SHORT)
    return arrays, file, dataset, model


def forget(client, model, rule, algorithm="retrain", **options):
    job = client.wait(client.unlearn(model, rule, algorithm=algorithm, **options))
    assert job.status == "succeeded", job.error
    return job


def purge(client, model, **options):
    job = client.wait(client.purge(model, **options))
    assert job.status == "succeeded", job.error
    return client.purge_report(job)


def stored_rows(server, report, dataset):
    return PreparedDataset(server.data_dir / f"store/jobs/{report.job}/1/{dataset.id}/data")


def ids_of(reasons):
    return {reason.id for reason in reasons}


@pytest.mark.smoke
def test_a_purge_destroys_what_its_dry_run_names_and_later_requests_work(
    server, client, http, fresh, tmp_path
):
    arrays, file, dataset, model = fresh
    client.add_baselines(model, None, count=2)
    client.add_baselines(model, {"subjects": ["p1", "q1"]}, count=1)
    trial = forget(client, model, {"ids": [0]}, samples.QUICK, promote=False)
    first = forget(client, model, {"subjects": ["p1", "q1"]})
    last = forget(client, model, {"ids": [30]})
    idle = forget(client, model, {"subjects": ["q2"]})
    baselines = {baseline.id for baseline in client.baselines(model)}
    proofs = [(client.report(job), client.certificate(job)) for job in (first, last)]

    # From the query too: a dry run must never turn into a real purge.
    asked = http.post(f"/models/{model.id}/purge", params={"dry_run": True}).json()
    planned = client.purge_report(client.wait(asked["id"]))
    assert http.get(f"/jobs/{planned.job}/certificate").status_code == 404
    assert http.get(f"/jobs/{first.id}/checkpoint").status_code == 200
    assert (planned.requests, planned.blockers) == ([first.id, last.id, idle.id], [])
    assert [(d.rows, d.training_rows) for d in planned.destroyed.datasets] == [(13, 5)]
    assert [version.version for version in planned.destroyed.versions] == [1, 2]
    assert (planned.destroyed.files, set(planned.destroyed.baselines)) == ([file.id], baselines)

    done = purge(client, model)
    assert done.destroyed.datasets[0].sha256_after == client.dataset(dataset).sha256
    done.destroyed.datasets[0].sha256_after = None
    assert done.destroyed == planned.destroyed
    jobs = {trial.id: 410, first.id: 410, model.job: 410, last.id: 200, idle.id: 200}
    assert {id: http.get(f"/jobs/{id}/checkpoint").status_code for id in jobs} == jobs
    assert http.get(f"/files/{file.id}").status_code == 410
    assert [version.purged for version in client.model(model).versions] == [True, True, False]
    assert [baseline.source for baseline in client.baselines(model)] == ["pool", "pool"]
    assert proofs == [(client.report(job), client.certificate(job)) for job in (first, last)]
    assert client.verify_audit_log(client.certificate(done.job)).intact

    rows, stay = stored_rows(server, done, dataset), np.setdiff1d(range(200), [4, 5, 6, 7, 30])
    assert rows.column("id").filter(rows.train).to_pylist() == list(map(str, stay))
    assert np.array_equal(rows.inputs[rows.train], arrays["x_train"][stay])
    left = {
        p.name
        for id in (*done.destroyed.job_outputs, dataset.job)
        for p in (server.data_dir / "store/jobs" / id).rglob("*.*")
    }
    assert left == {"model.safetensors", "model.pt"}

    again = client.report(forget(client, model, {"subjects": ["p1"]}))
    assert (again.verdict, again.forget.already_forgotten) == ("nothing_to_forget", 4)
    with pytest.raises(ApiError, match="subjects 'nobody'\\."):
        client.preview(model, {"subjects": ["p1", "nobody"]})
    later = client.report(forget(client, model, {"ids": [31]}))
    assert (later.verdict, later.forget.cumulative_rows, later.evidence.pool) == ("passed", 6, True)
    assert later.checks[-1].name == "earlier_purged_rows"

    second = purge(client, model)
    assert stored_rows(server, second, dataset).summary.rows.train == 194
    assert not list((server.data_dir / "store/jobs" / done.job).rglob("*.*"))
    assert http.get(f"/jobs/{last.id}/checkpoint").status_code == 410
    assert purge(client, model).requests == []


def test_pool_scores_stay_with_their_rows(server, client, fresh):
    _, _, _, model = fresh

    def scores(job_ids):
        folds = [
            np.load(p)
            for id in job_ids
            for p in (server.data_dir / "store/jobs" / id).rglob("scores.npz")
        ]
        order = np.argsort(np.concatenate([fold["rows"] for fold in folds]))
        assert np.array_equal(np.concatenate([f["rows"] for f in folds])[order], range(len(order)))
        return np.concatenate([fold["confidence"] for fold in folds])[order]

    client.add_baselines(model, None, count=2)
    forget(client, model, {"ids": [3, 77]})
    before = scores(purge(client, model, dry_run=True).destroyed.job_outputs)

    assert np.array_equal(scores([purge(client, model).job]), np.delete(before, [3, 77]))


def test_whatever_else_holds_the_rows_blocks_a_purge_until_it_is_gone(client, fresh, tmp_path):
    arrays, file, dataset, model = fresh
    weights = client.upload(client.download(model, tmp_path / "model.safetensors"))
    second = client.add_model(weights, dataset, architecture=samples.MLP, training=SHORT)
    unlinked = client.add_dataset(file)
    follower = client.add_dataset(samples.save(tmp_path, arrays, "next.npz"), follows=dataset.id)
    third = client.add_model(None, follower, architecture=samples.MLP, training=SHORT)
    request = forget(client, model, {"subjects": ["p1"]})

    blockers = {second.id, third.id, unlinked.id}
    assert ids_of(purge(client, model, dry_run=True).blockers) == blockers
    blocked = client.wait(client.purge(model))
    assert blocked.status == "failed"
    assert all(id in blocked.error for id in blockers)
    assert client.dataset(dataset).rows.train == 200

    client.delete_dataset(unlinked)
    client.delete_model(third)
    forget(client, second, {"ids": [50]})
    done = purge(client, model)

    assert done.requests == [request.id]
    assert [client.dataset(d).rows.train for d in (dataset, follower)] == [196, 196]
    assert {file.id, weights.id} < set(done.destroyed.files)
    assert client.preview(second, {"ids": [50, 51]}).already_forgotten == 1
    assert [client.model(m).pending_rows for m in (model, second)] == [1, 0]


def test_only_requests_that_passed_are_taken_unless_inconclusive_ones_are_accepted(client, fresh):
    _, _, dataset, model = fresh
    unsure = forget(client, model, {"ids": [1]}, samples.QUICK, policy="outputs")
    repeat = forget(client, model, {"ids": [1]}, samples.QUICK, policy="outputs")
    failed = forget(client, model, {"classes": [2]}, samples.QUICK)
    assert [j.verdict for j in (unsure, repeat, failed)] == ["inconclusive"] * 2 + ["failed"]

    nothing = purge(client, model)
    assert ids_of(nothing.skipped) == {unsure.id, repeat.id, failed.id}
    assert not any(things for _, things in nothing.destroyed)

    accepted = purge(client, model, accept_inconclusive=True)
    assert (accepted.requests, ids_of(accepted.skipped)) == ([unsure.id, repeat.id], {failed.id})
    assert (client.dataset(dataset).rows.train, client.model(model).pending_rows) == (199, 50)


def test_a_retraining_settles_doubts_and_a_purged_class_stays_routine(client, fresh):
    _, _, dataset, model = fresh
    unsure = forget(client, model, {"ids": [1]}, samples.QUICK, policy="outputs")
    by_ids = forget(client, model, {"ids": range(3, 200, 4)})

    assert purge(client, model).requests == [unsure.id, by_ids.id]

    assert client.dataset(dataset).rows.test == 150  # the class's held-out rows went with it
    assert client.report(forget(client, model, {"classes": [3]})).forget.already_forgotten == 50
    assert forget(client, model, {"classes": [0]}).verdict == "passed"


def test_jobs_behind_a_purge_run_on_the_rewritten_rows(client, fresh):
    _, _, _, model = fresh
    forget(client, model, {"subjects": ["p0"]})
    holding = client.unlearn(model, {"ids": [9]}, algorithm=samples.ENDLESS, promote=False)
    until(lambda: client.job(holding).status == "running")
    client.purge(model)
    behind = client.unlearn(model, {"ids": [0, 10]}, algorithm="retrain")
    client.cancel(holding)

    summary = client.report(client.wait(behind)).forget
    assert (summary.rows, summary.already_forgotten, summary.cumulative_rows) == (1, 1, 5)
    assert [client.preview(model, {"ids": [id]}).rows for id in (10, 14)] == [0, 1]


def test_pretrained_weights_outlive_a_purge(client, fresh, checkpoint):
    _, _, dataset, first = fresh
    client.delete_model(first)
    start = client.upload(checkpoint)
    recipe = SHORT | {"init": start.id}
    model = client.add_model(None, dataset, architecture=samples.MLP, training=recipe)
    forget(client, model, {"subjects": ["p0"]})

    assert start.id not in purge(client, model).destroyed.files
    assert forget(client, model, {"subjects": ["p1"]}).verdict == "passed"


def test_things_are_deleted_once_nothing_uses_them_and_their_proof_stays(
    server, client, http, fresh
):
    _, file, dataset, model = fresh
    client.add_baselines(model, None, count=2)
    job = forget(client, model, {"subjects": ["p0"]}, reference="to outlive its model")
    proof = client.report(job), client.certificate(job)
    purge(client, model, dry_run=True)
    endless = client.unlearn(model, {"ids": [9]}, algorithm=samples.ENDLESS, promote=False)
    paths = [f"/models/{model.id}", f"/datasets/{dataset.id}", f"/files/{file.id}"]
    assert [http.delete(path).status_code for path in paths] == [409] * 3
    client.cancel(endless)

    assert [http.delete(path).status_code for path in paths] == [204] * 3

    assert {http.request(m, path).status_code for m in ("GET", "DELETE") for path in paths} == {404}
    assert not {model.id, dataset.id} & {t.id for t in (*client.models(), *client.datasets())}
    assert http.get(f"/jobs/{job.id}/checkpoint").status_code == 410
    assert http.get(f"/jobs/{job.id}/report.html").status_code == 200
    assert (client.report(job), client.certificate(job)) == proof
    assert client.lookup(reference="to outlive its model")[0].held_in == []
    ours = {
        file.id,
        dataset.job,
        *(e.target for e in client.audit_log() if e.details.get("model") == model.id),
    }
    stored = (server.data_dir / "store").rglob("*")
    assert not [path for path in stored if path.is_file() and ours & set(path.parts)]
    assert client.verify_audit_log().intact
