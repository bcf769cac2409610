"""Small models with their data, of each task and each way to describe a network."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from tests.support import own_models, samples
from tests.support.saved_models import messages, text_folder
from unlearnd.contracts.methods import ALGORITHMS
from unlearnd.graph.trace.describe import describe

ROWS, HELD_OUT = 64, 48
RECIPE = {"optimizer": "adam", "lr": 0.01, "epochs": 2, "batch_size": 32}
_SHORT = {"epochs": 1, "min_steps": 2, "max_retain_rows": 8, "batch_size": 32, "lr": 1e-4}
_SHORT |= {"block_size": 50, "burn_in": 2}


class Lstm(nn.Module):
    """It makes tensors of its own, which `forward` leaves on the CPU."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, 2, batch_first=True, dropout=0.5)
        self.hidden, self.out = nn.Linear(6, 6), nn.Linear(6, 4)

    def forward(self, x):
        start = torch.zeros(2, len(x), 6)
        steps, _ = self.lstm(x + torch.arange(4) / 4, (start, start))
        return self.out(self.hidden(steps[:, -1]).relu())


class PackedGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(20, 4, padding_idx=0), nn.GRU(4, 6, batch_first=True)
        self.out = nn.Linear(6, 4)

    def forward(self, tokens):
        lengths = (tokens != 0).sum(1).cpu()
        packed = pack_padded_sequence(self.embed(tokens), lengths, True, enforce_sorted=False)
        return self.out(self.gru(packed)[1][-1])


def _blobs(*shape, kind=lambda x: x):
    arrays = samples.blobs(ROWS, HELD_OUT, features=int(np.prod(shape)))
    return arrays | {key: kind(arrays[key].reshape(-1, *shape)) for key in ("x_train", "x_test")}


def _pictures(side, channels):
    return _blobs(side, side, channels, kind=lambda x: (128 + 20 * x).clip(0, 255).astype("u1"))


def _tokens():
    return _blobs(5, kind=lambda x: (10 + 2 * x).clip(1, 19).astype(np.int64))


@cache
def _graph(module, *shape):
    return describe(module(), shape, 4).model_dump(mode="json")


class Files(NamedTuple):
    train: Path
    options: dict
    test: Path | None = None
    pretrained: Path | None = None


@dataclass(frozen=True)
class Subject:
    arrays: Callable[[], dict] | None
    """None for texts."""
    architecture: Callable[[], dict]
    task: str = "classification"
    recipe: dict = field(default_factory=dict)
    takes_tokens: bool = False
    has_kernels: bool = False
    is_rowwise: bool = False

    def write(self, folder):
        """Person n is `folder.name` and n, so that no two tests' datasets share anyone."""
        people = [f"{folder.name}{n // 4}" for n in range(ROWS + HELD_OUT)]
        if self.arrays:
            arrays = self.arrays() | {"subject_train": people[:ROWS], "subject_test": people[ROWS:]}
            arrays["id_train"] = [f"{folder.name}-{n}" for n in range(ROWS)]
            return Files(samples.save(folder, arrays), {"task": self.task})
        lines = [",".join((*row, p)) for row, p in zip(messages(len(people)), people, strict=True)]
        for name, own in (("train.csv", lines[:ROWS]), ("test.csv", lines[ROWS:])):
            (folder / name).write_text("\n".join(["mood,text,who", *own]))
        text_folder(folder / "bert")
        archive = Path(shutil.make_archive(folder / "bert", "zip", folder / "bert"))
        columns = {"label": "mood", "text": "text", "subject": "who"}
        return Files(folder / "train.csv", columns, folder / "test.csv", archive)

    def methods(self):
        """Gives the shortest settings of each method that suits the model, by its name."""
        lacking = {"input_gradients"} if self.takes_tokens else set()
        lacking |= set() if self.has_kernels else {"convolutions"}
        lacking |= set() if self.is_rowwise else {"plain_sgd"}
        lacking |= set() if self.arrays else {"decay_to_init"}  # its start is a whole folder
        return {
            name: kind(**{key: value for key, value in _SHORT.items() if key in kind.model_fields})
            for name, kind in ALGORITHMS.items()
            if name != "auto" and kind.suits(self.task) and not lacking & set(kind.needs)
        }


_MLP = {"name": "mlp", "hidden": [8, 8], "batch_norm": True}.copy
_CNN = [
    {"type": "Conv2d", "in_channels": 3, "out_channels": 4, "kernel_size": 3},
    {"type": "BatchNorm2d", "num_features": 4},
    {"type": "ReLU"},
    {"type": "Conv2d", "in_channels": 4, "out_channels": 4, "kernel_size": 2},
    {"type": "Flatten"},
    {"type": "Linear", "in_features": 36, "out_features": 4},
]
SUBJECTS = {
    "mlp": Subject(partial(_blobs, 8), _MLP),
    "regression": Subject(partial(samples.numbers, ROWS, HELD_OUT, 8), _MLP, "regression"),
    "multilabel": Subject(partial(samples.labels, ROWS, HELD_OUT, 8), _MLP, "multilabel"),
    "cnn": Subject(
        partial(_pictures, 6, 3),
        {"name": "sequential", "layers": _CNN}.copy,
        recipe={"augment": ["crop", "flip"], "class_weights": [1, 2, 1, 1], "optimizer": "muon"},
        has_kernels=True,
    ),
    "lstm": Subject(partial(_blobs, 2, 4), partial(_graph, Lstm, 2, 4)),
    "gru": Subject(_tokens, partial(_graph, PackedGru, 5), takes_tokens=True, is_rowwise=True),
    "attention": Subject(
        partial(_pictures, 8, 1), partial(_graph, own_models.HandwrittenAttention, 1, 8, 8)
    ),
    "aliasing": Subject(partial(_blobs, 8), partial(_graph, own_models.Aliasing, 8)),
    "bert": Subject(None, {"name": "huggingface"}.copy, takes_tokens=True),
}


def subjects(*usual):
    """Lists all subjects' names, to parametrise a test. The others run only with --thorough."""
    return [n if n in usual else pytest.param(n, marks=pytest.mark.thorough) for n in SUBJECTS]
