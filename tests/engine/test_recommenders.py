"""Models that read whose row it is: what a removal resets, and what its audit compares."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import recommenders
from tests.support.recommenders import COMMON_FILMS, FILMS, USERS, Factorisation, Neural
from unlearnd.client import input_from_ids
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.methods import ALGORITHMS
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.features.encoding import encoded
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.data.selection.rules import select
from unlearnd.engine.audit import Auditor
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.offsets import with_offsets
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.tasks import task_named
from unlearnd.engine.training.exclusive import exclusive_weights
from unlearnd.graph.trace.describe import describe
from unlearnd.graph.trace.inputs import Argument, required_arguments

RATINGS = recommenders.ratings()
BY_IDS = Preprocessing.model_validate(input_from_ids(recommenders.vocabularies(RATINGS)))
BY_POSITIONS = Preprocessing(columns=["user", "film"])


class Upload:
    def __init__(self, folder, net, label="rating", table=RATINGS, steps=BY_IDS):
        table.to_csv(folder / "ratings.csv", index=False)
        task = "regression" if label == "rating" else "classification"
        options = ReadOptions(task=task, label=label, subject="userId", split="part")
        stored = prepare_dataset(folder / "ratings.csv", folder / "prepared", options)
        self.data = encoded(stored, steps.columns)
        names, classes = required_arguments(net), len(stored.summary.classes)
        arguments = [Argument(name, [n], (), (True,)) for n, name in enumerate(names)]
        shape = tuple(self.data.summary.input_shape)
        graph = describe(net, shape, classes, arguments if len(names) > 1 else [])
        recipe = Recipe(**recommenders.RECIPE)
        self.factory = ModelFactory(graph, steps, shape, classes, recipe, task=task_named(task))
        self.model = self.factory.blank()
        self.model.network.load_state_dict(net.state_dict())

    def auditor(self, *users):
        rule = ForgetRule(subjects=[f"u{n}" for n in users])
        partition = partition_rows(self.data, select(self.data, rule).rows)
        return Auditor(self.data, partition, self.factory, self.model)


@pytest.fixture(scope="module")
def factorisation(tmp_path_factory):
    return Upload(tmp_path_factory.mktemp("mf"), recommenders.fitted(Factorisation, RATINGS))


@pytest.fixture(scope="module")
def neural(tmp_path_factory):
    net = recommenders.fitted(Neural, RATINGS, "click")
    return Upload(tmp_path_factory.mktemp("ncf"), net, "click")


def rows_of(masks):
    return {
        name: mask.reshape(len(mask), -1).any(1).nonzero()[:, 0].tolist()
        for name, mask in masks.items()
    }


class Loose(nn.Module):
    """Its tables are plain parameters, and the clamp leaves its output without any gradient."""

    def __init__(self):
        super().__init__()
        self.p, self.q = nn.Parameter(torch.rand(USERS, 3)), nn.Parameter(torch.rand(FILMS, 3))

    def forward(self, x):
        users = nn.functional.normalize(self.p)[x[:, 0].long()]
        return (users * self.q[x[:, 1].long()]).sum(1).clamp(4, 5)


def test_exclusive_weights_are_found_however_a_table_is_read(tmp_path):
    auditor = Upload(tmp_path, Loose(), steps=BY_POSITIONS).auditor(3, 8)
    inputs = auditor.inputs

    assert inputs.reads_subjects  # though it takes a copy of the subject
    found = exclusive_weights(auditor.original.model, inputs.forget, inputs.retain)
    assert rows_of(found) == {"p": [3, 8], "q": [COMMON_FILMS + 3, COMMON_FILMS + 8]}


def test_a_one_hot_user_has_a_column_of_the_first_layer(tmp_path):
    steps = Preprocessing(
        columns=[{"name": "userId", "categories": RATINGS["userId"].unique().tolist()}]
    )
    net = nn.Sequential(nn.Linear(USERS, 4), nn.Tanh(), nn.Linear(4, 1))
    auditor = Upload(tmp_path, net, steps=steps).auditor(3)

    found = exclusive_weights(auditor.original.model, auditor.inputs.forget, auditor.inputs.retain)
    assert rows_of({name: mask.T for name, mask in found.items()}) == {"0.weight": [3]}


def test_a_model_of_films_alone_reads_no_subject(tmp_path):
    net = nn.Sequential(nn.Embedding(FILMS, 1), nn.Flatten())
    upload = Upload(tmp_path, net, steps=Preprocessing(columns=["film"]))
    assert not upload.auditor(3).inputs.reads_subjects


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        ("factorisation", "finetune", {}),
        ("factorisation", "negative_gradient", {}),
        ("factorisation", "restart_top", {"min_steps": 5}),
        ("neural", "restart_top", {"layer": "mlp", "min_steps": 5}),
        ("neural", "shrink_perturb", {"epochs": 1}),
        ("neural", "distill", {"min_steps": 5}),
    ],
)
def test_no_method_leaves_anything_of_a_persons_rows(request, kind, name, settings):
    upload = request.getfixturevalue(kind)
    inputs, marked = upload.auditor(3).inputs, copy.deepcopy(upload.model)
    own = {"users.weight": 3, "items.weight": COMMON_FILMS + 3}
    for key, row in own.items():
        marked.network.get_parameter(key).data[row] += 1

    results = [
        apply_method(model, inputs, ALGORITHMS[name](**settings))[0].network.state_dict()
        for model in (upload.model, marked)
    ]
    for key, row in own.items():
        assert torch.equal(results[0][key][row], results[1][key][row])


def outcomes(findings):
    return {check.name: check.outcome for check in findings.checks}


def test_resetting_the_users_alone_fails_since_the_films_give_them_back(tmp_path):
    net = recommenders.fitted(lambda: Factorisation(width=32), RATINGS)
    auditor = Upload(tmp_path, net).auditor(*range(20))
    reset = copy.deepcopy(auditor.original.model)
    for table in (reset.network.users, reset.network.user_bias):
        table.weight.data[:20] = 0

    found = auditor.findings(auditor.predictions_of(reset))
    assert outcomes(found)["attack_confidence"] != "failed"
    assert (found.verdict, outcomes(found)["attack_finetune"]) == ("failed", "failed")


def test_a_file_that_keeps_a_users_row_fails_its_audit(factorisation):
    tuned = copy.deepcopy(factorisation.model)
    tuned.network.users.weight.data[4:] *= 0.999
    outcome = UnlearningRun(factorisation.auditor(3)).audit(tuned).outcome
    assert (outcome.verdict, outcomes(outcome)["unused_weights"]) == ("failed", "failed")


@pytest.mark.parametrize("has_held_out_rows", [True, False])
def test_no_check_takes_a_retraining_for_having_forgotten_too_hard(tmp_path, has_held_out_rows):
    table = recommenders.ratings(each=100)
    if not has_held_out_rows:
        table.loc[table["user"] == 3, "part"] = "train"
    net = recommenders.fitted(Factorisation, table)
    auditor = Upload(tmp_path, net, table=table).auditor(3)
    retrained = copy.deepcopy(auditor.original.model)
    without = recommenders.fitted(Factorisation, table[table["user"] != 3])
    retrained.network.load_state_dict(without.state_dict())

    found = auditor.findings(auditor.predictions_of(retrained))
    assert "failed" not in outcomes(found).values()
    compared = auditor.context.compare(auditor.context.partition.forget).index
    assert set(table["user"].to_numpy()[compared]) == ({3} if has_held_out_rows else set())
    if not has_held_out_rows:
        assert found.verdict == "inconclusive"
        assert "no held-out rows" in found.reason


class Habit(nn.Module):
    def __init__(self, score, **options):
        super().__init__()
        self.users, self.items = nn.Embedding(9, 4, **options), nn.Embedding(9, 4, **options)
        self.score = score

    def forward(self, user, item):
        return self.score(self, user, item)


def dot(net, user, item):
    return torch.linalg.vecdot(net.users(user), net.items(item))


@pytest.mark.parametrize(
    "net",
    [
        Habit(dot, sparse=True),
        Habit(dot, max_norm=1.0, scale_grad_by_freq=True),
        Habit(lambda net, user, item: dot(net, user.long(), item.long())),
    ],
)
def test_tables_are_traced_as_people_write_them(net):
    arguments = [Argument(name, [n], (), (False, True)) for n, name in enumerate(("user", "item"))]
    graph, x = describe(net, (2,), 1, arguments), torch.tensor([[8, 0], [3, 5]])
    model = ModelFactory(graph, Preprocessing(), (2,), 1, task=task_named("regression")).blank()
    model.network.load_state_dict(net.state_dict())
    torch.testing.assert_close(model(x)[:, 0], net(*x.T))


def test_a_table_that_has_grown_since_its_init_keeps_the_old_rows(factorisation, tmp_path):
    old = {key: rows.data[:50].clone() for key, rows in Factorisation().named_parameters()}
    torch.save(old, tmp_path / "init.pt")
    fresh = replace(factorisation.factory, pretrained=tmp_path / "init.pt").fresh()
    assert torch.equal(fresh.network.users.weight[:50], old["users.weight"])
    assert fresh.network.users.weight[50:].all()


class Offsets(nn.Module):
    def __init__(self, mean):
        super().__init__()
        self.mu = nn.Parameter(torch.tensor(mean - 0.1))
        self.b_u, self.gain = nn.Parameter(torch.rand(USERS)), nn.Parameter(torch.rand(FILMS))
        self.register_buffer("average", torch.tensor([mean]))
        self.register_buffer("lowest", torch.tensor(0.5))

    def forward(self, user, item):
        return (self.mu + self.b_u[user]) * self.gain[item] + self.average + self.lowest


def test_a_fresh_start_has_the_mean_of_the_rows_that_stay(tmp_path):
    train = RATINGS[RATINGS["part"] == "train"]
    net = Offsets(float(train["rating"].mean()))
    upload = Upload(tmp_path, net)
    trained_on = np.flatnonzero(upload.data.train)
    graph = with_offsets(upload.factory.architecture, upload.data, trained_on, net.state_dict)
    upload.factory = replace(upload.factory, architecture=graph)

    fresh = upload.auditor(3).inputs.factory.fresh().network
    mean = pytest.approx(train[train["user"] != 3]["rating"].mean(), abs=1e-6)
    assert (fresh.mu.item(), fresh.average.item()) == (mean, mean)
    assert (fresh.b_u.unique().tolist(), fresh.gain.unique().tolist()) == ([0], [1])
    assert graph.kept_buffers == ["lowest"]


@pytest.mark.parametrize(("shift", "outcome"), [(0.2, "passed"), (1.5, "failed")])
def test_clicks_may_shift_as_between_two_trainings_and_no_further(tmp_path, shift, outcome):
    table = recommenders.ratings(each=100)
    net = recommenders.fitted(Neural, table, "click", steps=12)  # many rows lie near the boundary
    auditor = Upload(tmp_path, net, "click", table).auditor(3)
    shifted = copy.deepcopy(auditor.original.model)
    shifted.network.get_parameter("mlp.2.bias").data += shift

    found = auditor.utility_findings(auditor.predictions_of(shifted))
    assert outcomes(found)["utility_worst_class"] == outcome
