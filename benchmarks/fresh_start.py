"""Compares trainings from `embedding_std: auto` with those from a small scale and from torch's.

python -m benchmarks.fresh_start DATA, a folder with movielens/ratings.csv.gz and
SMSSpamCollection.tsv. It prints the held-out AUC.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows
from unlearnd.graph.trace.describe import describe

USERS, FILMS, WORDS, LENGTH, WIDTH = 610, 9724, 4096, 16, 16


class Factors(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.films = nn.Embedding(USERS, WIDTH), nn.Embedding(FILMS, WIDTH)
        self.biases, self.head = nn.Embedding(FILMS, 1), nn.Linear(1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        products = (self.users(x[:, 0]) * self.films(x[:, 1])).sum(1, keepdim=True)
        return products + self.head(self.biases(x[:, 1]))


class Neural(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.films = nn.Embedding(USERS, WIDTH), nn.Embedding(FILMS, WIDTH)
        self.top = nn.Sequential(nn.Linear(2 * WIDTH, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.top(torch.cat([self.users(x[:, 0]), self.films(x[:, 1])], 1))


class Positions(nn.Module):
    """Adds a fixed position encoding to its words, as a transformer does."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.layer = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 32)
        self.head = nn.Linear(32, 1)
        angles = torch.arange(LENGTH)[:, None] / 100 ** (torch.arange(WIDTH) / WIDTH)
        self.register_buffer("places", angles.sin(), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.layer(self.words(x) + self.places).relu().mean(1))


def ratings(data: Path) -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(data / "movielens/ratings.csv.gz")
    x = np.stack([pd.factorize(table[name])[0] for name in ("userId", "movieId")], axis=1)
    return x, (table["rating"] >= 4).to_numpy(np.int64)


def messages(data: Path) -> tuple[np.ndarray, np.ndarray]:
    text = (data / "SMSSpamCollection.tsv").read_text("utf-8")
    lines = [line.split("\t", 1) for line in text.strip().split("\n")]
    words = [(message.lower().split() + [""] * LENGTH)[:LENGTH] for _, message in lines]
    x = np.array([[zlib.crc32(word.encode()) % WORDS for word in row] for row in words])
    return x, np.array([label == "spam" for label, _ in lines], np.int64)


ADAM, SGD = {"optimizer": "adam", "lr": 1e-3}, {"optimizer": "sgd", "lr": 0.05}
STDS = ("auto", 0.03, 1)
CASES = [
    (Factors, ratings, ADAM | {"epochs": 3, "batch_size": 256}),
    (Factors, ratings, SGD | {"epochs": 3, "batch_size": 256, "lr": 0.5}),
    (Neural, ratings, ADAM | {"epochs": 3, "batch_size": 256}),
    (Neural, ratings, SGD | {"epochs": 3, "batch_size": 256}),
    (Positions, messages, ADAM | {"epochs": 8}),
    (Positions, messages, SGD | {"epochs": 8}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    print("network, optimiser, AUC from", STDS)
    for network, read, settings in CASES:
        x, y = read(data)
        order = np.random.default_rng(0).permutation(len(y))
        rows, test = (Rows(x, y, part) for part in np.split(order, [len(y) * 4 // 5]))
        graph, scores = describe(network(), x.shape[1:], 2), []
        for std in STDS:
            recipe = Recipe(**settings, embedding_std=std)
            with seeded(1):
                model = ModelFactory(graph, Preprocessing(), x.shape[1:], 2, recipe).fresh()
                train(model, rows, recipe)
            scores.append(f"{roc_auc_score(test.labels, predict(model, test)[:, 1]):.3f}")
        print(network.__name__, recipe.optimizer, *scores, flush=True)


if __name__ == "__main__":
    main()
