"""What each page takes for granted, made up and small.

A page's function bears the name of its file. It prepares a `Reader` and yields. The page's blocks
then run, and the rest of the function checks what they did.
"""

import json
import os
import re
import shutil
import socket
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import standardwebhooks
import torch
import transformers
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from PIL import Image
from safetensors.torch import load_file, save_file
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.metrics import recall_score
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, OrdinalEncoder, StandardScaler
from torch import nn

from tests.docs.manual import ROOT
from tests.docs.reader import serving
from tests.support import language, plain_resnet, samples, saved_models, trainers
from tests.support.recommenders import FILMS, Factorisation, fitted, ratings
from tests.support.server import API_KEY, Server, until
from unlearnd.client import Client, load_ensemble
from unlearnd.contracts import methods

PERSON = "8222157"
RECIPE = {"epochs": 10, "lr": 0.03, "batch_size": 128}
MLP = {"name": "mlp", "hidden": [16]}


def network(inputs=2, outputs=2):
    """Has the keys of `MLP`."""
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs))


def trained(net, x, y):
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(torch.as_tensor(x)), torch.as_tensor(y)).backward()
        optimizer.step()
    return net


def visits(rows=400):
    """Each patient has two visits, and the first is `PERSON`. The classes lie far apart."""
    label = np.arange(rows) % 2
    features = np.random.default_rng(0).normal(4 * label[:, None] - 2, 0.5, (rows, 2))
    return pd.DataFrame(features, columns=["dose", "stay"]).assign(
        encounter_id=np.arange(rows),
        patient_nbr=int(PERSON) + np.arange(rows) // 2,
        part=np.where(np.arange(rows) < 0.7 * rows, "train", "test"),
        readmitted=label,
    )


def save_weights(path, table):
    x = table[["dose", "stay"]].to_numpy(np.float32)
    net = trained(network(), x.copy(), table["readmitted"].to_numpy(copy=True))
    torch.save(net.state_dict(), path)
    return path


def add_visits(reader, training=RECIPE):
    """Adds the table, and a model that was trained on it."""
    roles = {"label": "readmitted", "id": "encounter_id", "subject": "patient_nbr", "split": "part"}
    dataset = reader.client.add_dataset(visits(), **roles)
    weights = save_weights("before.pt", visits())
    return reader.client.add_model(weights, dataset, architecture=MLP, training=training)


def add_classes(reader):
    """Adds a model of eight classes, whose first subject is 4711."""
    arrays = samples.blobs(classes=8, spread=0.3)
    arrays["subject_train"] = 4711 + np.arange(400) // 4
    arrays["subject_test"] = 9000 + np.arange(400) // 4
    dataset = reader.client.add_dataset(samples.save(reader.folder, arrays))
    reader.names["model"] = reader.client.add_model(
        None, dataset, architecture=MLP, training=RECIPE
    )
    return reader.names["model"]


def add_messages(reader):
    table = pd.DataFrame(saved_models.messages(80), columns=["label", "text"])
    return reader.client.add_dataset(table[:60], test_file=table[60:], label="label", text="text")


def forget_the_person(reader, model):
    client = reader.client
    job = client.wait(client.unlearn(model, {"subjects": [PERSON]}, reference="DSR-2291"))
    client.download(job, "after.pt")
    return job


def save_digits(path):
    """Returns the training rows, as the service scales them."""
    digits = load_digits()
    x = np.round(digits.images * 255 / 16).astype(np.uint8)
    y = digits.target
    np.savez(path, x_train=x[:1200], y_train=y[:1200], x_test=x[1200:], y_test=y[1200:])
    return x[:1200, None].astype(np.float32) / 255, y[:1200]


def save_the_demos_files():
    folder = Path("unlearnd-demo")
    folder.mkdir()
    x, y = save_digits(folder / "digits.npz")
    net = trained(network(64, 10), x.reshape(-1, 64), y)
    save_file(net.state_dict(), folder / "before.safetensors")
    (folder / "architecture.json").write_text(json.dumps(MLP))


def use_a_free_port(reader):
    """For a page that starts a service of its own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        reader.connect_to(f"http://127.0.0.1:{probe.getsockname()[1]}")


def receive_webhooks(reader):
    """Puts a receiver on loopback in the place of the manual's address, and returns its calls."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            calls.append({"body": body, "headers": dict(self.headers)})
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    receiver = reader.enter_context(serving(HTTPServer(("127.0.0.1", 0), Handler)))
    reader.replacements["https://deploy.example.org"] = f"http://127.0.0.1:{receiver.server_port}"
    return calls


def predicted_digits(weights):
    net = network(64, 10)
    net.load_state_dict(load_file(weights))
    return set(net(torch.tensor(load_digits().data / 16).float()).argmax(1).tolist())


def readme(reader):
    """The table has a rare class, which a retraining without the loss's weights would lose."""
    random = np.random.default_rng(0)
    rows = 4000
    table = pd.DataFrame(
        {
            "patient_nbr": int(PERSON) + np.arange(rows) // 2,
            "stays": random.poisson(2, rows),
            "age": random.choice(["[40-50)", "[50-60)", "?"], rows),
            "unused": random.choice(["a", None], rows),
        }
    )
    table["readmitted"] = (table["stays"] + random.normal(0, 2, rows) > 5.5).astype(int)
    train = table[:3000]
    test = table[3000:]
    encoder = make_column_transformer((StandardScaler(), ["stays"]), (OneHotEncoder(), ["age"]))
    x = torch.tensor(encoder.fit_transform(train), dtype=torch.float32)
    y = torch.tensor(train["readmitted"].to_numpy())

    net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 10.0]))
    optimizer = torch.optim.AdamW(net.parameters(), 0.02)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6 * 12)
    for batch in (b for _ in range(6) for b in torch.randperm(len(x)).split(256)):
        optimizer.zero_grad()
        loss(net(x[batch]), y[batch]).backward()
        optimizer.step()
        scheduler.step()

    def recall():
        inputs = torch.tensor(encoder.transform(test), dtype=torch.float32)
        return recall_score(test["readmitted"], net(inputs).argmax(1))

    before = recall()
    reader.names.update(train=train, test=test, encoder=encoder, net=net)
    reader.names.update(loss=loss, optimizer=optimizer, scheduler=scheduler)
    with mock.patch.object(Client, "local", return_value=nullcontext(reader.client)):
        yield
    assert reader.names["job"].verdict == "passed"
    net.load_state_dict(torch.load("after.pt"), strict=True)
    assert before > 0.5
    assert recall() == pytest.approx(before, abs=0.1)


def quickstart(reader):
    save_the_demos_files()
    use_a_free_port(reader)
    yield
    assert predicted_digits("without-sixes.safetensors") == set(range(10)) - {6}
    assert 7 not in reader.names["net"](reader.names["x"]).argmax(1)


def use_http(reader):
    save_the_demos_files()
    yield
    assert predicted_digits("without-sixes.safetensors") == set(range(10)) - {6}


def remove_a_class(reader):
    model = add_classes(reader)
    yield
    assert reader.client.model(model).head == 2
    assert Path("report.html").stat().st_size


def remove_a_person(reader):
    table = visits().rename(columns={"encounter_id": "visit", "patient_nbr": "patient"})
    for part, rows in table.groupby("part"):
        rows.drop(columns="part").to_csv(f"{part}.csv", index=False)

    def add_the_model():
        weights = save_weights("before.pt", table)
        dataset = next(reader.client.datasets())
        reader.names["model"] = reader.client.add_model(weights, dataset, architecture=MLP)

    reader.before["model update"] = add_the_model
    yield
    assert reader.client.person(PERSON).outcome == "removed"


def audit_a_checkpoint(reader):
    model = add_classes(reader)
    trial = reader.client.unlearn(model, {"subjects": ["4711"]}, promote=False)
    shutil.copy(reader.client.download(reader.client.wait(trial), "retrained.pt"), "unlearned.pt")
    reader.exit_codes["audit"] = {4}  # as the page says of rows that were not memorised
    yield
    assert reader.names["job"].verdict == "inconclusive"


def bring_your_own_model(reader):
    x, y = save_digits("mnist.npz")
    net = trained(nn.Sequential(nn.Flatten(), *network(64, 10)), (x - 0.1307) / 0.3081, y)
    torch.save(net.state_dict(), "net.pt")
    torch.save({"state_dict": net.state_dict(), "state_dict_ema": net.state_dict()}, "run.ckpt")
    grey = {"conv1.weight": torch.randn(16, 1, 3, 3)}
    torch.save(plain_resnet.ResNet20().state_dict() | grey, "resnet20.pt")
    reader.names.update(torch=torch, net=net)

    def turn_to_texts():
        net, tokenizer = saved_models.text_folder("pretrained")
        reader.names.update(net=net, tokenizer=tokenizer, dataset=add_messages(reader))
        auto_class = transformers.AutoModelForSequenceClassification
        reader.names["AutoModelForSequenceClassification"] = auto_class

    def turn_back():
        reader.names["dataset"] = list(reader.client.datasets())[-1]

    reader.before = {"save_pretrained": turn_to_texts, "add_model(None": turn_back}
    yield
    assert {model.status for model in reader.client.models()} == {"ready"}


def choose_a_strategy(reader):
    model = add_visits(reader)

    def train_an_ensemble():
        assert reader.client.report(next(reader.client.jobs())).strategy.status == "adopted"
        add_ensemble(reader, model.dataset)

    reader.before["load_ensemble"] = train_an_ensemble
    yield
    assert reader.names["probabilities"].argmax(1).tolist() == [0, 1]


def add_ensemble(reader, dataset):
    training = RECIPE | {"strategy": {"name": "sisa", "shards": 2}}
    model = reader.client.add_model(None, dataset, architecture=MLP, training=training)
    reader.client.download(model, "after.pt")
    reader.names.update(MyNetwork=network, x=torch.tensor([[-1.0, -1.0], [1.0, 1.0]]))


def compare_methods(reader):
    add_classes(reader)
    reader.exit_codes["--algorithm"] = {0, 3, 4}  # the winner may get any verdict
    yield
    assert {"finetune", "regret", "auto"} < set(pd.read_csv("results.csv")["method"])


def prove_and_purge(reader):
    forget_the_person(reader, add_visits(reader))
    reader.placeholders["DRY_RUN_JOB_ID"] = reader.placeholders["JOB_ID"]
    yield
    assert [held.purged for held in reader.client.person(PERSON).datasets] == [True]


def run_two_months(reader):
    client = reader.client
    calls = receive_webhooks(reader)
    old = add_visits(reader, training=None)
    visits(500).drop(columns="encounter_id").to_csv("january.csv", index=False)
    Path("network.json").write_text(json.dumps(MLP))
    Path("public-key.pem").write_text(client.public_key())
    reader.before["new.pt --dataset"] = lambda: save_weights("new.pt", pd.read_csv("clean.csv"))
    reader.placeholders |= {
        "OLD_MODEL_ID": lambda: old.id,
        "REQUEST_ID": lambda: client.wait_for_request(next(client.requests())).id,
        "AS_OF": lambda: re.findall(r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00", reader.printed)[-1],
    }
    reader.exit_codes = {"--purge": {4}, "show": {4}}  # the request needs attention
    yield
    assert next(client.requests()).guarantee == "attested"
    assert until(lambda: calls)


def recommenders(reader):
    table = ratings(name=lambda n: n + 1)
    users = dict(zip(table["userId"], table["user"], strict=True))
    net = fitted(Factorisation, table)
    parts = {part: rows[["userId", "movieId", "rating"]] for part, rows in table.groupby("part")}
    films = LabelEncoder().fit(1000 + 7 * np.arange(FILMS))
    recipe = {"lr": 0.03, "epochs": 12, "batch_size": 256}
    reader.names.update(parts, net=net, user_to_row=users, film_encoder=films, recipe=recipe)
    reader.names["torch"] = torch
    yield
    assert reader.names["request"].status == "done"


def language_models(reader):
    """The customer c-17 is the corpus's first person, of whom someone else speaks."""
    rows = pd.DataFrame(language.corpus()).rename(columns={"person": "customer"})
    rows = rows.replace({"customer": {"person0": "c-17"}})
    rows.loc[5, "completion"] += " Ada Lovelace"
    trained_on = rows.pop("split") == "train"
    rows[trained_on].to_json("train.jsonl", orient="records", lines=True)
    rows[~trained_on].to_json("test.jsonl", orient="records", lines=True)
    shutil.copy("train.jsonl", "known.jsonl")
    shutil.copy("test.jsonl", "unseen.jsonl")
    language.trained(reader.folder).download(reader.folder / "fine-tuned")
    reader.names["recipe"] = language.RECIPE
    yield
    assert reader.names["found"].rows == 1
    assert reader.names["request"].status == "done"
    assert reader.names["pretrained"].status == "ready"
    assert transformers.AutoModelForCausalLM.from_pretrained("without-them")


def integrity(reader):
    add_visits(reader)
    Path("unlearnd-data").symlink_to(reader.server.data_dir)
    yield


def extend_the_engine(reader):
    shutil.copy(ROOT / "pyproject.toml", ".")
    shutil.copytree(ROOT / "migrations", "migrations")

    def register():
        declared = reader.names["NoisyFinetune"]
        reader.enter_context(mock.patch.object(methods, "NoisyFinetune", declared, create=True))

    reader.before["def noisy_finetune"] = register
    yield
    assert list(Path("migrations").glob("*/versions/*_what_it_does.py"))


def client(reader):
    arrays = samples.blobs()
    reader.names.update(x=arrays["x_train"], y=arrays["y_train"], who=arrays["subject_train"])
    reader.names.update(x_test=arrays["x_test"], y_test=arrays["y_test"])
    reader.names.update(who_test=arrays["subject_test"])
    yield
    assert reader.client.person("p0").datasets[0].training_rows == 4


def datasets(reader):
    visits().drop(columns="part").to_csv("visits.csv.gz", index=False)
    messages = pd.DataFrame(saved_models.messages(80))
    messages.to_csv("messages.tsv", sep="\t", index=False, header=False)
    pictures = np.random.default_rng(0).integers(256, size=(8, 48, 48), dtype=np.uint8)
    for n, picture in enumerate(pictures):
        Path(f"faces/person{n % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(f"faces/person{n % 2}/{n}.png")
    pixels = [" ".join(map(str, picture.ravel())) for picture in pictures]
    usage = ["Training"] * 4 + ["PublicTest", "PrivateTest"] * 2
    fer = pd.DataFrame({"emotion": [0, 1] * 4, "pixels": pixels, "Usage": usage})
    fer.to_csv("fer2013.csv", index=False)
    Path("requests.csv").write_text(f"subject\n{PERSON}\n")
    reader.before["--subjects-file"] = lambda: add_visits(reader)
    yield
    assert {each.kind for each in reader.client.datasets()} == {"table", "text", "pictures"}


def experiments(reader):
    yield
    assert len(reader.names["runs"]) == 10


def keys(reader):
    """The reader is the operator, and a training is running."""
    dataset = reader.client.add_dataset(samples.save(reader.folder, samples.blobs()))
    body = {"name": "x", "dataset": dataset.id, "architecture": MLP, "training": {"epochs": 10**5}}
    job = reader.project.http.post("/models", json=body).json()["job"]
    os.environ["UNLEARND_API_KEY"] = API_KEY
    reader.client = reader.server.client
    reader.placeholders["KEY_ID"] = lambda: next(reader.client.keys()).id
    reader.placeholders["JOB_ID"] = lambda: job
    yield
    assert next(reader.client.keys()).revoked_at
    assert "operator" in reader.project.client.wait(job).error


def recipes(reader):
    def train(net, optimizer, scheduler):
        for _ in range(30):
            net(torch.ones(1, 2)).sum().backward()
            optimizer.step()
            scheduler.step()

    optimizer = torch.optim.SGD((net := network()).parameters(), 1e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)
    reader.names.update(net=net, optimizer=optimizer, scheduler=scheduler, train=train)
    reader.names["criterion"] = nn.CrossEntropyLoss()
    yield
    curve = reader.names["recorder"].recipe(epochs=30, batch_size=256)["curve"]
    assert reader.names["training"]["curve"] == curve


def bring_a_fine_tuned_model(reader):
    _, tokenizer = saved_models.text_folder("pretrained")
    table = pd.DataFrame(saved_models.messages(200), columns=["label", "text"])
    table["customer"] = [f"c-{row // 2}" for row in range(200)]
    train, test = table[:120], table[120:]
    rows = [
        {**tokenizer(text), "labels": int(label == "good")}
        for text, label in zip(train["text"], train["label"], strict=True)
    ]
    trainer = transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained("pretrained"),
        transformers.TrainingArguments("out", learning_rate=0.01, save_strategy="no", use_cpu=True),
        train_dataset=rows,
        processing_class=tokenizer,
    )
    trainer.train()
    reader.names.update(trainer=trainer, tokenizer=tokenizer, train=train, test=test)
    yield
    assert reader.names["model"].accuracy.test > 0.9
    assert reader.names["job"].verdict == "passed"
    assert Path("without-them/model.safetensors").exists()


class Tabular(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(2, 3)
        self.out = nn.Linear(8, 2)

    def forward(self, x_cat, x_cont):
        return self.out(torch.cat([self.embedding(x_cat).flatten(1), x_cont], 1))


def own_models(reader):
    table = visits()[["dose", "stay", "readmitted"]].set_axis(["age", "income", "y"], axis=1)
    table = table.assign(town=["Lyon", "Bonn"] * 200, job=["clerk"] * 200 + ["baker"] * 200)
    steps = [(OrdinalEncoder(), ["town", "job"]), (StandardScaler(), ["age", "income"])]
    reader.names.update(net=Tabular(), table=reader.client.add_dataset(table, label="y"))
    reader.names["column_transformer"] = make_column_transformer(*steps).fit(table)
    yield
    assert reader.names["model"].status == "ready"


def proof(reader):
    job = forget_the_person(reader, add_visits(reader))
    certificate = reader.client.certificate(job)
    Path("certificate.json").write_text(certificate.model_dump_json())
    public_key = load_pem_public_key(reader.client.public_key().encode())
    reader.names.update(Envelope=Envelope, SSlibKey=SSlibKey, public_key=public_key)
    reader.names["certificate"] = certificate.model_dump()
    yield


def purge(reader):
    model = add_visits(reader)
    visits(500).drop(columns="part").to_csv("visits-q2.csv", index=False)
    unused = reader.client.upload("visits-q2.csv")
    reader.placeholders["DATASET_ID"] = lambda: model.dataset
    reader.placeholders["FILE_ID"] = lambda: unused.id
    yield
    assert [dataset.follows for dataset in reader.client.datasets()] == [model.dataset]


def strategies(reader):
    client = reader.client
    roles = {"label": "readmitted", "split": "part", "ignore": ["encounter_id", "patient_nbr"]}
    add_ensemble(reader, client.add_dataset(visits(), **roles))
    saved_models.text_folder("pretrained")
    training = {"epochs": 1, "init": "pretrained", "strategy": {"name": "sisa", "shards": 2}}
    model = client.add_model(
        None, add_messages(reader), architecture="huggingface", training=training
    )
    client.download(model, "after")
    reader.names.update(torch=torch, load_ensemble=load_ensemble)
    for name in ("AutoConfig", "AutoModelForSequenceClassification"):
        reader.names[name] = getattr(transformers, name)
    yield
    expected = load_ensemble("after.pt", network)(reader.names["x"]).exp()
    assert torch.allclose(reader.names["probabilities"], expected)


def tasks(reader):
    table = visits()[["dose", "stay", "patient_nbr"]].rename(columns={"patient_nbr": "patient"})
    table = table.assign(days=table["dose"] + table["stay"])
    table[:300].to_csv("visits.csv", index=False)
    table[300:].to_csv("test.csv", index=False)
    reader.names["net"] = network(outputs=1)
    yield
    assert reader.names["model"].metric == "mae"


def webhooks(reader):
    calls = receive_webhooks(reader)

    def cause_an_event():
        add_visits(reader)
        reader.names.update(until(lambda: calls)[0], secret=os.environ["SECRET"])

    reader.names["standardwebhooks"] = standardwebhooks
    reader.before["standardwebhooks"] = cause_an_event
    yield
    assert reader.names["event"]["type"] == "model.updated"


def your_own_training(reader):
    Path("messages.jsonl").write_text("\n".join(map(json.dumps, trainers.sentences())))
    file = trainers.write_trainers(reader.folder / "trainers.toml", tagger=trainers.TAGGER)
    with Server(reader.folder / "service", trainers=file) as server:
        reader.client = reader.names["client"] = server.client
        reader.connect_to(server.url)
        os.environ["UNLEARND_API_KEY"] = API_KEY
        yield
    assert reader.names["request"].status == "done"
    vocabulary = json.loads(Path("tagger/tagger.json").read_text())["vocabulary"]
    assert ("Name7" in vocabulary, "Name8" in vocabulary) == (False, True)
    assert "workers: 1" in reader.printed
    assert "token_accuracy 1.0000" in reader.printed
    assert "Trainer: tagger" in reader.printed
