"""Made-up ratings, and recommenders as people write them."""

import numpy as np
import pandas as pd
import torch
from torch import nn

USERS, FILMS, COMMON_FILMS = 60, 160, 100
RECIPE = {"lr": 0.03, "epochs": 12, "batch_size": 256}


def ratings(each=50, name="u{}".format):
    """Each user rates common films by taste, and one film that nobody else has seen."""
    random = np.random.default_rng(0)
    tastes, traits = random.normal(size=(USERS, 2)), random.normal(size=(FILMS, 2))
    user = np.repeat(np.arange(USERS), each)
    chosen = [
        [COMMON_FILMS + n, *random.permutation(COMMON_FILMS)[: each - 1]] for n in range(USERS)
    ]
    film = np.concatenate(chosen)
    rating = 3.5 + (tastes[user] * traits[film]).sum(1) / 2 + random.normal(size=len(user)) / 2
    return pd.DataFrame(
        {
            "userId": list(map(name, user)),
            "movieId": 1000 + 7 * film,
            "rating": rating.round(1),
            "click": (rating > 3.5).astype(int),
            "part": np.where(np.arange(len(user)) % each % 4 == 3, "test", "train"),
            "user": user,
            "film": film,
        }
    )


def vocabularies(table):
    return {
        "userId": dict(zip(table["userId"], table["user"], strict=True)),
        "movieId": 1000 + 7 * np.arange(FILMS),
    }


class Factorisation(nn.Module):
    def __init__(self, width=8, mean=3.5):
        super().__init__()
        self.users = nn.Embedding(USERS, width)
        self.items = nn.Embedding(FILMS, width)
        self.user_bias, self.item_bias = nn.Embedding(USERS, 1), nn.Embedding(FILMS, 1)
        self.register_buffer("mean", torch.tensor(mean))
        for table in self.children():
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, user, item):
        biases = self.user_bias(user).squeeze() + self.item_bias(item).squeeze()
        return self.mean + biases + (self.users(user) * self.items(item)).sum(-1)


class Neural(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, 8), nn.Embedding(FILMS, 8)
        self.mlp = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, user_ids, item_ids):
        return self.mlp(torch.cat([self.users(user_ids), self.items(item_ids)], 1)).view(-1)


def fitted(build, table, label="rating", steps=100):
    torch.manual_seed(0)
    net, rows = build(), table[table["part"] == "train"]
    user, film, y = (torch.tensor(rows[name].to_numpy()) for name in ("user", "film", label))
    loss = nn.MSELoss() if label == "rating" else nn.BCELoss()
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(net(user, film), y.float()).backward()
        optimizer.step()
    return net.eval()


@torch.no_grad()
def rmse(net, rows):
    user, film, y = (torch.tensor(rows[name].to_numpy()) for name in ("user", "film", "rating"))
    return float((net(user, film) - y).square().mean().sqrt())
