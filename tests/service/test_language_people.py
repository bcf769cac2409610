"""People in a language model's data, over real HTTP: nothing differs from any other model."""

import json
import sys
from pathlib import Path

import pandas as pd
import peft
import pytest
import transformers

from tests.support import language, launcher, samples, trainers
from tests.support.marker import Marker
from tests.support.projects import Project
from tests.support.server import API_KEY, Server, clean_environment
from tests.support.witnesses import statement_of
from unlearnd.client import ApiError

TUNER = [sys.executable, "-P", str(Path(language.__file__).with_name("language_trainer.py"))]
BRIEFLY = language.RECIPE | {"epochs": 4, "warmup_epochs": 1, "lr": 3e-3}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    file = trainers.write_trainers(folder / "trainers.toml", tuner=TUNER)
    with Server(folder / "data", trainers=file) as running:
        yield running


@pytest.fixture
def project(server):
    with Project(server, "language") as own:
        yield own


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    language.base_folder(folder := tmp_path_factory.mktemp("base"))
    return folder


def weights_of(client, thing, folder):
    [file] = client.download(thing, folder).glob("*.safetensors")
    return file.read_bytes()


def test_a_request_removes_a_person_and_its_purge_leaves_no_byte_of_their_texts(
    server, project, base, tmp_path
):
    client, marker, rows = project.client, Marker(), language.corpus(form="messages")
    for row in rows[:3]:
        row["messages"][1]["content"] += f" {marker.word}"
    first = client.add_dataset(pd.DataFrame(rows[:-3]), **language.READ)
    dataset = client.add_dataset(
        language.corpus_file(tmp_path / "later.jsonl", rows), follows=first, **language.READ
    )
    design = {"architecture": "huggingface", "training": BRIEFLY | {"init": base}}
    model = client.add_model(None, dataset, **design)
    assert client.person("person0").outcome == "not_requested"
    trial = client.unlearn(
        model, {"subjects": ["person0"]}, policy="exact", promote=False, sample_completions=True
    )
    trial = client.wait(trial)
    page = f"/jobs/{trial.id}/report.html"
    assert project.http.get(page).raise_for_status().text.count("person0 ") == 3
    for public in (
        f"{page}?anonymous=true",
        f"/jobs/{trial.id}/report",
        f"/jobs/{trial.id}",
        "/audit-log",
    ):
        assert "person0" not in project.http.get(public).raise_for_status().text
    assert "completions.downloaded" in project.http.get("/audit-log").text

    request = client.wait_for_request(client.add_request(["person0"], policy="exact"))
    assert (request.status, request.guarantee) == ("done", "exact"), request.attention
    unpurged = weights_of(client, client.add_model(None, dataset, **design), tmp_path / "unpurged")
    assert marker.files_under(server.data_dir)
    purging = client.wait_for_request(client.add_request(["person0"], purge=True))

    assert purging.status == "done", purging.attention
    assert marker.files_under(server.data_dir.parent) == []
    shown = server.data_dir.rglob("row-plots.json")
    assert [path for path in shown if "person0" in path.read_text()] == []
    assert "person0" not in project.http.get(page).raise_for_status().text
    assert client.person("person0").outcome == "removed"
    signed = statement_of(project.http.get(f"/requests/{request.id}/certificate").json())
    assert [each["guarantee"] for each in signed.predicate["models"]] == ["exact"]
    assert client.dataset(first).rows.train == 117
    client.filter_table(tmp_path / "later.jsonl", tmp_path / "clean.jsonl", subject="person")
    clean = client.add_dataset(tmp_path / "clean.jsonl", **language.READ)
    assert clean.sha256 == client.dataset(dataset).sha256
    again = client.add_model(None, dataset, **design)
    assert weights_of(client, again, tmp_path / "purged") == unpurged


def test_the_previews_count_a_name_in_the_rows_of_others(server, project, base, tmp_path):
    client, name, rows = project.client, Marker().word, language.corpus(form="text")
    for position in (0, 3, 4, 6, -1):  # their own row, three of two others, and a held-out one
        rows[position]["text"] += f" Zoë {name}."
    file = language.corpus_file(tmp_path / "rows.jsonl", rows)
    asked = f"ZOË {name.upper()}"

    def run(*arguments):
        done = launcher.unlearnd(*map(str, arguments), environment=project.environment())
        assert done.returncode == 0, done.stderr
        return done.stdout

    options = [part for key, value in language.READ.items() for part in (f"--{key}", value)]
    dataset = json.loads(run("dataset", "add", file, *options, "--json"))["id"]
    model = client.add_model(base, dataset, architecture={"name": "huggingface", "max_length": 10})
    assert any(w.startswith("61 of 180 rows are cut") for w in model.warnings), model.warnings

    [found] = client.preview(model, {"subjects": ["person0"]}, mentions=asked).mentions
    assert (found.dataset, found.rows, found.people) == (dataset, 3, 2)
    assert client.preview_request(["person0"], mentions=asked).mentions == [found]
    [none] = client.preview_request(["person0", "person1", "person2"], mentions=asked).mentions
    assert (none.rows, none.note) == (0, None)
    for command in (("forget", model.id, "--subject"), ("request", "add")):
        assert "3 rows that stay hold the text" in run(*command, "person0", "--mentions", asked)
    assert list(client.requests()) == []
    stored = (path for path in server.data_dir.parent.rglob("*") if path.is_file())
    assert [path for path in stored if name.upper().encode() in path.read_bytes()] == []


def test_a_classifier_has_no_completions_and_no_texts_to_search(project, tmp_path):
    client, rule = project.client, {"subjects": ["p1"]}
    dataset = client.add_dataset(samples.save(tmp_path, samples.blobs()))
    model = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
    with pytest.raises(ApiError, match="is for language models"):
        client.unlearn(model, rule, sample_completions=True)
    with pytest.raises(ApiError, match="there are none"):
        client.preview(model, rule, mentions="Ada")
    with pytest.raises(ApiError, match="there are none"):
        client.preview_request(["p1"], mentions="Ada")


@pytest.mark.parametrize(
    "lora",
    [{"r": 8, "target_modules": "all-linear"}, pytest.param(None, marks=pytest.mark.thorough)],
)
def test_a_trainer_gets_the_messages_and_may_write_a_folder_or_an_adapter(
    server, base, tmp_path, lora
):
    client, population = server.client, "adapted" if lora else "tuned"
    rows = pd.DataFrame(language.corpus(form="messages"))
    dataset = client.add_dataset(rows, population=population, **language.READ)
    training = {"trainer": "tuner", "init": base, "arguments": {"lora": lora}}
    model = client.add_model(None, dataset, architecture="huggingface", training=training)
    before = weights_of(client, model, tmp_path / "before")

    asked = ("request", "add", "person0", "--population", population, "--wait", "--json")
    environment = clean_environment(url=server.url, api_key=API_KEY)
    request = json.loads(launcher.unlearnd(*asked, environment=environment).stdout)

    assert (request["status"], request["guarantee"]) == ("done", "exact"), request["attention"]
    log = client.job(request["models"][0]["job"]).log
    assert "['id', 'messages', 'person', 'split'] 39 people" in log
    after = tmp_path / "after"
    assert weights_of(client, model, after) != before
    loaded = transformers.AutoModelForCausalLM.from_pretrained(base if lora else after)
    if lora:
        assert peft.PeftModel.from_pretrained(loaded, after).peft_config["default"].r == 8
    assert transformers.AutoTokenizer.from_pretrained(after).chat_template == language.TEMPLATE
