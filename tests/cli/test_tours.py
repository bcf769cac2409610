"""A user's whole session, by the client and by the command line."""

import hashlib
import json
import shlex
from pathlib import Path

import pytest

from tests.support import samples
from tests.support.launcher import unlearnd
from unlearnd.client import ApiError, Client, Rejected
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement

MLP = {"name": "mlp", "hidden": [8]}
RECIPE = {"optimizer": "adam", "lr": 0.03, "epochs": 5, "batch_size": 64}
CLASS, PERSON = {"classes": ["c"]}, {"subjects": ["p1"]}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_table(tmp_path, monkeypatch):
    arrays = samples.blobs(train=240, test=240, features=2, classes=3, spread=0.3)
    lines = ["id,person,split,x,y,label"]
    for split in ("train", "test"):
        rows = zip(*(arrays[f"{name}_{split}"] for name in ("subject", "x", "y")), strict=True)
        for person, (x, y), label in rows:
            lines.append(f"{len(lines)},{person},{split},{x},{y},{'abc'[label]}")
    (tmp_path / "people.csv").write_text("\n".join(lines))
    monkeypatch.chdir(tmp_path)


def finished(client, job):
    job = client.wait(job, timeout=200)
    assert job.status == "succeeded", job
    return job


def error_of(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"{call.__name__} raised no {kind.__name__}")


def verified(client, job):
    return Statement.verified(
        client.certificate(job), envelope.keys_in(client.public_key().encode())
    )


@pytest.mark.smoke
def test_by_the_client(server, client):
    # Files, datasets and models
    file = client.upload("people.csv")
    assert error_of(Rejected, client.add_dataset, file, label="no such column")
    (rejected,) = client.datasets()
    client.delete_dataset(rejected)
    dataset = client.add_dataset(file, label="label", id="id", subject="person", split="split")
    assert dataset.classes == ["a", "b", "c"]
    model = client.add_model(None, dataset, architecture=MLP, training=RECIPE, seed=1)
    assert client.update_model(model, name="renamed").name == "renamed"
    assert [found.id for found in client.models()] == [model.id]
    original = client.download(model, "original.pt")
    assert {"auto", "finetune", "retrain"} <= {found.name for found in client.algorithms()}
    assert error_of(ApiError, client.model, "model_unknown").status == 404
    assert error_of(ApiError, client.unlearn, model, {"classes": ["unknown"]}).status == 422

    # Evidence and trials
    assert client.preview(model, CLASS).by_class == {"c": 80}
    finished(client, client.add_baselines(model, CLASS, count=1))
    finished(client, client.add_baselines(model, count=2))
    assert {found.source for found in client.baselines(model)} == {"trained", "pool"}
    audit = finished(client, client.audit(model, CLASS, original, policy="outputs"))
    assert client.report(audit).verdict == audit.verdict == "failed"
    auto = {"name": "auto", "fallback": "none"}
    trial = finished(
        client, client.unlearn(model, CLASS, algorithm=auto, policy="outputs", promote=False)
    )
    assert client.report(trial).forget.rows == 80
    assert client.model(model).head == model.head
    grids = {"finetune": {"lr": [0.01]}}
    experiment = finished(
        client, client.compare(model, CLASS, grids, repeats=2, baselines=1, retrained=1)
    )
    assert "finetune" in {row.method for row in client.experiment_report(experiment).results}
    assert "finetune" in client.experiment_csv(experiment, "runs")

    # A deletion and its proof
    job = finished(client, client.unlearn(model, PERSON, policy="exact", reference="TICKET-1"))
    report, result = client.report(job), client.download(job, "result.safetensors")
    assert (report.guarantee, job.deletion) == ("exact", "applied")
    assert report.provenance.output_sha256 == hashlib.sha256(result.read_bytes()).hexdigest()
    assert client.model(model).head == client.job(job).version
    assert "TICKET-1" in client.save_report(job, "report.html").read_text()
    assert verified(client, job).check_checkpoint(result)
    assert client.verify_audit_log(client.certificate(job)).intact
    assert {entry.target for entry in client.audit_log()} >= {job.id, model.id}
    assert [found.removed_by for found in client.lookup(subject="p1")] == [job.id]
    assert error_of(ApiError, client.cancel, job).status == 409

    # Erasure
    purge = finished(client, client.purge(model, accept_inconclusive=True))
    assert client.purge_report(purge).requests == [job.id]
    assert verified(client, purge).kind == "purge"
    assert [found.purged_by for found in client.lookup(reference="TICKET-1")] == [purge.id]
    assert {found.id for found in client.jobs(model)} >= {audit.id, trial.id, job.id, purge.id}
    client.delete_model(model)
    client.delete_dataset(dataset)
    Path("spare").write_text("spare")
    client.delete_file(client.upload("spare"))

    # Keys
    key = client.create_key("auditor", "read")
    with Client(server.url, key.secret) as reader:
        assert reader.report(job).job == job.id
        assert error_of(ApiError, reader.upload, "spare").status == 403
    assert client.revoke_key(key).revoked_at
    assert next(client.keys()).id == key.id
    assert list(client.signing_keys())
    first = server.client.create_project("made by the tour")
    assert first.project in {found.id for found in server.client.projects()}


def test_by_the_command_line(project):
    def run(line, codes=(0,), into=None):
        done = unlearnd(*shlex.split(line), environment=project.environment())
        assert done.returncode in codes, done
        if into:
            Path(into).write_text(done.stdout)
        return done.stdout

    def id_from(line, **options):
        return json.loads(run(f"{line} --json", **options))["id"]

    Path("mlp.json").write_text('{"name": "mlp", "hidden": [8]}')
    Path("recipe.json").write_text('{"optimizer": "adam", "lr": 0.03, "epochs": 5}')
    Path("people.txt").write_text("person\np1\np2\n")

    columns = "--label label --id id --subject person --split split"
    dataset = id_from(f"dataset add people.csv {columns}")
    assert "person" in run(f"dataset show {dataset}")
    assert dataset in run("dataset list")
    design = "--architecture @mlp.json --training @recipe.json"
    model = id_from(f"model add --dataset {dataset} {design}")
    assert "renamed" in run(f"model update {model} --name renamed")
    assert model in run("model list")
    run(f"model download {model} -o original.safetensors")

    assert "80 training rows" in run(f"forget {model} --class c --preview")
    run(f"forget {model} --class unknown", codes=[1])
    audited = run(
        f"audit {model} original.safetensors --class c --policy outputs --wait", codes=[3]
    )
    assert "Verdict: failed" in audited

    job = id_from(
        f"forget {model} --subjects-file people.txt --reference T-1 -o new.pt", codes=[0, 4]
    )
    assert job in run(f"job {job}", codes=[0, 4])
    assert job in run(f"jobs --model {model}")
    assert "Verdict" in run(f"report {job}")
    run(f"page {job} --anonymous -o report.html")
    run(f"report {job} --json", into="report.json")
    run(f"certificate {job}", into="certificate.json")
    run("public-key", into="key.pem")
    run("log list --json", into="log.json")
    verify = "verify certificate.json --key key.pem --report report.json --log log.json"
    assert "T-1" in run(f"{verify} --checkpoint new.pt")
    run(f"{verify} --checkpoint original.safetensors", codes=[1])
    assert "Intact" in run("log verify --certificate certificate.json")
    assert job in run("lookup --subject p2")

    assert "Would destroy" in run(f"purge {model} --dry-run --accept-inconclusive")
    run(f"delete {model} {dataset}")
    key = id_from("key create auditor --role read")
    assert "revoked" in run(f"key revoke {key}")
    assert key in run("key list")
    assert "active" in run("signing-key list")
