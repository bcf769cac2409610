"""Every kind of job, strategy and task runs on a GPU, from its request to its report."""

from functools import partial

import pytest
import torch
from safetensors.torch import save
from sqlalchemy import select

from tests.gpu.subjects import RECIPE, SUBJECTS, subjects
from tests.support.in_process import InProcess
from unlearnd.engine.audit.attacks import attacker, finetuning
from unlearnd.engine.strategies import layered
from unlearnd.store.db.tables import Job
from unlearnd.store.queue.job_kinds import JobKind

STRATEGIES = {
    "layered": {"name": "layered", "core": 0.5},
    "linear": {"name": "layered", "core": 0.5, "top": "6"},  # the MLP's output layer
    "sisa": {"name": "sisa", "shards": 2, "slices": 2},
}


class Model:
    """A model that the service has trained. Its methods insist that their jobs succeed."""

    def __init__(self, service, folder, name, **recipe):
        self.service, self.subject = service, SUBJECTS[name]
        self.people = {"subjects": [f"{folder.name}{n}" for n in range(4)]}
        files, training = self.subject.write(folder), RECIPE | self.subject.recipe | recipe
        train, test, init = (
            path and self.upload(path.read_bytes())
            for path in (files.train, files.test, files.pretrained)
        )
        dataset = service.run("/datasets", name="d", file=train, test_file=test, **files.options)
        self._body = {"dataset": dataset["id"], "architecture": self.subject.architecture()}
        self.id = self.add(training=training | ({"init": init} if init else {}))

    def upload(self, content):
        return self.service.http.post("/files", content=content).json()["id"]

    def upload_head(self):
        return self.upload(self.service.http.get(f"/models/{self.id}/checkpoint").content)

    def add(self, **body):
        model = self.service.run("/models", name="m", **self._body, **body)
        assert model["status"] == "ready", model["error"]
        return model["id"]

    def job(self, url, **body):
        job = self.service.run(url, **body)
        assert job["status"] == "succeeded", job["error"]
        return job["id"]

    def forget(self, rule=None, **body):
        job = self.job("/unlearn", model=self.id, forget=rule or self.people, **body)
        report = self.service.http.get(f"/jobs/{job}/report").json()
        assert report["provenance"]["device"] == "cuda:0"
        return report


@pytest.fixture
def service(gpu, tmp_path, monkeypatch):
    """Its fixed trainings are short, and the attacks that train run even on so few rows."""
    monkeypatch.setattr(finetuning, "STEPS", 2)
    monkeypatch.setattr(layered, "_FEWEST_STEPS", 2)
    monkeypatch.setattr(attacker, "_WORTH_TRAINING_ERRORS", 0)
    monkeypatch.setattr(attacker.Attacker, "has_enough_rows", True)
    return InProcess(tmp_path, monkeypatch, device="cuda:0")


@pytest.fixture
def trained(service, tmp_path):
    (folder := tmp_path / "person").mkdir()  # people are named after it
    return partial(Model, service, folder)


def test_every_kind_of_job(service, trained):
    model = trained("mlp")
    given = {"model": model.id, "forget": model.people}
    model.job("/baselines", model=model.id, count=2)
    model.job("/audits", **given, checkpoint=model.upload_head(), policy="outputs")
    grid = {"name": "finetune", "grid": {"lr": [0.01, 0.001]}}
    model.job("/experiments", **given, methods=[grid], repeats=1, baselines=1, retrained=1)
    model.forget(policy="exact")
    model.job(f"/models/{model.id}/purge")
    uploaded = model.add(checkpoint=model.upload_head())
    init = model.upload(save({"unknown": torch.ones(2)}))
    service.http.patch(f"/models/{uploaded}", json={"training": RECIPE | {"init": init}})

    with service.store.database.read() as session:
        ran = set(session.scalars(select(Job.kind)))
    assert set(JobKind) - ran <= {JobKind.SHARDS}  # they are parts of a training by `sisa`


@pytest.mark.parametrize("name", subjects("cnn", "lstm", "bert", "multilabel"))
def test_an_audit_with_its_attacks_and_plots_in_little_memory(trained, limit_memory, name):
    model = trained(name)
    limit_memory(in_training=5 if name == "cnn" else 16, in_inference=32)
    algorithm = model.subject.methods()["finetune"].model_dump()
    report = model.forget(algorithm=algorithm, promote=False, attention_maps=True)
    assert {"attack_finetune", "attack_finetune_retained"} <= {c["name"] for c in report["checks"]}


@pytest.mark.parametrize("name", subjects("mlp"))
@pytest.mark.parametrize("policy", ["outputs", pytest.param("weights", marks=pytest.mark.thorough)])
def test_the_search_of_auto(trained, name, policy):
    model = trained(name)
    rule = {"classes": [1]} if name == "mlp" else model.people
    auto = {"name": "auto", "fallback": "none", "budget": {"fraction": 0.5}}
    assert model.forget(rule, algorithm=auto, policy=policy, promote=False)["candidates"]


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("strategy", "name"),
    [
        pytest.param(strategy, name, marks=[] if name == usual else [pytest.mark.thorough])
        for strategy, usual, names in (
            ("linear", "regression", ["mlp", "regression", "multilabel"]),
            ("layered", "lstm", SUBJECTS),
            ("sisa", "cnn", SUBJECTS),
        )
        for name in names
    ],
)
def test_a_deletion_by_a_strategy_in_little_memory(trained, limit_memory, strategy, name):
    if SUBJECTS[name].arrays:  # a batch of short texts has many rows, and is not split
        limit_memory(in_training=32, in_inference=64)
    report = trained(name, strategy=STRATEGIES[strategy]).forget(policy="exact")
    assert report["strategy"]["status"] == "kept"
