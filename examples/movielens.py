"""Two recommenders from a team's own training code, on MovieLens. Then ten users leave.

Each download is compared with that code's own retrainings, by its error on the other users.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from common import connect, folders
from sklearn.preprocessing import LabelEncoder
from torch import nn

from unlearnd.client import input_from_ids, recipe_from_optimizer

EPOCHS, BATCH_SIZE, RETRAININGS = 10, 1024, 10

data, output = folders(__doc__)
ratings = pd.read_csv(data / "movielens/ratings.csv.gz")
random = np.random.default_rng(0)
tested = random.random(len(ratings)) < 0.2
train, test = ratings[~tested], ratings[tested]
users = {user: row for row, user in enumerate(ratings["userId"].unique())}
films = LabelEncoder().fit(ratings["movieId"])
leaving = random.choice(list(users), 10, replace=False)
staying, others = (rows[~rows["userId"].isin(leaving)] for rows in (train, test))


class Factorisation(nn.Module):
    def __init__(self, mean: float) -> None:
        super().__init__()
        self.users, self.films = nn.Embedding(len(users), 32), nn.Embedding(len(films.classes_), 32)
        self.user_bias = nn.Embedding(len(users), 1)
        self.film_bias = nn.Embedding(len(films.classes_), 1)
        self.register_buffer("mean", torch.tensor(mean))
        for table in (self.users, self.films):
            nn.init.normal_(table.weight, std=0.05)
        for table in (self.user_bias, self.film_bias):
            nn.init.zeros_(table.weight)

    def forward(self, user: torch.Tensor, item: torch.Tensor) -> torch.Tensor:
        biases = self.user_bias(user).squeeze() + self.film_bias(item).squeeze()
        return self.mean + biases + (self.users(user) * self.films(item)).sum(1)


class Neural(nn.Module):
    def __init__(self, mean: float) -> None:
        super().__init__()
        self.users, self.films = nn.Embedding(len(users), 32), nn.Embedding(len(films.classes_), 32)
        self.mlp = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 1))
        self.mean = nn.Parameter(torch.tensor(mean))
        for table in (self.users, self.films):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, user: torch.Tensor, item: torch.Tensor) -> torch.Tensor:
        return self.mean + self.mlp(torch.cat([self.users(user), self.films(item)], 1)).squeeze(1)


def tensors(rows: pd.DataFrame) -> list[torch.Tensor]:
    columns = (
        rows["userId"].map(users),
        films.transform(rows["movieId"]),
        rows["rating"].astype("f"),
    )
    return [torch.tensor(np.asarray(column)) for column in columns]


def fit(kind: type, rows: pd.DataFrame, seed: int) -> tuple[nn.Module, dict[str, object]]:
    """Trains as the team does, and gives the network with the recipe of that training."""
    torch.manual_seed(seed)
    user, item, rating = tensors(rows)
    net, loss = kind(rating.mean().item()), nn.MSELoss()
    optimizer = torch.optim.Adam(net.parameters(), lr=0.002, weight_decay=1e-4)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(rating)).split(BATCH_SIZE):
            optimizer.zero_grad()
            loss(net(user[batch], item[batch]), rating[batch]).backward()
            optimizer.step()
    recipe = recipe_from_optimizer(optimizer, epochs=EPOCHS, batch_size=BATCH_SIZE, loss=loss)
    return net.eval(), recipe


@torch.no_grad()
def rmse(net: nn.Module) -> float:
    user, item, rating = tensors(others)
    return (net(user, item) - rating).square().mean().sqrt().item()


with connect() as client:
    dataset = client.add_dataset(
        train, test_file=test, task="regression", label="rating", subject="userId"
    )
    ids = input_from_ids({"userId": users, "movieId": films})
    mean = float(train["rating"].mean())
    trained = [fit(kind, train, seed=0) for kind in (Factorisation, Neural)]
    models = [
        # With `build`, a retraining draws its first weights as the team's own code does.
        client.add_model(net, dataset, input=ids, training=recipe, build=partial(type(net), mean))
        for net, recipe in trained
    ]

    began = time.perf_counter()
    request = client.wait_for_request(client.add_request(leaving, purge=True))
    print(f"{request.status}, {request.guarantee}, purged, in {time.perf_counter() - began:.1f} s")

    for (net, _), model in zip(trained, map(client.model, models), strict=True):
        name, before = type(net).__name__, rmse(net)
        report = client.report(model.versions[-1].job)
        net.load_state_dict(torch.load(client.download(model, output / f"{name}.pt")))
        listed = model.input["columns"][0]["categories"]
        print(
            f"{name}: {report.verdict}, by {report.algorithm['name']} in "
            f"{report.seconds.unlearn:.1f} s, audited in {report.seconds.evaluate:.1f} s; "
            f"{listed.count(None)} of {len(listed)} users' places are empty"
        )
        began = time.perf_counter()
        own = np.array([rmse(fit(type(net), staying, n + 1)[0]) for n in range(RETRAININGS)])
        print(
            f"  RMSE on the others: upload {before:.4f}, download {rmse(net):.4f}; {RETRAININGS} "
            f"own retrainings {own.min():.4f} to {own.max():.4f} ({own.mean():.4f} ± "
            f"{own.std(ddof=1):.4f}), each in {(time.perf_counter() - began) / RETRAININGS:.1f} s"
        )
