"""Certificates, the log, lookups and inherited deletions, on a running service."""

import hashlib
import sqlite3
from contextlib import closing

import httpx
import numpy as np
import pytest

from tests.support import samples
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement

SHORT = samples.RECIPE | {"epochs": 8}


def cut(client, folder, rows, follows=None):
    """These rows of one population."""
    arrays = samples.blobs(train=240, test=200) | {"id_train": np.arange(240) + 1000}
    arrays["id_test"] = np.arange(200) + 5000
    kept = {k: v[list(rows)] if k.endswith("train") else v for k, v in arrays.items()}
    return client.add_dataset(samples.save(folder, kept), follows=follows and follows.id)


def trained(client, dataset):
    return client.add_model(None, dataset, architecture=samples.MLP, training=SHORT)


def forget(client, model, rule, **options):
    job = client.wait(client.unlearn(model, rule, **{"algorithm": "retrain"} | options))
    assert job.status == "succeeded", job.error
    return job


def verified(client, job):
    certificate = client.certificate(job)
    pem = client.public_key(certificate.signatures[0].keyid)
    return Statement.verified(certificate, envelope.keys_in(pem.encode()))


@pytest.mark.smoke
def test_a_certificate_binds_the_deletion_and_outlives_its_key(server, client, tmp_path):
    model = trained(client, cut(client, tmp_path, range(200)))
    job = forget(client, model, {"subjects": ["p3"]}, reference="=DSR <1>")
    old_key = httpx.get(f"{server.url}/public-key").text
    new = server.client.rotate_signing_key()
    later = forget(client, model, {"subjects": ["p3"]})

    statement, report = verified(client, job), client.report(job)
    facts = statement.predicate
    for name in ("model.safetensors", "model.pt"):
        assert statement.check_checkpoint(client.download(job, tmp_path / name)) == name
    assert facts["input"] == {"version": 1, "sha256": model.versions[0].sha256}
    assert facts["dataset"]["sha256"] == client.dataset(model.dataset).sha256
    assert facts["forget"]["digest"] == report.forget.digest
    assert (facts["reference"], facts["method"]["name"], facts["verdict"]) == (
        "=DSR <1>",
        "retrain",
        "passed",
    )
    with client._http.request("GET", f"/jobs/{job.id}/report") as served:
        assert facts["report"]["sha256"] == hashlib.sha256(served.read()).hexdigest()
    (entry,) = client.audit_log(target=job.id, action="job.succeeded")
    assert facts["audit_log"] == {"entry": entry.number, "hash": entry.hash}

    assert client.public_key(client.certificate(job).signatures[0].keyid) == old_key
    assert client.certificate(later).signatures[0].keyid == new.keyid
    assert client.public_key() == new.public_key != old_key
    assert verified(client, later).checkpoints == statement.checkpoints  # nothing to forget
    (private,) = (server.data_dir / "store/signing-keys").glob("*/*")
    assert (private.parent.name, private.stat().st_mode & 0o777) == (new.keyid, 0o600)

    log = list(client.audit_log())[::-1]
    assert [entry.action for entry in log] == [
        *("project.created", "file.uploaded", "dataset.added", "job.succeeded"),
        *("model.added", "job.succeeded", "unlearn.requested", "job.succeeded"),
        *("signing_key.rotated", "unlearn.requested", "job.succeeded"),
        *("checkpoint.downloaded", "checkpoint.downloaded"),
    ]
    assert not any(word in repr(log) for word in ("p3", "DSR"))


def test_a_log_that_was_cut_off_is_caught_against_a_certificate(server, client, tmp_path):
    job = forget(client, trained(client, cut(client, tmp_path, range(40))), {"subjects": ["q0"]})
    kept, (last, before, *_) = client.certificate(job), client.audit_log()

    def tamper(statement, *values):
        with closing(sqlite3.connect(server.data_dir / "unlearnd.sqlite3", timeout=30)) as db, db:
            db.execute(statement, values)

    tamper("DELETE FROM audit_log WHERE hash = ?", last.hash)
    tamper(
        "UPDATE projects SET log_length = ?, log_head = ? WHERE id = ?",
        before.number,
        before.hash,
        last.project,
    )
    assert client.verify_audit_log().broken_at == last.number
    tamper(
        "UPDATE jobs SET certificate = json_set(certificate, '$.payload', 'e30=') WHERE id = ?",
        job.id,
    )
    assert job.id in client.verify_audit_log().reason
    tamper("UPDATE jobs SET certificate = NULL WHERE id = ?", job.id)
    assert client.verify_audit_log().intact

    found = client.verify_audit_log(kept)
    assert (found.intact, found.broken_at, "cut off" in found.reason) == (False, last.number, True)


def test_a_lookup_finds_every_request_that_concerned_a_person(client, tmp_path):
    dataset = cut(client, tmp_path, range(200))
    model, other = trained(client, dataset), trained(client, dataset)
    forget(client, model, {"subjects": ["p1"]}, algorithm=samples.QUICK, promote=False)
    failed = forget(client, model, {"classes": [0]}, algorithm=samples.QUICK, reference="A")
    named = forget(client, model, {"subjects": ["p1", 7]}, ignore_unmatched=True, reference="B")

    newest, oldest = client.lookup(subject="p1")
    assert [(f.job, f.verdict) for f in (newest, oldest)] == [
        (named.id, "passed"),
        (failed.id, "failed"),
    ]
    assert (oldest.removed_by, oldest.removal_verdict, oldest.version) == (named.id, "passed", 2)
    assert [(m.model, m.removed_by) for m in newest.other_models] == [(other.id, None)]
    assert (newest.held_in, newest.purged_at) == ([dataset.id], None)
    (absent,), (by_reference,) = client.lookup(subject="7"), client.lookup(reference="B")
    assert (absent.job, absent.outcome, absent.version) == (newest.job, "not_found", None)
    assert by_reference == newest.model_copy(update={"outcome": None})
    assert client.lookup(subject="nobody") == client.lookup(reference="b") == []

    carrier = forget(client, other, {"classes": [0]})
    purge = client.wait(client.purge(model))
    after = client.lookup(subject="p1")
    assert [found.job for found in after] == [carrier.id, named.id, failed.id]
    assert (after[1].purged_by, after[1].purged_at, after[1].held_in) == (
        purge.id,
        purge.finished_at,
        [],
    )
    assert after[1].other_models[0].removed_by == carrier.id


def test_the_service_never_trains_on_inherited_rows(client, tmp_path):
    first = cut(client, tmp_path, range(200))
    model = trained(client, first)
    upload = client.upload(client.download(model, tmp_path / "before.safetensors"))
    forget(client, model, {"subjects": ["p1", "p55"]}, ignore_unmatched=True)
    # Reversed, with new rows; and a request that arrives after the newer cut.
    forgotten = [4, 5, 6, 7, 220, 221, 222, 223, 30]
    second = cut(client, tmp_path, range(239, -1, -1), follows=first)
    forget(client, model, {"ids": [1030]})
    client.delete_model(model)
    client.delete_dataset(first)

    without = cut(client, tmp_path, [n for n in range(239, -1, -1) if n not in forgotten])

    anew, control = trained(client, second), trained(client, without)
    uploaded = client.add_model(upload, second, architecture=samples.MLP, training=SHORT)
    assert (second.follows, anew.pending_rows, uploaded.pending_rows) == (first.id, 0, 9)
    assert anew.versions[0].sha256 == control.versions[0].sha256

    def trainings(model):
        client.add_baselines(model, {"ids": [1100]}, count=1)
        report = client.report(forget(client, model, {"ids": [1100]}))
        return [report.provenance.output_sha256, *(b.sha256 for b in client.baselines(model))]

    assert trainings(uploaded) == trainings(control)
    assert [client.model(m).pending_rows for m in (uploaded, anew)] == [0, 1]
    client.wait(client.add_baselines(anew, None, count=2))
    pool = [fold.cumulative_rows for fold in client.baselines(anew) if fold.source == "pool"]
    assert sum(pool) == 240 + 10  # each fold leaves out its half, and all ten rows


def test_other_models_on_a_dataset_inherit_people_but_not_a_class(client, tmp_path):
    dataset = cut(client, tmp_path, range(200))
    model, older = trained(client, dataset), trained(client, dataset)
    forget(client, model, {"classes": [2]})
    forget(client, model, {"where": 'subject == "p1"'})
    withdrawn = forget(client, model, {"ids": range(1000, 1200, 4)}, algorithm=samples.QUICK)
    assert (withdrawn.verdict, client.model(older).pending_rows) == ("failed", 53)
    client.cancel(withdrawn)

    newer = trained(client, dataset)

    assert [client.model(m).pending_rows for m in (older, newer)] == [4, 0]
    assert client.preview(newer, {"subjects": ["p1"]}).already_forgotten == 4
    assert "asked to forget 49 of these training rows" in newer.warnings[0]
