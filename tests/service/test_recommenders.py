"""Recommenders over HTTP: from the owner's module to a purge, and back into the owner's code."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from tests.support import recommenders
from tests.support.marker import Marker
from tests.support.recommenders import RECIPE, USERS, Factorisation, Neural, fitted, rmse
from tests.support.server import Server
from tests.support.trainers import write_trainers
from unlearnd.client import Rejected, input_from_ids

RATINGS = recommenders.ratings()
INPUT = input_from_ids(recommenders.vocabularies(RATINGS))


def added(client, table=RATINGS, label="rating", **options):
    return client.add_dataset(
        table[["userId", "movieId", label, "part"]],
        task="regression" if label == "rating" else None,
        label=label,
        subject="userId",
        split="part",
        **options,
    )


def categories(client, model, column=0):
    return client.model(model).input["columns"][column]["categories"]


def removed(client, *people, **options):
    request = client.wait_for_request(client.add_request(people, **options))
    assert request.status == "done", request.attention
    return request


def loaded(client, model, net, folder):
    net.load_state_dict(torch.load(client.download(client.model(model), folder / "head.pt")))
    return net.eval()


def test_a_purged_user_is_nowhere_and_the_others_keep_their_positions(server, client, tmp_path):
    marker = Marker()
    table = recommenders.ratings(name=lambda n: marker.word if n == 3 else f"u{n}")
    others = table[table["user"] != 3]
    input = input_from_ids(recommenders.vocabularies(table))
    net = fitted(lambda: Factorisation(mean=float(table["rating"].mean())), table)
    dataset = added(client, table)
    model = client.add_model(net, dataset, input=input, training=RECIPE)
    # Its data never held the person, but its vocabulary does.
    later = client.add_model(
        None, added(client, others), architecture=net, input=input, training=RECIPE
    )
    assert dataset.warnings == model.warnings == []
    assert model.rmse.test == pytest.approx(rmse(net, table[table["part"] == "test"]))
    assert client.preview(model, {"subjects": [marker.word]}).retained_twins == 0

    assert removed(client, marker.word, purge=True).guarantee == "exact"

    again = client.add_model(None, dataset, architecture=net, input=input, training=RECIPE)
    expected = [None if n == 3 else f"u{n}" for n in range(USERS)]
    assert [categories(client, each) for each in (model, later, again)] == [expected] * 3
    assert marker.files_under(server.data_dir) == []
    removed(client, "u4")
    test = others[(others["part"] == "test") & (others["user"] != 4)]
    after = loaded(client, model, Factorisation(), tmp_path)
    assert rmse(after, test) < 1.1 * rmse(net, test)
    stay = others[(others["part"] == "train") & (others["user"] != 4)]
    assert after.mean.item() == pytest.approx(stay["rating"].mean(), abs=1e-6)


def test_clicks_with_ids_as_positions_need_no_input(client, tmp_path):
    table = RATINGS.assign(userId=RATINGS["user"], movieId=RATINGS["film"])
    net = fitted(Neural, table, "click")
    model = client.add_model(net, added(client, table, "click"), training=RECIPE)
    assert model.accuracy.test > 0.6

    removed(client, 3)

    after = loaded(client, model, Neural(), tmp_path)
    assert after.users.weight[3].abs().max() < net.users.weight[3].abs().max() / 2


def test_ids_that_are_no_positions_are_refused_by_their_cause(client):
    with pytest.raises(Rejected, match=r"'userId' as a number.*`categories`"):
        client.add_model(Factorisation(), added(client))
    from_one = RATINGS.assign(userId=USERS - abs(RATINGS["user"] - 30), movieId=RATINGS["film"])
    with pytest.raises(Rejected, match=r"beyond the model's embedding.*input_from_ids"):
        client.add_model(Factorisation(), added(client, from_one))


class Friends(nn.Module):
    def __init__(self):
        super().__init__()
        self.people = nn.Embedding(22, 4)

    def forward(self, person, friend):
        return (self.people(person) * self.people(friend)).sum(1)


def test_someone_who_only_shared_rows_with_a_purged_person_keeps_their_position(client):
    names = [f"member{n}" for n in range(22)]
    pairs = [(a, b) for a in range(20) for b in range(20) if a != b] + [(20, 21), (0, 20)]
    table = pd.DataFrame(
        [(names[a], names[b], (a + b) % 2) for a, b in pairs], columns=["person", "friend", "knows"]
    )
    dataset = client.add_dataset(table, label="knows", subject=["person", "friend"])
    model = client.add_model(
        None,
        dataset,
        architecture=Friends(),
        input=input_from_ids({"person": names, "friend": names}),
        training=RECIPE | {"lr": 0.1, "epochs": 40},
    )

    removed(client, "member20", purge=True)

    expected = [*names[:20], None, "member21"]
    assert [categories(client, model, column) for column in (0, 1)] == [expected] * 2


class Growing(Factorisation):
    def __init__(self, users=USERS):
        super().__init__()
        del self.mean
        self.mean = 3.5
        self.users, self.user_bias = nn.Embedding(users, 8), nn.Embedding(users, 1)


def test_a_warm_start_with_new_users_is_replayed_without_an_old_one(client, tmp_path):
    def two_months(first_users, population):
        first = RATINGS[RATINGS["user"].isin(first_users)]
        second = RATINGS[RATINGS["user"] >= 30]
        ids = {"userId": [f"u{n}" for n in range(50)], "movieId": 1000 + 7 * np.arange(160)}
        old = client.add_model(
            None,
            added(client, first, population=population),
            architecture=Growing(50),
            input=input_from_ids(ids),
            training=RECIPE,
        )
        return client.add_model(
            None,
            added(client, second, population=population),
            architecture=Growing(),
            input=INPUT,
            training=RECIPE | {"epochs": 2, "init": client.download(old, tmp_path / "old.pt")},
            replaces=old,
        )

    model = two_months(range(50), "viewers")
    before = loaded(client, model, Growing(), tmp_path)
    assert rmse(before, RATINGS[(RATINGS["user"] == 3) & (RATINGS["part"] == "train")]) < 0.7

    assert removed(client, "u3", population="viewers", purge=True).guarantee == "exact"

    never_had_them = two_months(set(range(50)) - {3}, "others")
    after, expected = (
        loaded(client, each, Growing(), tmp_path) for each in (model, never_had_them)
    )
    torch.testing.assert_close(after.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert categories(client, model)[2:5] == ["u2", None, "u4"]


@pytest.mark.thorough
def test_a_recommender_with_sparse_adam_goes_through_its_own_training_job(tmp_path):
    command = [sys.executable, str(Path(recommenders.__file__).with_name("sparse_trainer.py"))]
    trainers = write_trainers(tmp_path / "trainers.toml", sparse=command)
    with Server(tmp_path / "service", trainers=trainers) as server:
        client, net = server.client, fitted(Factorisation, RATINGS)
        model = client.add_model(net, added(client), input=INPUT, training={"trainer": "sparse"})

        assert removed(client, "u3", "u4", purge=True).guarantee == "exact"

        assert categories(client, model)[2:6] == ["u2", None, None, "u5"]
        after = loaded(client, model, Factorisation(), tmp_path)
        assert after.users.weight[3].abs().max() < net.users.weight[3].abs().max() / 2
