import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from tests.support import launcher, samples


@pytest.fixture
def unlearnd(project, tmp_path):
    def run(*arguments, **settings):
        environment = project.environment(**settings)
        return launcher.unlearnd(*arguments, environment=environment, cwd=tmp_path)

    return run


def test_from_files_to_a_saved_model(unlearnd, checkpoint, tmp_path):
    dataset = unlearnd("dataset", "add", samples.save(tmp_path, samples.blobs()), "--json")
    (tmp_path / "mlp.json").write_text(json.dumps(samples.MLP))
    options = ["--dataset", json.loads(dataset.stdout)["id"], "--architecture", "@mlp.json"]
    added = unlearnd("model", "add", checkpoint, *options, "--name", "[bold]x:smile:")
    assert "[bold]x:smile:  ready  version 1; accuracy: train" in added.stdout
    model = added.stdout.split()[0]

    assert (
        "Would forget 100 training" in unlearnd("forget", model, "--class", 1, "--preview").stdout
    )
    done = unlearnd("forget", model, "--class", 1, "--wait", "-o", "new.pt", "--json")
    job = json.loads(done.stdout)
    assert (done.returncode, job["verdict"], job["report"]["forget"]["rows"]) == (0, "passed", 100)
    saved = torch.load(tmp_path / "new.pt", weights_only=True)
    assert saved.keys() == safetensors.torch.load_file(checkpoint).keys()

    assert "Verdict: passed" in unlearnd("job", job["id"]).stdout
    assert json.loads(unlearnd("report", job["id"], "--json").stdout) == job["report"]


@pytest.mark.parametrize(
    ("options", "code", "saved", "said"),
    [
        (["--class", 1, "--algorithm", json.dumps(samples.QUICK)], 3, False, "Not saved"),
        (["--class", 1, "--algorithm", json.dumps(samples.QUICK), "--force"], 3, True, "Saved"),
        (["--id", 1, "--algorithm", json.dumps(samples.QUICK)], 4, True, "inconclusive"),
        (["--id", 1, "--algorithm", '{"name": "finetune", "lr": 1e20}'], 1, False, "diverged"),
        (["--subject", "nobody"], 1, False, "no rows for the subjects 'nobody'"),
        (["--id", 1, "--class", 1], 2, False, "exactly one"),
    ],
)
def test_the_exit_code_tells_how_it_ended(unlearnd, model, tmp_path, options, code, saved, said):
    ended = unlearnd("forget", model.id, *options, "-o", "out.safetensors")
    assert (ended.returncode, (tmp_path / "out.safetensors").exists()) == (code, saved)
    assert said in ended.stdout + ended.stderr


def test_a_batch_is_asked_for_and_shown(unlearnd, client, model, tmp_path):
    ahead = client.unlearn(model, {"ids": [0]}, algorithm=samples.ENDLESS)
    first = client.unlearn(model, {"subjects": ["p1"]}, algorithm=samples.QUICK, batch=True)
    quick = ["--algorithm", json.dumps(samples.QUICK), "--batch"]
    second = unlearnd("forget", model.id, "--subject", "p2", *quick).stdout.split()[0]
    alone = unlearnd("forget", model.id, "--subject", "p3", "--no-batch").stdout.split()[0]
    last = client.unlearn(model, {"subjects": ["p4"]})
    client.cancel(ahead)

    assert [client.wait(job).version for job in (first, second, alone, last)] == [2, 2, 3, 4]
    assert f"version 2  batch {first.id}" in unlearnd("job", second).stdout
    (tmp_path / "certificate.json").write_text(client.certificate(second).model_dump_json())
    (tmp_path / "key.pem").write_text(client.public_key())
    verified = unlearnd("verify", "certificate.json", "--key", "key.pem")
    assert "The verdict covers them as a group" in verified.stdout


@pytest.mark.smoke
def test_a_missing_key_is_one_clear_line(unlearnd):
    ended = unlearnd("jobs", api_key=None)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "Set UNLEARND_API_KEY" in ended.stderr


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("unlearnd.cli", ["torch", "numpy", "fastapi", "sqlalchemy"]),
        ("unlearnd_service.app", ["torch"]),
        ("unlearnd_worker.poller", ["torch", "fastapi"]),
        ("unlearnd.engine.auto", ["fastapi", "sqlalchemy", "httpx", "pydantic_settings"]),
    ],
)
def test_each_part_imports_without_what_its_users_may_lack(module, absent):
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {module}"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
