"""A service whose models' weights show whom they have learnt from.

Each witness has an input of their own, which is 0 in everyone else's rows. Only their rows give its
weights a gradient, so training on them moves those far, and no later training moves them back.
"""

import io
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import safetensors.torch
import torch

from tests.support import trainers
from tests.support.people import Office
from tests.support.samples import QUICK
from unlearnd.contracts.proof import Certificate
from unlearnd.proof.statement import Statement

WITNESSES = ("ada", "ben", "cyd")
_INPUTS = 2 + len(WITNESSES)
NETWORK = {
    "name": "sequential",
    "layers": [{"type": "Linear", "in_features": _INPUTS, "out_features": 2}],
}
RECIPE = {"optimizer": "adam", "lr": 0.4, "epochs": 4, "batch_size": 64}
TRAINER = {"trainer": "linear", "arguments": {"signs": True}}
_UNTRAINED = 2 / _INPUTS**0.5  # the widest gap between two weights of a fresh layer


def arrays(witnesses=WITNESSES, seed=0):
    """Twelve other people to train on, six to test on, and two rows of each of these witnesses."""
    random = np.random.default_rng(seed)
    labels = np.arange(36) % 2
    inputs = np.zeros((36, _INPUTS), np.float32)
    inputs[:, :2] = 4 * labels[:, None] - 2 + random.normal(size=(36, 2)) / 2
    people = np.array([f"p{n // 2}" for n in range(36)])
    own = np.repeat(sorted(witnesses), 2).astype(str)
    own_inputs = np.eye(_INPUTS, dtype=np.float32)[[2 + WITNESSES.index(name) for name in own]]
    return {
        "x_train": np.concatenate([inputs[:24], own_inputs]),
        "y_train": np.concatenate([labels[:24], np.ones(len(own), int)]),
        "subject_train": np.concatenate([people[:24], own]),
        "id_train": np.array([*map(str, range(24)), *(f"{n}{at % 2}" for at, n in enumerate(own))]),
        "x_test": inputs[24:],
        "y_test": labels[24:],
        "subject_test": people[24:],
        "id_test": np.arange(24, 36).astype(str),
    }


def train(witnesses=WITNESSES, start=None, seed=0):
    """Trains weights as their owner would, outside the service."""
    rows = arrays(witnesses)
    random = torch.Generator().manual_seed(seed)
    shapes = {"0.weight": (2, _INPUTS), "0.bias": (2,)}
    start = start or {key: torch.rand(shape, generator=random) / 4 for key, shape in shapes.items()}
    weights = {key: start[key].float().clone().requires_grad_() for key in shapes}
    for _ in range(3):
        logits = torch.from_numpy(rows["x_train"]) @ weights["0.weight"].T + weights["0.bias"]
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(rows["y_train"]))
        gradients = torch.autograd.grad(loss, list(weights.values()))
        for tensor, gradient in zip(weights.values(), gradients, strict=True):
            tensor.data -= gradient.sign() * (0.4 + torch.rand(tensor.shape, generator=random) / 5)
    return {key: tensor.detach() for key, tensor in weights.items()}


def shown(weights):
    """Returns the witnesses whom these weights have learnt from."""
    gaps = (weights["0.weight"][1] - weights["0.weight"][0])[2:]
    return {name for name, gap in zip(WITNESSES, gaps, strict=True) if gap > _UNTRAINED}


def read(content):
    """Reads a download, which has the keys of its model's upload."""
    return {k.removeprefix("module."): v for k, v in safetensors.torch.load(content).items()}


def _pickled(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


FORMATS = {
    "safetensors": safetensors.torch.save,
    "pt": _pickled,
    "other keys": lambda weights: _pickled({f"module.{k}": v for k, v in weights.items()}),
    "wrapped": lambda weights: _pickled({"epoch": 3, "state_dict": weights}),
    "float16": lambda weights: _pickled({k: v.half() for k, v in weights.items()}),
    "bfloat16": lambda weights: _pickled({k: v.bfloat16() for k, v in weights.items()}),
}


def statement_of(certificate):
    return Statement.unverified(Certificate.model_validate(certificate))


def _copy_database(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


class Owner(Office):
    """An in-process service, with the calls that the owner of such models makes."""

    def __init__(self, folder, monkeypatch, portal):
        file = trainers.write_trainers(folder / "trainers.toml", linear=trainers.LINEAR)
        super().__init__(folder, monkeypatch, trainers=file)
        self.http.portal = portal  # or the client would start an event loop for each call
        self.get("/models")  # the first call stores the API key
        _copy_database(self.settings.data_dir / "unlearnd.sqlite3", folder / "empty.sqlite3")

    def reset(self):
        """Goes back to the empty state, which is quicker than making another service."""
        _copy_database(self.folder / "empty.sqlite3", self.settings.data_dir / "unlearnd.sqlite3")
        for folder in self.settings.data_dir.glob("store/*/*"):
            shutil.rmtree(folder)

    def dataset(self, witnesses=WITNESSES, seed=0, population="people", ids=None):
        """Adds a dataset. `ids` gives some witnesses another id than their name."""
        rows = arrays(witnesses, seed)
        rows["subject_train"] = np.array([(ids or {}).get(n, n) for n in rows["subject_train"]])
        return self.add_dataset(rows, population=population)

    def upload(self, weights, format="pt"):
        return self.http.post("/files", content=FORMATS[format](weights)).json()["id"]

    def try_model(self, dataset, weights=None, init=None, format="pt", **options):
        """Uploads `weights`, or else has the service train. Returns the model, ready or not."""
        recipe = RECIPE | ({"init": self.upload(init, format)} if init else {})
        body = {"name": "m", "dataset": dataset, "architecture": NETWORK, "training": recipe}
        checkpoint = weights and self.upload(weights, format)
        return self.run("/models", **body | options, checkpoint=checkpoint)

    def model(self, *arguments, **options):
        model = self.try_model(*arguments, **options)
        assert model["status"] == "ready", model["error"]
        return model["id"]

    def head_bytes(self, model):
        reply = self.http.get(f"/models/{model}/checkpoint", params={"format": "safetensors"})
        return reply.raise_for_status().content

    def head(self, model):
        return read(self.head_bytes(model))

    def now(self):
        """Returns the time to attest."""
        return self.post("/exclusions/check", subjects=WITNESSES)["as_of"]

    def promote(self, model, subject, weights, **options):
        body = {"forget": {"subjects": [subject]}, "checkpoint": self.upload(weights)}
        return self.run("/audits", model=model, promote=True, **body, **options)

    def unlearn_roughly(self, model, subject):
        """Makes a version that a witness has left without the guarantee of a retraining."""
        job = self.run("/unlearn", model=model, forget={"subjects": [subject]}, algorithm=QUICK)
        assert job["version"], job

    def outcome_in(self, model, subject):
        """Returns a lookup's entry for the model, if it has one."""
        return next((m for m in self.person(subject)["models"] if m["model"] == model), None)

    def certificates(self, request):
        """Returns the statements of a request, newest first."""
        return list(map(statement_of, self.get(f"/requests/{request['id']}/certificates")["items"]))

    def stored_files(self):
        return [path for path in self.settings.data_dir.glob("store/**/*") if path.is_file()]
