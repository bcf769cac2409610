"""Users' own models, over HTTP, and back into their own code."""

import csv

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch import nn

from tests.support import own_models as own
from tests.support import samples
from tests.support.saved_models import messages, picture_folder, text_folder
from tests.support.server import Server
from unlearnd.client import ApiError, Rejected, UnlearndError

BLOBS = samples.blobs()
X, Y = (torch.tensor(BLOBS[name]) for name in ("x_train", "y_train"))


def fitted(net, x=X, y=Y, loss=nn.functional.cross_entropy):
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        loss(net(x), y).backward()
        optimizer.step()
    return net.eval()


def accuracy(net, rows=slice(None)):
    return (net(X[rows]).argmax(1) == Y[rows]).double().mean().item()


@pytest.mark.parametrize("kind", [own.Mlp, own.Tied])
def test_a_live_module_forgets_and_loads_back_into_its_class(client, dataset, tmp_path, kind):
    torch.manual_seed(0)
    net = fitted(kind())
    model = client.add_model(net, dataset)
    assert (model.name, model.architecture["name"]) == (f"{kind.__name__}.pt", "graph")
    assert model.accuracy.train == pytest.approx(accuracy(net))

    job = client.wait(client.unlearn(model, {"classes": [1]}))
    after = client.report(job).accuracy.unlearned
    result = kind().eval()
    result.load_state_dict(torch.load(client.download(job, tmp_path / "after.pt")), strict=True)
    assert after.forget == accuracy(result, Y == 1) < 0.05
    assert after.retain == pytest.approx(accuracy(result, Y != 1))
    with pytest.raises(ApiError, match="Only a Hugging Face model"):
        client.download(job, tmp_path / "after.zip")


@pytest.mark.smoke
def test_a_module_can_describe_a_saved_file_or_a_network_to_train(client, dataset, tmp_path):
    net = fitted(own.Mlp())
    torch.save({"model": nn.DataParallel(net).state_dict(), "epoch": 3}, tmp_path / "run.ckpt")
    uploaded = client.add_model(tmp_path / "run.ckpt", dataset, architecture=own.Mlp())
    assert uploaded.accuracy.train == pytest.approx(accuracy(net))
    assert "module.head.bias" in torch.load(client.download(uploaded, tmp_path / "a.pt"))

    trained = client.add_model(None, dataset, architecture=own.Mlp(), training=samples.RECIPE)
    net.load_state_dict(torch.load(client.download(trained, tmp_path / "b.pt")), strict=True)
    assert trained.accuracy.train == pytest.approx(accuracy(net))
    assert accuracy(net) > 0.9


def test_a_module_that_cannot_travel_uploads_nothing(client, dataset):
    class Branching(own.Mlp):
        def forward(self, x):
            return super().forward(x if x.mean() > 0 else -x)

    before = [model.id for model in client.models()]
    with pytest.raises(UnlearndError, match=r"test_own_models.py, line \d+.*x.mean\(\) > 0"):
        client.add_model(Branching(), dataset)
    assert [model.id for model in client.models()] == before


def test_retraining_is_not_called_exact_while_a_buffer_is_kept(client, tmp_path):
    tokens = np.random.default_rng(0).integers(1, 20, size=(80, 6))
    arrays = {"x_train": tokens, "y_train": tokens[:, 0] % 4}
    dataset = client.add_dataset(samples.save(tmp_path, arrays))
    model = client.add_model(own.Encoder(), dataset, training={"epochs": 1})
    assert "buffers positions" in model.warnings[0].replace("'", "")
    job = client.wait(client.unlearn(model, {"ids": [3]}, algorithm="retrain"))
    assert client.report(job).guarantee == "empirical"


def test_weights_that_a_checkpoint_ties_are_still_equal_after_a_deletion(client, dataset, tmp_path):
    net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))
    net[2] = net[0]
    torch.save(fitted(net).state_dict(), tmp_path / "tied.pt")
    architecture = {"name": "mlp", "hidden": [8, 8]}
    model = client.add_model(tmp_path / "tied.pt", dataset, architecture=architecture)
    job = client.wait(client.unlearn(model, {"ids": [0]}, algorithm=samples.QUICK, promote=False))
    after = torch.load(client.download(job, tmp_path / "after.pt"))
    assert torch.equal(after["0.weight"], after["2.weight"])
    assert not torch.equal(after["0.weight"], net[0].weight)


def test_a_module_takes_a_table_by_its_own_columns_and_one_logit(client, tmp_path):
    random = np.random.default_rng(0)
    age, town = random.integers(20, 80, 300), random.choice(["Oslo", "Lima"], 300)
    ill = (age > 50) ^ (town == "Lima")
    with (tmp_path / "people.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("age", "ill", "town"), *zip(age, ill * 1, town, strict=True)])
    x = torch.tensor(np.c_[town == "Oslo", town == "Lima", (age - 50) / 10], dtype=torch.float32)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1), nn.Sigmoid(), nn.Flatten(0))
    fitted(net, x, torch.tensor(ill).float(), nn.functional.binary_cross_entropy)

    table = client.add_dataset(tmp_path / "people.csv", label="ill")
    columns = [
        {"name": "town", "categories": ["Oslo", "Lima"]},
        {"name": "age", "mean": 50, "std": 10},
    ]
    model = client.add_model(net, table, input={"columns": columns})
    assert model.accuracy.train == pytest.approx(((net(x) > 0.5).numpy() == ill).mean())
    assert model.accuracy.train > 0.9


def test_a_text_classifier_is_fine_tuned_forgets_and_comes_back_as_a_folder(client, tmp_path):
    rows = list(messages(200))
    with (tmp_path / "messages.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("mood", "message"), *rows])
    texts = client.add_dataset(tmp_path / "messages.csv", label="mood", text="message")
    text_folder(tmp_path / "base", transformers.BertModel)
    recipe = {"init": tmp_path / "base", "epochs": 6, "lr": 0.01, "batch_size": 16}
    model = client.add_model(None, texts, training=recipe)
    assert model.architecture == {"name": "huggingface", "max_length": 32}

    job = client.wait(client.unlearn(model, {"ids": range(10)}, algorithm=samples.QUICK))
    folder = client.download(job, tmp_path / "result", force=True)
    classify = transformers.pipeline("text-classification", str(folder))
    said = [answer["label"] for answer in classify([text for _, text in rows[10:]])]
    wanted = [f"LABEL_{texts.classes.index(label)}" for label, _ in rows[10:]]
    retained = client.report(job).accuracy.unlearned.retain
    assert retained == pytest.approx(np.mean(np.array(said) == wanted))
    assert retained > 0.85
    with pytest.raises(UnlearndError, match="new or empty folder"):
        client.download(job, folder, force=True)
    with pytest.raises(Rejected, match="tokenizer that texts need"):
        client.add_model(None, texts, architecture="mlp", training={"epochs": 1})


def test_a_picture_classifiers_folder_gives_its_preprocessing_and_class_order(client, tmp_path):
    for number in range(8):
        folder = tmp_path / "pictures" / "train" / ("cat", "dog")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (20, 20), 30 * number).save(folder / f"{number}.png")
    settings = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}
    saved, kind = tmp_path / "saved", transformers.ResNetForImageClassification
    picture_folder(saved, kind, **settings, id2label={0: "Dog", 1: "Cat"})
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(saved)

    by_name = client.add_model(saved, client.add_dataset(tmp_path / "pictures"))
    assert by_name.input["class_outputs"] == [1, 0]
    pictures = client.add_dataset(tmp_path / "pictures", classes=["dog", "cat"])
    steps = client.add_model(saved, pictures).input
    assert (steps["resize"], steps["channels"], steps["mean"]) == (None, 3, None)


PLUGIN = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.out, self.hidden = nn.Linear(width, 4), nn.Linear(8, width)

    def forward(self, x):
        x = self.hidden(x).relu()
        return self.out(x if x.isfinite().all() else -x).softmax(1)
"""


def test_an_installed_plugin_runs_what_no_graph_can(tmp_path, monkeypatch):
    site = tmp_path / "site"
    (info := site / "nets-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: nets\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[unlearnd.architectures]\nbranching = nets:Net\n")
    (site / "nets.py").write_text(PLUGIN)
    monkeypatch.chdir(site)  # `python -m` puts it on the path
    monkeypatch.syspath_prepend(site)

    with Server(tmp_path / "service") as server:
        client = server.client
        dataset = client.add_dataset(samples.save(tmp_path, BLOBS))

        def add(plugin, **arguments):
            architecture = {"name": "plugin", "plugin": plugin, "arguments": arguments}
            return client.add_model(
                None, dataset, architecture=architecture, training=samples.RECIPE
            )

        with pytest.raises(Rejected, match=r"No plugin 'os:system'.*branching"):
            add("os:system")
        with pytest.raises(Rejected, match="Check its `arguments`"):
            add("branching", depth=3)
        job = client.wait(client.unlearn(add("branching", width=16), {"classes": [1]}))
        net = __import__("nets").Net(16)
        net.load_state_dict(torch.load(client.download(job, tmp_path / "after.pt")), strict=True)
    assert accuracy(net, Y == 1) == 0
    assert accuracy(net, Y != 1) > 0.95
    # Training on the probabilities, as if they were logits, could never get so sure.
    assert net(X[Y != 1]).max(1).values.median() > 0.99
