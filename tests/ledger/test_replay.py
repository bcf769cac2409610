"""A request replays a chain of warm starts, from the last ancestor that lacks the person."""

import pytest

from tests.support import samples
from tests.support.witnesses import RECIPE, read, shown, train
from unlearnd.core.ledger.levels import Level
from unlearnd.core.models import strategies
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.payloads.deletions import Unlearn
from unlearnd_worker.payloads.models import PrepareModel


@pytest.fixture
def trainings(owner, monkeypatch):
    """Gains an entry for each training."""
    compute, seen = Attempt.compute, []

    def counted(attempt, payload, result):
        if isinstance(payload, PrepareModel | Unlearn):
            seen.append(payload)
        return compute(attempt, payload, result)

    monkeypatch.setattr(Attempt, "compute", counted)
    return seen


def chain(owner, weeks, arrivals, population="people"):
    """Has the service train each week's model from the last, which it replaces.

    `arrivals` gives the week from which a witness is in the data.
    """
    models = []
    for week in range(1, weeks + 1):
        present = {name for name, since in arrivals.items() if since <= week}
        dataset = owner.dataset(present, seed=week, population=population)
        recipe = dict(RECIPE)
        options = {"seed": week}
        if models:
            recipe |= {"init": owner.upload(owner.head(models[-1]))}
            options["replaces"] = models[-1]
        models.append(owner.model(dataset, training=recipe, **options))
    return models


def test_someone_who_arrived_in_week_11_of_12_leaves_for_two_trainings(owner, trainings):
    *_, head = chain(owner, 12, {"ada": 11, "ben": 1})
    assert shown(owner.head(head)) == {"ada", "ben"}
    trainings.clear()

    request = owner.ask("ada")

    assert (request["status"], request["guarantee"], len(trainings)) == ("done", "exact", 2)
    *_, without_ada = chain(owner, 12, {"ben": 1}, population="others")
    assert owner.head_bytes(head) == owner.head_bytes(without_ada)


def test_kept_stages_make_the_next_request_cheaper(owner, trainings):
    *_, head = chain(owner, 4, {"ada": 1, "ben": 3, "cyd": 4})
    costs = []
    for subject in ("ada", "cyd", "ben"):
        trainings.clear()
        assert owner.ask(subject)["status"] == "done"
        costs.append(len(trainings))

    assert costs == [4, 1, 2]
    *_, without_them = chain(owner, 4, {}, population="others")
    assert owner.head_bytes(head) == owner.head_bytes(without_them)


def test_a_purge_destroys_each_ancestor_init_and_stage_that_holds_the_person(owner):
    def stored(subject):
        files = (path for path in owner.stored_files() if path.name == "model.safetensors")
        return [path for path in files if subject in shown(read(path.read_bytes()))]

    *_, head = models = chain(owner, 4, {"ada": 1, "ben": 2, "cyd": 1})
    inits = [owner.get(f"/models/{id}")["training"]["init"] for id in models[1:]]
    owner.ask("ada")
    assert sum("stages" in path.parts for path in stored("ben")) == 2

    assert owner.ask("ben", purge=True)["status"] == "done"

    assert stored("ben") == []
    is_stored = [any(id in str(path) for path in owner.stored_files()) for id in inits]
    assert is_stored[1:] == [False, False]
    assert owner.ask("cyd", purge=True)["status"] == "done"
    assert stored("cyd") == []
    assert shown(owner.head(head)) == set()


@pytest.mark.parametrize("gap", ["no recipe", "deleted"])
def test_a_chain_with_a_gap_needs_attention_and_names_the_ancestor(owner, gap):
    weights = train({"ada"})
    options = {"training": None} if gap == "no recipe" else {}
    first = owner.model(owner.dataset({"ada"}), weights, **options)
    later = owner.dataset(())
    second = owner.model(later, init=weights, replaces=first)
    head = owner.model(later, init=owner.head(second), replaces=second)
    if gap == "deleted":
        owner.http.delete(f"/models/{first}").raise_for_status()

    request = owner.ask("ada")

    assert [(each["code"], each["model"]) for each in request["attention"]] == [
        ("inherited", first)
    ]
    assert owner.outcome_in(head, "ada")["outcome"] == "pending"
    if gap == "no recipe":
        owner.http.patch(f"/models/{first}", json={"training": RECIPE}).raise_for_status()
        assert owner.again(request)["status"] == "done"
        assert shown(owner.head(head)) == set()


def test_a_first_training_from_an_init_that_holds_someone_excluded_is_refused(owner):
    first = owner.model(owner.dataset())
    old = owner.head(first)
    owner.ask("ada")
    later = owner.dataset({"ben"})

    refused = owner.try_model(later, init=old)

    assert refused["status"] == "rejected"
    assert f"`training.init` is version 1 of {first}" in refused["error"]
    assert shown(owner.head(owner.model(later, init=owner.head(first)))) == {"ben", "cyd"}


@pytest.mark.parametrize(
    "strategy", [{"name": "layered"}, {"name": "sisa", "shards": 2}], ids=lambda each: each["name"]
)
def test_a_head_with_a_strategy_keeps_no_state_from_its_old_start(owner, strategy):
    def warm_started(present, population):
        first = owner.model(owner.dataset(present, population=population), architecture=samples.MLP)
        recipe = RECIPE | {"init": owner.upload(owner.head(first)), "strategy": strategy}
        later = owner.dataset({"ben"}, seed=1, population=population)
        return owner.model(later, architecture=samples.MLP, training=recipe, replaces=first)

    head = warm_started({"ada", "ben"}, "people")
    before = owner.head_bytes(head)

    request = owner.ask("ada")

    assert (request["status"], request["guarantee"]) == ("done", "exact")
    assert before != owner.head_bytes(head) == owner.head_bytes(warm_started({"ben"}, "others"))


def test_a_later_retraining_does_not_go_back_to_a_start_that_forgot_less_surely(owner):
    first = owner.model(owner.dataset({"ada"}))
    owner.unlearn_roughly(first, "ada")
    head = owner.model(owner.dataset({"ben"}), init=owner.head(first), replaces=first)
    assert owner.ask("ada")["status"] == "done"

    assert owner.ask("ben")["status"] == "done"

    assert shown(owner.head(head)) == set()
    assert owner.outcome_in(head, "ada")["policy_met"] == "exact"


def test_a_replay_that_cannot_be_exact_ends(owner, monkeypatch, trainings):
    monkeypatch.setattr(strategies, "level_of_training", lambda model: Level.WEIGHTS)
    *_, head = chain(owner, 2, {"ada": 1})
    trainings.clear()

    request = owner.ask("ada")

    assert (request["status"], len(trainings)) == ("needs_attention", 2)
    assert owner.outcome_in(head, "ada")["policy_met"] == "weights"


def test_a_rounded_copy_without_a_recipe_is_replayed_by_its_original(owner):
    dataset = owner.dataset()
    weights = owner.head(owner.model(dataset))
    copy = owner.model(dataset, weights, format="float16", training=None)
    child = owner.model(dataset, init=weights, format="float16", replaces=copy)

    request = owner.ask("ada")

    assert (request["status"], request["guarantee"]) == ("done", "exact")
    assert shown(owner.head(child)) == {"ben", "cyd"}


def test_a_request_needs_no_population_once_the_only_dataset_is_deleted(owner):
    model = owner.model(dataset := owner.dataset())
    for url in (f"/models/{model}", f"/datasets/{dataset}"):
        owner.http.delete(url).raise_for_status()

    request = owner.ask("ada")

    assert (request["status"], request["population"]) == ("done", "people")
    assert [(each["model"], each["outcome"]) for each in request["models"]] == [(model, "deleted")]


def test_a_retraining_for_someone_who_is_only_inherited_is_judged_and_names_its_version(owner):
    parent = owner.model(owner.dataset({"ada"}))
    child = owner.model(owner.dataset({"ben"}, seed=1), init=owner.head(parent), replaces=parent)

    (job,) = owner.ask("ada")["jobs"]

    report = owner.get(f"/jobs/{job}/report")
    assert (report["verdict"], owner.get(f"/jobs/{job}")["version"]) == ("passed", 2)
    assert report["reason"].startswith("The model was trained anew")
    assert shown(owner.head(child)) == {"ben"}


def test_a_purge_destroys_an_init_that_forgot_less_surely_than_its_request_asks(owner):
    parent = owner.model(owner.dataset())
    owner.unlearn_roughly(parent, "ada")
    init = owner.upload(rough := owner.head(parent))
    other = owner.dataset({"ben"}, seed=1)
    child = owner.model(other, train({"ben"}, rough), training=RECIPE | {"init": init})
    assert "ada" in shown(rough)

    request = owner.ask("ada", purge=True)

    assert (request["status"], shown(owner.head(child))) == ("done", {"ben", "cyd"})
    assert not [path for path in owner.stored_files() if init in str(path)]
