"""A trainer serves every kind of training, and gets only the rows that stay."""

import hashlib
import io
import json
import pickle
import zipfile

import numpy as np
import safetensors.torch
import torch

from tests.support import people, samples, trainers
from unlearnd.contracts.trainers import TRAINER_SCOPE
from unlearnd.settings import Settings
from unlearnd_worker.supervisor import Supervisor

COPYING = """
import shutil, sys
honestly()
copy = script.with_name("runs") / str(len(list(script.parent.glob("runs/*"))))
shutil.copytree(folder, copy)
(copy / "process.json").write_text(json.dumps([sys.argv[1:], dict(os.environ)]))
"""


def runs(lab):
    return sorted(lab.folder.glob("runs/*"), key=lambda path: int(path.name))


def subjects_in(run):
    arrays = {s: np.load(run / f"{s}.npz") for s in ("train", "val", "test")}
    return {name for split, own in arrays.items() for name in own[f"subject_{split}"]}


def test_a_deletion_is_the_trainers_own_file_from_the_rows_that_stay(lab, monkeypatch):
    for name in ("UNLEARND_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "OUR_OWN_NAME"):
        monkeypatch.setenv(name, "hunter2")
    lab.behave(COPYING)
    lab.training["arguments"]["note"] = "$(touch x); --evil"
    model = lab.model(seed=7)
    assert lab.ask("q3")["status"] == "done"  # held out, so no job is needed

    job = lab.forget(model, "p1", "p2")

    first, second = runs(lab)
    assert subjects_in(first) - subjects_in(second) == {"p1", "p2", "q3"}
    assert lab.head(model) == (second / "output/model.safetensors").read_bytes()
    told = json.loads((second / "job.json").read_text())
    assert (told["seed"], told["classes"]) == (7, ["0", "1", "2", "3"])
    assert told["arguments"] == lab.training["arguments"]
    words, environment = json.loads((second / "process.json").read_text())
    assert words == []
    assert "hunter2" not in environment.values()
    assert [name for name in environment if name.startswith("UNLEARND")] == ["UNLEARND_JOB"]
    assert lab.scratch() == []
    signed = lab.signed("jobs", job)
    command = json.dumps(trainers.LINEAR, separators=(",", ":")).encode()
    used = {"name": "linear", "command_sha256": hashlib.sha256(command).hexdigest()}
    assert (job["verdict"], signed.predicate["guarantee"]) == ("passed", "exact")
    assert (signed.predicate["trainers"], signed.predicate["scope"]) == ([used], TRAINER_SCOPE)
    assert signed.checkpoints["model.safetensors"] == hashlib.sha256(lab.head(model)).hexdigest()
    assert "read nothing else" in lab.http.get(f"/jobs/{job['id']}/report.html").text
    assert lab.get("/trainers")["items"][0] == used | {"workers": 0}


def test_baselines_and_a_pool_come_from_the_trainer(lab):
    model = lab.model()
    lab.behave(COPYING)

    lab.run("/baselines", model=model, forget={"subjects": ["p1"]}, count=1)
    lab.run("/baselines", model=model, count=2)
    job = lab.forget(model, "p1")

    baseline, fold, other_fold, _ = map(subjects_in, runs(lab))
    assert ("p1" in baseline, "p2" in baseline) == (False, True)
    assert fold.isdisjoint(other_fold)
    assert job["verdict"] == "passed"
    assert lab.report(job)["evidence"] == {"held_out_rows": 100, "baselines": 1, "pool": True}
    assert lab.run(f"/models/{model}/check-recipe")["verdict"] == "passed"


def test_a_warm_start_is_replayed_by_each_stages_trainer_on_a_worker_that_has_it(lab):
    parent = lab.model()
    later = lab.add_dataset(people.blobs(first=100))
    design = {"architecture": trainers.linear(8, 4), "dataset": later, "name": "child"}
    init = lab.upload(lab.head(parent))
    child = lab.run("/models", **design, training=people.RECIPE | {"init": init})["id"]
    lab.behave(COPYING)
    having, lab.supervisor = lab.supervisor, Supervisor(lab.store, Settings(), "without")

    job = lab.run("/unlearn", model=parent, forget={"subjects": ["p1"]}, algorithm=samples.QUICK)
    assert job["status"] == "succeeded"
    # The child's job has to begin, to find that it needs a stage.
    waiting = [lab.forget(child, "p100"), lab.forget(parent, "p3")]
    assert [(job["status"], job["attempts"]) for job in waiting] == [("queued", 1), ("queued", 0)]
    assert all("has the trainer 'linear'" in job["warnings"][0] for job in waiting)
    lab.supervisor = having
    request = lab.ask("p2")

    [parents] = lab.get(f"/models/{child}")["versions"][1]["parents"]
    assert (parents["model"], parents["replayed"]) == (parent, True)
    assert lab.signed("jobs", waiting[0]).predicate["trainers"][0]["name"] == "linear"
    assert (request["status"], request["guarantee"]) == ("done", "exact")
    assert all({"p1", "p3"}.isdisjoint(subjects_in(run)) for run in runs(lab))
    assert "p2" not in subjects_in(runs(lab)[-1])
    signed = lab.signed("requests", request).predicate
    assert [[t["name"] for t in each["trainers"]] for each in signed["models"]] == [["linear"]] * 2
    assert TRAINER_SCOPE in signed["scope"]


def test_the_command_gets_no_code_from_an_upload(lab):
    dataset = lab.add_dataset(people.blobs())
    weights = {"0.weight": torch.rand(4, 8), "0.bias": torch.rand(4)}
    torch.save({"epoch": 3, "state_dict": weights}, pickled := io.BytesIO())
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("start/model.safetensors", safetensors.torch.save(weights))
        archive.writestr("start/heads/first.pt", pickled.getvalue())
        archive.writestr("start/modelling.py", "print(1)")
        archive.writestr("start/steps.bin", pickle.dumps(json.JSONDecoder))
    lab.behave(COPYING)

    for init in (pickled, packed):
        lab.model(dataset, init=init.getvalue())

    given = [sorted(p.name for p in run.glob("init/**/*.*")) for run in runs(lab)]
    assert given == [["model.safetensors"], ["first.pt", "model.safetensors"]]
    own = lab.try_model(
        dataset, init=pickled.getvalue(), checkpoint=lab.upload(safetensors.torch.save(weights))
    )
    assert "own weights" in own["error"]


def test_the_name_of_a_removed_class_that_is_a_person_is_not_in_the_folder(lab):
    arrays = people.blobs()
    names = np.array(["ada", "ben", "cyd", "dee"])
    for split in ("train", "test"):
        arrays[f"subject_{split}"] = names[arrays[f"y_{split}"]]
    model = lab.model(lab.add_dataset(arrays | {"classes": names}))
    lab.behave(COPYING)

    assert lab.forget(model, "ben")["verdict"] == "passed"

    told = json.loads((runs(lab)[0] / "job.json").read_text())
    assert told["classes"] == ["ada", "purged-1", "cyd", "dee"]


def test_what_needs_a_recipe_or_another_projects_trainer_is_refused(lab):
    model = lab.model()
    new = {"name": "m", "dataset": lab.get(f"/models/{model}")["dataset"]}
    new["architecture"] = trainers.linear(8, 4)
    for name in ("nobodys", "theirs"):
        assert "no trainer" in lab.refusal("/models", **new, training={"trainer": name})
        assert "'linear'" in lab.refusal(f"/models/{model}", "PATCH", training={"trainer": name})
    for field in ({"strategy": "sisa"}, {"epochs": 3}, {"init": "orthogonal"}):
        assert "needs a recipe" in lab.refusal("/models", **new, training=lab.training | field)
    assert "command" in lab.refusal("/models", **new, training=lab.training | {"command": ["ls"]})
    for algorithm in (
        {"name": "retrain", "epochs": 1},
        {"name": "retrain", "fraction": 0.5},
        {"name": "auto", "budget": {"fraction": 0.5}},
        {"name": "ntk"},
        {"name": "deltagrad"},
        {"name": "amnesiac_subtract"},
    ):
        why = lab.refusal("/unlearn", model=model, forget={"ids": [1]}, algorithm=algorithm)
        assert "has the trainer 'linear' in its place" in why


def test_a_request_says_that_no_worker_has_its_model_s_trainer(lab):
    lab.model()
    having, lab.supervisor = lab.supervisor, Supervisor(lab.store, Settings(), "without")

    waiting = lab.ask("p1")

    (warning,) = waiting["warnings"]
    assert warning.startswith('No running worker has the trainer "linear", which the model "m"')
    lab.supervisor = having
    assert [lab.again(waiting)[field] for field in ("status", "warnings")] == ["done", []]
