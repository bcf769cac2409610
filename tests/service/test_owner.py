"""The model that the service takes in is the one that its owner has, on the rows that it saw."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import ExifTags, Image, ImageOps
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from torch.nn import functional as F

from tests.support import samples, saved_models
from tests.support.in_process import InProcess
from unlearnd.client import Rejected
from unlearnd.contracts.errors import InvalidInput
from unlearnd.store.db.tables import Job

NAMES = ["billing", "card", "delivery", "returns", "login"]
Y = np.arange(200) % 5
X = torch.tensor(np.random.default_rng(0).normal(size=(200, 6)) + 4 * np.eye(5, 6)[Y]).float()


def fitted(net, x, y, steps=60, lr=0.02):
    optimizer = torch.optim.Adam(net.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(net(x), torch.as_tensor(y)).backward()
        optimizer.step()
    return net.eval()


def mlp(inputs=6, outputs=5, *ending):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs), *ending)


def compared_rows(client, monkeypatch):
    """Notes how many rows' outputs each new model is sent with."""
    counts, send = [], client._http.send

    def noting(reply, method, url, body):
        if url == "/models":
            counts.append(len((body["owner_outputs"] or {"ids": []})["ids"]))
        return send(reply, method, url, body)

    monkeypatch.setattr(client._http, "send", noting)
    return counts


def test_swapped_classes_are_refused_with_an_order_that_then_forgets_the_right_one(
    client, tmp_path
):
    net = fitted(mlp(), X, Y)
    rows = pd.DataFrame(X.numpy(), columns=[*"abcdef"]).assign(label=np.array(NAMES)[Y])
    splits = {"train": rows[:150], "test": rows[150:]}
    dataset = client.add_dataset(splits, label="label")
    with pytest.raises(Rejected, match="another order") as refusal:
        client.add_model(net, dataset)
    classes, outputs = map(json.loads, re.findall(r"\[.*?\]", str(refusal.value)))
    assert (classes, outputs) == (NAMES, [0, 1, 2, 4, 3])
    ordered = client.add_dataset(splits, label="label", classes=classes)
    assert client.add_model(net, ordered).accuracy.train > 0.95

    model = client.add_model(
        net, dataset, input={"class_outputs": outputs}, training=samples.RECIPE
    )
    job = client.wait(client.unlearn(model, {"classes": ["returns"]}, algorithm="retrain"))
    assert (job.verdict, client.report(job).forget.removed_classes) == ("passed", [3])
    net.load_state_dict(torch.load(client.download(job, tmp_path / "after.pt")))
    answers = np.array(NAMES)[net(X).argmax(1)]
    assert "returns" not in answers
    assert (answers == rows.label)[rows.label != "returns"].mean() > 0.95
    client.add_model(net, ordered)  # a model without a class is no swapped one


def test_an_untrained_network_that_is_the_wrong_way_round_by_luck_is_taken(client):
    net, x = mlp(1, 2), torch.tensor([[-50.0], [50.0]]).repeat(40, 1) + torch.randn(80, 1)
    y = 1 - net(x).argmax(1)
    assert y.float().mean() == 0.5
    assert client.add_model(net, client.add_dataset((x, y))).accuracy.train == 0


def test_two_classes_far_apart_are_refused_only_if_training_has_swapped_them(client):
    x, y = X[Y < 2] * 3, Y[Y < 2]
    dataset = client.add_dataset((x, y))
    with pytest.raises(Rejected, match=r"another order.*`input.class_outputs` \[1, 0\]"):
        client.add_model(fitted(mlp(6, 2), x, 1 - y), dataset)
    lucky = mlp(6, 2)
    while (lucky(x).softmax(1)[range(len(y)), 1 - y] < 0.9).any():
        for weight in lucky.parameters():
            nn.init.normal_(weight, std=0.5)
    assert client.add_model(lucky, dataset).accuracy.train == 0


def test_a_folders_outputs_are_matched_by_name_and_compared_with_the_librarys(
    client, tmp_path, monkeypatch
):
    labels, texts = map(list, zip(*saved_models.messages(120), strict=True))
    net, tokenizer = saved_models.text_folder(tmp_path / "m", id2label={0: "GOOD", 1: "BAD"})
    batch = tokenizer(texts, padding=True, return_tensors="pt")

    class Logits(nn.Module):
        parameters = net.parameters

        def forward(self, x):
            return net(**x).logits

    fitted(Logits(), batch, [int(label == "bad") for label in labels], lr=0.01)
    net.save_pretrained(tmp_path / "m")
    rows = pd.DataFrame({"text": texts, "label": labels})
    dataset = client.add_dataset(rows[:90], test_file=rows[90:], label="label", text="text")
    counts = compared_rows(client, monkeypatch)
    model = client.add_model(tmp_path / "m", dataset)
    assert (dataset.classes, model.input["class_outputs"]) == (["bad", "good"], [1, 0])
    assert model.accuracy.train > 0.95
    assert counts == [16]
    back = type(net).from_pretrained(client.download(model, tmp_path / "back"))
    assert back.config.id2label == net.config.id2label
    torch.testing.assert_close(back(**batch).logits, net(**batch).logits)

    with monkeypatch.context() as another_release:
        another_release.setattr(type(net.bert.pooler), "forward", lambda _, x: x.mean(1))
        with pytest.raises(Rejected, match=r"differ from your own.*has transformers \d"):
            client.add_model(tmp_path / "m", dataset)

    net.config.id2label, net.config.label2id = {0: "bad", 1: "good"}, {"bad": 0, "good": 1}
    net.save_pretrained(tmp_path / "m")
    with pytest.raises(Rejected, match=r"another order.*Correct `id2label`"):
        client.add_model(tmp_path / "m", dataset)


def test_a_folder_of_pictures_is_compared_through_its_processor(client, tmp_path, monkeypatch):
    saved_models.picture_folder(tmp_path, **saved_models.SMALL, image_size=8, patch_size=4)
    transformers.ViTImageProcessorPil(size={"height": 8, "width": 8}).save_pretrained(tmp_path)
    pictures = np.random.default_rng(0).integers(256, size=(20, 6, 10), dtype=np.uint8)
    dataset, counts = client.add_dataset((pictures, Y[:20] % 2)), compared_rows(client, monkeypatch)
    client.add_model(tmp_path, dataset)
    client.add_model(tmp_path, dataset, input={"resize": 8, "mean": 0.3, "std": 2})
    assert counts == [16, 16]


class Ending(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.net, self.ending = mlp(), ending

    def forward(self, x):
        return self.ending(self.net(x))


def test_right_modules_pass_whatever_their_mode_precision_and_ending(client, monkeypatch):
    dataset, counts = client.add_dataset((X, Y)), compared_rows(client, monkeypatch)
    noisy = mlp(6, 5, nn.BatchNorm1d(5), nn.Dropout(0.5), nn.Softmax(1)).train()
    client.add_model(noisy.half(), dataset, input={"mean": 1, "std": 3})
    assert noisy.training
    client.add_model(Ending(lambda x: x.log_softmax(1)).double(), dataset)
    client.add_model(
        mlp(6, 1, nn.Sigmoid(), nn.Flatten(0)).bfloat16(), client.add_dataset((X, Y % 2))
    )
    client.add_model(Ending(F.dropout), dataset)  # random in eval mode too
    assert counts == [16, 16, 16, 0]


def small(x):
    assert x.abs().max() < 50
    return x


def test_a_module_that_the_service_would_run_otherwise_is_refused_by_its_cause(client):
    dataset = client.add_dataset((X, Y))
    with pytest.raises(Rejected, match=r"differ from your own on 16 of 16.*softmax over another"):
        client.add_model(Ending(lambda x: x.softmax(0)), dataset)
    curved = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 5))
    with pytest.raises(Rejected, match=r"differ from your own.*the architecture's layers"):
        client.add_model(curved, dataset, architecture=samples.MLP)
    late = client.add_dataset((X.double() + 1.7e9, Y))
    centring = nn.Sequential(nn.BatchNorm1d(6), mlp()).double()
    centring[0].running_mean += 1.7e9
    with pytest.raises(InvalidInput, match="needs double precision"):
        client.add_model(centring, late)
    with pytest.raises(InvalidInput, match=r"fails on real rows.*AssertionError"):
        client.add_model(Ending(small), client.add_dataset((1000 * X, Y)))


def test_a_pipeline_is_compared_on_the_owners_own_rows(client):
    frame = pd.DataFrame({"n": X[:60, 0], "job": ["cook", "?", "", "nurse"] * 15}).sample(frac=1)
    steps = make_column_transformer((StandardScaler(), ["n"]), (OneHotEncoder(), ["job"]))
    with pytest.raises(Rejected, match=r"differ from your own on 15 of 60.*`missing`"):
        client.add_model(mlp(5), client.add_dataset((frame, Y[:60])), input=steps.fit(frame))
    client.add_model(mlp(5), client.add_dataset((frame, Y[:60]), missing=[]), input=steps)


def test_outputs_that_the_owner_sends_show_a_wrong_input(client, tmp_path):
    net, dataset = mlp(), client.add_dataset((X, Y))
    torch.save(net.state_dict(), file := tmp_path / "net.pt")
    own = {"ids": [3, 4], "outputs": net((X[3:5] - 1) / 2).softmax(1)}
    options = {"architecture": samples.MLP, "owner_outputs": own}
    with pytest.raises(Rejected, match=r"differ from your own.*Check `input`"):
        client.add_model(file, dataset, **options)
    client.add_model(file, dataset, input={"mean": 1, "std": 2}, **options)


def test_no_sample_and_no_job_keeps_anything_of_someone_who_left(tmp_path, monkeypatch):
    service = InProcess(tmp_path, monkeypatch)
    dataset = service.add_dataset(samples.blobs(train=40, test=40))
    model = service.add_model(dataset)
    weights = service.http.get(f"/models/{model}/checkpoint").content
    file = service.http.post("/files", content=samples.nudged(weights)).json()["id"]

    def upload(tolerance):
        own = {"ids": ["0"], "outputs": [[0.25] * 4], "tolerance": tolerance}
        body = {"dataset": dataset, "checkpoint": file, "architecture": samples.MLP}
        return service.run("/models", name="m", training=samples.RECIPE, owner_outputs=own, **body)

    def kept():
        with service.store.database.read() as session:
            return [job.model_id for job in session.query(Job) if job.request.get("owner_outputs")]

    def sample():
        return service.http.post(f"/datasets/{dataset}/sample", json={}).json()["ids"]

    refused, taken, before = upload(0.001), upload(1), sample()
    assert (refused["status"], taken["status"], kept()) == ("rejected", "ready", [refused["id"]])
    request = service.send("/requests", subjects=["p0"], policy="exact", purge=True)
    assert sample() == [id for id in before if int(id) > 3] != before
    assert (service.finish(request)["status"], kept()) == ("done", [])
    logged = service.http.get("/audit-log", params={"action": "dataset.sampled"}).json()["items"]
    assert [entry["target"] for entry in logged] == [dataset, dataset]


@pytest.mark.parametrize(
    ("loader", "size", "tagged"),
    [
        (lambda picture: picture, (8, 8), 30),
        (ImageOps.exif_transpose, (8, 8), 30),
        (lambda picture: picture, (6, 10), 120),
    ],
    ids=["ignores the tag", "follows it", "all sideways"],
)
def test_pictures_are_read_as_the_checkpoint_saw_them(client, tmp_path, loader, size, tagged):
    random, y = np.random.default_rng(0), np.arange(120) % 2
    seen = []
    for n in range(120):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if n < tagged else 1
        path = tmp_path / "photos" / ("train" if n < 90 else "test") / str(y[n]) / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=size, dtype=np.uint8)).save(path, exif=exif)
        seen.append(np.asarray(loader(Image.open(path))))
    x = torch.tensor(np.stack(seen))[:, None] / 127.5 - 1
    net = fitted(nn.Sequential(nn.Flatten(), mlp(size[0] * size[1], 2)), x[:90], y[:90])
    dataset = client.add_dataset(tmp_path / "photos")
    steps = {"mean": 0.5, "std": 0.5}
    model = client.add_model(net, dataset, input=steps, training=samples.RECIPE)
    own = net(x).argmax(1).numpy() == y
    assert (model.accuracy.train, model.accuracy.test) == (own[:90].mean(), own[90:].mean())
    assert model.input["orientation"] == (
        "upright" if loader is ImageOps.exif_transpose else "stored"
    )
    assert not any("EXIF" in warning for warning in model.warnings)
    if tagged == 120:
        job = client.wait(client.unlearn(model, {"ids": ["train/0/0.png"]}, algorithm="retrain"))
        assert job.status == "succeeded"
        assert client.add_model(net, dataset, input=model.input).accuracy.train == own[:90].mean()
