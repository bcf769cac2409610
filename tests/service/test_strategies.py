"""Strategies as users meet them: adoption, estimates, downloads, and states that last."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

from tests.support import samples, strategies
from tests.support.desk import Desk
from tests.support.projects import Project
from tests.support.saved_models import messages, text_folder
from tests.support.strategies import LAYERED, NETWORK, SISA, STRATEGIES, recipe
from unlearnd.client import ApiError, Rejected, UnlearndError, load_ensemble
from unlearnd.core.models import states
from unlearnd.engine.audit import predictions
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement

HOPELESS = {"name": "layered", "core": 0, "top": {"lr": 1e-9}}


def forget(client, model, *people, **options):
    job = client.wait(client.unlearn(model, {"subjects": list(people)}, **options))
    assert job.error is None
    return client.report(job)


def network():
    layers = nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 4)
    return nn.Sequential(*layers)


@pytest.fixture(scope="module")
def upload(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upload")
    with Project(server, "upload") as project:
        model = strategies.add_model(project.client, folder, "plain")
        return project.client.download(model, folder / "plain.pt")


@pytest.fixture
def uploaded(client, upload, tmp_path):
    def add(strategy, checkpoint=upload):
        dataset = client.add_dataset(samples.save(tmp_path, strategies.people()))
        return client.add_model(
            checkpoint, dataset, architecture=NETWORK, training=recipe(strategy), seed=5
        )

    return add


@pytest.mark.parametrize("name", STRATEGIES)
def test_an_upload_adopts_its_strategy_with_its_first_request(client, uploaded, tmp_path, name):
    model, rule = uploaded(STRATEGIES[name]), {"subjects": ["p2"]}
    assert dict(model.estimate) == {"method": name, "seconds": None}

    first = forget(client, model, "p1", max_utility_loss=0.05)
    assert (first.verdict, first.guarantee, first.strategy.status) == ("passed", "exact", "adopted")
    assert first.strategy.utility_loss == pytest.approx(
        first.utility.original - first.utility.unlearned, abs=0.001
    )
    assert client.model(model).estimate.seconds > 0
    assert client.preview(model, rule).estimate.method == name

    second = forget(client, model, "p2", policy="exact", seed=99)
    assert (second.algorithm["name"], second.strategy.status) == (name, "kept")
    assert {check.spec.category for check in second.checks} == {"utility"}
    expected = strategies.first_training(client, tmp_path, STRATEGIES[name], ["p1", "p2"])
    assert strategies.head(client, model, tmp_path) == expected
    assert dict(client.preview(model, rule).estimate) == {"method": "none", "seconds": None}


def test_a_strategy_that_fits_badly_never_keeps_a_person_in(client, http, uploaded):
    model = uploaded(HOPELESS)
    first = forget(client, model, "p1")
    assert (first.verdict, first.guarantee) == ("passed", "exact")
    assert (first.algorithm["name"], first.strategy.status) == ("retrain", "declined")
    assert first.strategy.utility_loss > 0.3
    assert "retrained plainly" in first.reason
    assert "retrained plainly" in http.get(f"/jobs/{first.job}/report.html").text
    assert client.preview(model, {"subjects": ["p2"]}).estimate.method == "retrain"

    second = forget(client, model, "p2")
    assert (second.strategy.retrained, second.algorithm["name"]) == ([], "retrain")
    assert "When it was tried" in second.reason


def test_shards_that_are_too_large_for_the_worker_do_not_keep_a_person_in(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, "plain", max_parameters=2000)
    desk.http.patch(f"/models/{desk.model}", json={"training": recipe(SISA)})
    report = desk.forget("p1")
    assert (report["guarantee"], report["strategy"]["status"]) == ("exact", "declined")
    assert "Lower `training.strategy.shards`" in report["reason"]


def test_an_adoption_that_costs_what_its_owner_allows_becomes_the_reference(client, tmp_path):
    dataset, narrow = client.add_dataset(samples.save(tmp_path, strategies.people())), [32, 4]
    design = {"architecture": {"name": "mlp", "hidden": narrow}, "training": samples.RECIPE}
    model = client.add_model(None, dataset, **design)
    client.update_model(model, training=recipe({"name": "layered", "core": 0}))  # random features
    first = forget(client, model, "p1", max_utility_loss=0.6)
    assert first.strategy.status == "adopted", first.reason
    assert first.utility.unlearned < first.utility.original - 0.05
    for person in ("p2", "p3"):
        later = forget(client, model, person)
        assert (later.verdict, later.strategy.status) == ("passed", "kept")
    assert "utility_since_training" in [check.name for check in later.checks]


def test_a_cut_that_does_not_exist_is_refused_at_once_or_else_passed_over(client, uploaded):
    nowhere = {"name": "layered", "top": "fc9"}
    with pytest.raises(Rejected, match="cannot be cut at 'fc9'"):
        uploaded(nowhere)
    model = client.update_model(uploaded("plain"), training=recipe(nowhere))
    report = forget(client, model, "p1")
    assert (report.guarantee, report.strategy.status) == ("exact", "declined")
    assert "cannot be cut at 'fc9'" in report.reason


@pytest.mark.parametrize(
    ("training", "message"),
    [
        (recipe({"name": "sisa", "shards": 0}), "shards"),
        (recipe({"name": "sisa", "shards": 100, "slices": 100}), "lower `shards` or `slices`"),
        (recipe({"name": "layered", "core": 2}), "core"),
        (recipe({"name": "sisa", "aggregate": "weights"}), "Give `training.init`"),
        (recipe("sliced"), "layered"),
        (recipe("sisa") | {"patience": 2}, "leave it out"),
    ],
)
def test_settings_that_cannot_work_are_refused(client, dataset, training, message):
    with pytest.raises(ApiError, match=message):
        client.add_model(None, dataset, architecture=NETWORK, training=training)


def test_the_download_of_layered_has_the_uploads_keys_and_precision(
    client, uploaded, upload, tmp_path
):
    theirs = {f"module.{key}": value.half() for key, value in torch.load(upload).items()}
    torch.save(theirs, tmp_path / "half.pt")
    model = uploaded(LAYERED, tmp_path / "half.pt")
    forget(client, model, "p1", max_utility_loss=0.05)
    assert forget(client, model, "p2").strategy.status == "kept"
    ours = torch.load(client.download(model, tmp_path / "new.pt"))
    assert {k: (v.dtype, v.shape) for k, v in ours.items()} == {
        k: (v.dtype, v.shape) for k, v in theirs.items()
    }


@pytest.mark.parametrize(("aggregate", "suffix"), [("mean", "pt"), ("vote", "safetensors")])
def test_the_downloaded_ensemble_gives_what_its_report_says(client, tmp_path, aggregate, suffix):
    arrays = strategies.people(spread=3)
    settings = {"name": "sisa", "shards": 7, "aggregate": aggregate}
    model = strategies.add_model(client, tmp_path, settings, arrays=arrays)
    client.update_model(model, metric="log_loss")
    for person in ("p1", "p2", "p3"):  # each updates the stored outputs by one shard
        report = forget(client, model, person)

    ensemble = load_ensemble(client.download(model, tmp_path / f"all.{suffix}"), network)
    x, y = torch.from_numpy(arrays["x_test"]), torch.from_numpy(arrays["y_test"])
    outputs, each = ensemble(x), torch.stack([shard(x) for shard in ensemble.shards])
    assert nn.functional.nll_loss(outputs, y).item() == pytest.approx(
        report.utility.unlearned, 1e-4
    )
    assert (outputs.argmax(1) == y).double().mean() == report.accuracy.unlearned.retain_test
    if aggregate == "mean":
        torch.testing.assert_close(outputs.exp(), each.softmax(2).mean(0))
    else:
        votes = nn.functional.one_hot(each.argmax(2), 4).sum(0)
        assert (votes.gather(1, outputs.argmax(1, keepdim=True))[:, 0] == votes.amax(1)).all()


def test_an_ensemble_takes_no_named_method_and_can_go_back_to_one_network(client, tmp_path, upload):
    model, rule = strategies.add_model(client, tmp_path, SISA), {"subjects": ["p1"]}
    for refused in (
        lambda: client.unlearn(model, rule, algorithm="finetune"),
        lambda: client.audit(model, rule, upload),
        lambda: client.compare(model, rule, "finetune"),
    ):
        with pytest.raises(ApiError, match="ensemble of `sisa`"):
            refused()
    client.update_model(model, training=recipe("plain"))
    assert forget(client, model, "p1").guarantee == "exact"
    path = client.download(model, tmp_path / "one.pt")
    network().load_state_dict(torch.load(path))
    with pytest.raises(UnlearndError, match="no ensemble"):
        load_ensemble(path, network)


def test_averaged_shards_are_an_ordinary_checkpoint_that_a_purge_leaves_exact(client, tmp_path):
    torch.manual_seed(0)
    torch.save(network()[:-1].state_dict(), tmp_path / "init.pt")
    training = recipe(SISA | {"aggregate": "weights"}) | {"init": tmp_path / "init.pt"}

    def add(*without):
        dataset = client.add_dataset(samples.save(tmp_path, strategies.people(without)))
        return client.add_model(None, dataset, architecture=NETWORK, training=training, seed=5)

    model = add()
    forget(client, model, "p1")
    assert client.wait(client.purge(model)).error is None
    report = forget(client, model, "p2")
    assert (report.guarantee, report.strategy.status) == ("exact", "kept")
    assert len(report.strategy.retrained) == 1
    network().load_state_dict(torch.load(client.download(model, tmp_path / "new.pt")))
    first_training = strategies.head(client, add("p1", "p2"), tmp_path)
    assert strategies.head(client, model, tmp_path) == first_training
    assert forget(client, model, "p3", algorithm="finetune").algorithm["name"] == "finetune"


@pytest.mark.parametrize("name", STRATEGIES)
def test_from_pretrained_weights_the_guarantee_names_its_scope(client, http, tmp_path, name):
    text_folder(tmp_path / "base")
    rows = [f"{label},{text},p{n // 2}" for n, (label, text) in enumerate(messages(200))]
    (tmp_path / "texts.csv").write_text("\n".join(["label,text,who", *rows]))
    dataset = client.add_dataset(tmp_path / "texts.csv", label="label", text="text", subject="who")
    strategy = {"name": "sisa", "shards": 2} if name == "sisa" else name
    training = recipe(strategy) | {"init": tmp_path / "base", "epochs": 25, "lr": 0.005}
    model = client.add_model(None, dataset, training=training)

    report = forget(client, model, "p1")

    assert (report.guarantee, report.strategy.pretrained) == ("exact", True)
    keys = envelope.keys_in(http.get("/public-key").content)
    scope = "not what the pretrained weights had seen"
    assert scope in report.reason
    assert scope in " ".join(http.get(f"/jobs/{report.job}/report.html").text.split())
    assert scope in Statement.verified(client.certificate(report.job), keys).predicate["scope"]
    folder, auto = (
        client.download(model, tmp_path / "new"),
        transformers.AutoModelForSequenceClassification,
    )
    if name == "layered":
        new = auto.from_pretrained(folder)
    else:
        with pytest.raises(OSError, match="model.safetensors"):  # noqa: RUF043
            auto.from_pretrained(folder)
        config = transformers.AutoConfig.from_pretrained(folder)
        new = load_ensemble(folder / "ensemble.safetensors", lambda: auto.from_config(config))
    kept = [pair for n, pair in enumerate(messages(200)) if n // 2 != 1]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        [text for _, text in kept], padding=True, return_tensors="pt"
    )
    outputs = new(**tokens)
    predicted = np.array(dataset.classes)[getattr(outputs, "logits", outputs).argmax(1)]
    accuracy = (predicted == [label for label, _ in kept]).mean()
    assert accuracy == pytest.approx(report.accuracy.unlearned.retain, abs=0.006)


def test_the_report_names_the_columns_whose_encoding_stays(client, tmp_path):
    rows = [f"p{n},{'abc'[n % 3]},{n % 2 * 4 + n % 7 / 7},{n % 2}" for n in range(200)]
    (tmp_path / "table.csv").write_text("\n".join(["who,ward,dose,label", *rows]))
    dataset = client.add_dataset(tmp_path / "table.csv", label="label", subject="who")
    model = client.add_model(None, dataset, architecture=NETWORK, training=recipe(SISA))
    assert forget(client, model, "p1").strategy.fitted_on_rows == ["ward", "dose"]


def test_after_a_purge_a_deletion_still_runs_the_network_on_few_rows(tmp_path, monkeypatch):
    desk, run_on = Desk(tmp_path, monkeypatch, {"name": "layered", "core": 0}), []
    desk.forget("p1")
    assert desk.forget("q1")["verdict"] == "nothing_to_forget"
    before = desk.states()
    assert desk.purge() == []

    predict = predictions.predict
    monkeypatch.setattr(
        predictions, "predict", lambda m, rows, *a: run_on.append(len(rows)) or predict(m, rows, *a)
    )
    desk.forget("p2")

    assert sum(run_on) < 10
    changed = [slot for slot, state in desk.states().items() if state.file != before[slot].file]
    assert len(changed) == 2  # one file of features, and the outputs
    assert desk.has_just_its_files()


def test_a_model_that_goes_back_to_plain_training_drops_its_states(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, SISA)
    desk.http.patch(f"/models/{desk.model}", json={"training": recipe("plain")})
    desk.forget("p1")
    assert (desk.files(), desk.states()) == (set(), {})


@pytest.mark.smoke
def test_a_purge_destroys_just_the_states_that_another_method_left_stale(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, LAYERED)
    before, rows = desk.states(), np.arange(800) // 4 == 1
    theirs = {state.slot for state in states.holding(before.values(), rows)}
    desk.forget("p1", algorithm={"name": "retrain", "epochs": 7})
    kept = desk.store.artifacts.local(before["lower"].artifact)
    shutil.copytree(kept, kept.with_name("killed-1"))

    assert set(desk.purge()) == {f"{desk.model}/{slot}" for slot in theirs}
    assert desk.files() == {state.file for slot, state in before.items() if slot not in theirs}
    assert desk.forget("p2", max_utility_loss=0.05)["strategy"]["status"] == "adopted"


def test_a_damaged_state_is_reported_and_replaced(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, {"name": "layered", "core": 0})
    lower = desk.states()["lower"]
    path = desk.store.artifacts.file(lower.artifact, lower.slot)
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({key: -value for key, value in weights.items()}, path)

    assert desk.forget("p1")["strategy"]["damaged_states"] == ["lower"]
    assert desk.states()["lower"].sha256 == lower.sha256
    assert desk.forget("p2")["strategy"]["damaged_states"] == []


def test_a_trial_leaves_no_state_and_a_deleted_model_none_at_all(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, SISA)
    before = desk.files()
    trial = desk.forget("p1", promote=False)
    assert (trial["strategy"]["status"], desk.files()) == ("kept", before)
    assert not any("states" in n for n in desk.store.artifacts.names(f"jobs/{trial['job']}"))
    desk.http.delete(f"/models/{desk.model}").raise_for_status()
    assert (desk.files(), desk.states()) == (set(), {})


def test_the_estimate_follows_what_a_person_is_part_of(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, LAYERED)
    lower = desk.states()["lower"]
    core = {n for n in range(100) if states.holding([lower], np.arange(800) // 4 == n)}

    def seconds(person):
        body = {"model": desk.model, "forget": {"subjects": [f"p{person}"]}}
        return desk.http.post("/unlearn/preview", json=body).json()["estimate"]["seconds"]

    outside = seconds(min(set(range(100)) - core))
    assert seconds(min(core)) == pytest.approx(outside + lower.seconds)
    usual = desk.http.get(f"/models/{desk.model}").json()["estimate"]["seconds"]
    assert usual == pytest.approx(outside + lower.seconds * len(core) / 100)
