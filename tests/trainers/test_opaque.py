"""A model that the service cannot run goes from a request to a certificate."""

import io
import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sqlalchemy import select

from tests.support import people, samples, trainers
from unlearnd.contracts.proof import Certificate
from unlearnd.core.erasure import inventory
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement
from unlearnd.store.db.tables import Delivery

OPAQUE = {"name": "opaque"}
TAGGER = {"architecture": OPAQUE, "training": {"trainer": "tagger"}, "metric": "token_accuracy"}
REPORTING = """
honestly()
(output / "metrics.json").write_text(json.dumps({{"score": {}, "loss": float("nan"), "p1": 1}}))
"""


def files_in(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def vocabulary(content):
    return json.loads(files_in(content)["tagger.json"])["vocabulary"]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_tagger_forgets_and_its_certificate_verifies(new_lab, format):
    lab = new_lab(webhook_hosts="127.0.0.1")  # in process, nothing sends the events
    rows, roles = trainers.sentences(), {"subject": "author", "split": "part"}
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), content := io.BytesIO())
        dataset = lab.run("/datasets", name="d", file=lab.upload(content.getvalue()), **roles)
    else:
        dataset = lab.add_table(rows, **roles)
    model = lab.model(dataset["id"], **TAGGER)
    (before := lab.folder / "before.zip").write_bytes(lab.head(model))
    assert {"Name7", "Name8", "Kraków", "?"} <= set(vocabulary(before.read_bytes()))

    lab.post("/webhooks", url="http://127.0.0.1/", events=["model.updated"])
    sent = [lab.post("/requests", subjects=[name], purge=True) for name in ("u7", "u8", "u55")]
    done = [lab.again(request) for request in sent]

    assert [request["status"] for request in done] == ["done"] * 3
    shown = lab.get(f"/models/{model}")
    assert (shown["head"], shown["versions"][1]["metrics"]) == (2, {"token_accuracy": 1.0})
    (after := lab.folder / "after.zip").write_bytes(lab.head(model))
    assert set(vocabulary(before.read_bytes())) - set(vocabulary(lab.head(model))) == {
        "Name7",
        "Name8",
    }
    certificate = Certificate(**lab.get(f"/requests/{done[0]['id']}/certificate"))
    signed = Statement.verified(certificate, envelope.keys_in(lab.http.get("/public-key").content))
    assert signed.check_checkpoint(after) == f"{model}/model.zip"
    assert list(signed.checkpoints) == [f"{model}/model.zip"]
    with pytest.raises(envelope.NotVerified):
        signed.check_checkpoint(before)
    assert signed.predicate["guarantee"] == "exact"
    assert signed.predicate["models"][0]["trainers"][0]["name"] == "tagger"
    assert (lab.person("u7")["outcome"], lab.excluded("u7", "u9")) == ("removed", ["u7"])
    page = lab.http.get(f"/jobs/{done[0]['models'][0]['job']}/report.html").text
    assert "cannot run this model" in page
    stored = [path for path in lab.settings.data_dir.rglob("*") if path.is_file()]
    assert [path for path in stored if b"Name7" in path.read_bytes()] == []
    with lab.store.database.read() as session:
        items = list(inventory.everything(session))
        [event] = session.scalars(select(Delivery.body))
    assert signed.checkpoints[f"{model}/model.zip"] in event
    assert [found for found in inventory.inspect(lab.store.artifacts, items) if found.fault] == []


def test_an_upload_of_an_old_download_is_recognised_and_removed_again(lab):
    dataset = lab.add_table(trainers.sentences(), subject="author", split="part")["id"]
    old = lab.head(first := lab.model(dataset, **TAGGER))
    request = lab.ask("u7")
    with zipfile.ZipFile(repacked := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mine/tagger.json", files_in(old)["tagger.json"])

    copy = lab.model(dataset, **TAGGER, checkpoint=lab.upload(repacked.getvalue()))

    assert lab.get(f"/models/{copy}")["versions"][0]["parents"][0]["model"] == first
    assert lab.again(request)["status"] == "done"
    assert "Name7" not in vocabulary(lab.head(copy))


@pytest.mark.parametrize("child", ["opaque", "with a recipe"])
def test_a_warm_start_from_an_opaque_model_is_replayed(lab, child):
    parent = lab.model(architecture=OPAQUE)
    later = lab.add_dataset(people.blobs(first=100))
    if child == "opaque":
        model = lab.model(later, architecture=OPAQUE, init=lab.head(parent))
    else:
        weights = files_in(lab.head(parent))["model.safetensors"]
        model = lab.model(later, training=people.RECIPE | {"init": lab.upload(weights)})
    lab.model(later, architecture=OPAQUE, replaces=parent)  # so no new version can stand in

    request = lab.ask("p1", purge=True)

    assert (request["status"], request["guarantee"]) == ("done", "exact")
    versions = lab.get(f"/models/{model}")["versions"]
    parents = [[(p["model"], p["replayed"]) for p in v["parents"]] for v in versions]
    assert parents == [[(parent, False)], [(parent, True)]]


def test_utility_is_that_of_its_metrics(lab):
    lab.behave(REPORTING.format(0.9))
    dataset = lab.add_dataset(people.blobs())
    assert "It has 'score'" in lab.try_model(dataset, architecture=OPAQUE, metric="loss")["error"]
    model = lab.model(dataset, architecture=OPAQUE, metric="score")
    assert "'score'" in lab.refusal(f"/models/{model}", "PATCH", metric="f1")

    lab.behave(REPORTING.format(0.6))
    worse = lab.forget(model, "p1")
    lab.behave(REPORTING.format(0.88))
    alike = lab.forget(model, "p1")

    assert (worse["verdict"], alike["verdict"], alike["version"]) == ("failed", "passed", 2)
    utility = lab.report(alike)["utility"]
    assert (utility["metric"], utility["original"], utility["unlearned"]) == ("score", 0.9, 0.88)
    assert lab.forget(model, "p1")["verdict"] == "nothing_to_forget"
    lab.run(f"/models/{model}/purge")
    assert lab.get(f"/models/{model}")["versions"][0]["metrics"] == {"score": 0.9}


def test_old_files_fail_unless_the_rows_made_no_difference(lab):
    lab.behave(
        """
rows = np.load(folder / "train.npz")
(output / "table.txt").write_text(str(len(rows["y_train"]) // 100))
"""
    )
    model = lab.model(architecture=OPAQUE)
    assert lab.forget(model, "p1")["verdict"] == "passed"
    lab.behave('(output / "table.txt").write_text("1")')
    assert lab.forget(model, "p2")["verdict"] == "failed"


def test_what_needs_the_network_is_refused(lab):
    arrays = {name: values for name, values in people.blobs().items() if not name.startswith("y")}
    dataset = lab.add_dataset(arrays)
    lab.behave('(output / "mean").write_text(str(np.load(folder / "train.npz")["x_train"].mean()))')
    model = lab.model(dataset, architecture=OPAQUE)
    new, rule = {"name": "m", "dataset": dataset}, {"model": model, "forget": {"ids": [1]}}

    refusals = [
        lab.refusal("/models", **new, architecture=OPAQUE, training=samples.RECIPE),
        lab.refusal("/models", **new, architecture=samples.MLP, training=samples.RECIPE),
        lab.refusal(f"/models/{model}", "PATCH", training=samples.RECIPE),
        lab.refusal("/unlearn", **rule, algorithm=samples.QUICK),
        lab.refusal("/unlearn", **rule, algorithm={"name": "auto", "fallback": "none"}),
        lab.refusal("/audits", **rule, checkpoint=lab.upload(b"x")),
        lab.refusal("/baselines", **rule, count=1),
        lab.refusal("/experiments", **rule, methods=[{"name": "finetune"}]),
        lab.refusal(f"/models/{model}/checkpoint?format=pt", "GET"),
    ]

    assert [text for text in refusals if "`opaque`" not in text] == []
    assert "no labels" in lab.refusal("/unlearn", model=model, forget={"classes": [1]})
    assert lab.run("/unlearn", model=model, forget={"where": "x0 > 0"})["verdict"] == "passed"
    assert np.isfinite(float(files_in(lab.head(model))["mean"]))
