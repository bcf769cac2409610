"""The search that fits `layered`: what it chooses, that the choice stays, and who says so."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support import strategies
from tests.support.desk import Desk
from tests.support.in_process import InProcess
from unlearnd.contracts.proof import Certificate
from unlearnd.contracts.strategies import FITTED_SCOPE
from unlearnd.core.models import strategies as adoptions
from unlearnd.engine.auto import strategy_search
from unlearnd.engine.strategies.layered import candidates
from unlearnd.proof.statement import Statement
from unlearnd.store.db.tables import Model


class Narrow(Desk):
    """Its pretrained layers are random, and too narrow for an output layer alone to do well."""

    def __init__(self, folder, monkeypatch):
        InProcess.__init__(self, folder, monkeypatch)
        torch.manual_seed(0)
        body = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 2))
        content = safetensors.torch.save(body.state_dict())
        self.init = self.http.post("/files", content=content).json()["id"]

    def recipe(self, strategy):
        return strategies.recipe(strategy, epochs=12) | {"init": self.init, "batch_size": 16}

    def add(self, strategy, arrays=None):
        layers = [
            {"type": "Linear", "in_features": 8, "out_features": 32},
            {"type": "Tanh"},
            {"type": "Linear", "in_features": 32, "out_features": 2},
            {"type": "Linear", "in_features": 2, "out_features": 4},
        ]
        body = {"architecture": {"name": "sequential", "layers": layers}}
        dataset = self.add_dataset(arrays or strategies.people())
        model = self.run(
            "/models", name="m", dataset=dataset, training=self.recipe(strategy), **body
        )
        assert model["status"] == "ready", model["error"]
        self.model = model["id"]

    def ask_for_layered(self):
        self.add("plain")
        body = {"training": self.recipe("layered")}
        self.http.patch(f"/models/{self.model}", json=body).raise_for_status()

    def head(self):
        return self.http.get(f"/models/{self.model}/checkpoint").raise_for_status().content

    def fitted(self):
        with self.store.database.read() as session:
            model = session.query(Model).filter_by(id=self.model).one()
            return adoptions.adoption_of(session, model).fitted

    def scope(self, location):
        certificate = Certificate(**self.http.get(f"{location}/certificate").json())
        return Statement.unverified(certificate).predicate["scope"]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Narrow(tmp_path, monkeypatch)


def test_an_adoption_fits_the_settings_once_and_every_later_word_names_them(desk):
    desk.ask_for_layered()
    first = desk.forget("p1", max_utility_loss=0.03)
    use = first["strategy"]
    assert (use["status"], use["fitted"]) == ("adopted", True), first["reason"]
    assert use["utility_loss"] <= 0.03
    assert use["tried"][0]["settings"]["core"] == 0 < use["settings"]["core"]
    assert use["tried"][-1]["settings"] == use["settings"]
    assert desk.has_just_its_files()
    assert "Fitted settings" in desk.http.get(f"/jobs/{first['job']}/report.html").text

    desk.purge()
    later = desk.forget("p2", max_utility_loss=1)
    kept = later["strategy"]
    assert (kept["status"], kept["fitted"], kept["tried"]) == ("kept", True, [])
    assert kept["settings"] == use["settings"]
    assert FITTED_SCOPE in later["reason"]
    assert FITTED_SCOPE in desk.scope(f"/jobs/{later['job']}")

    request = desk.send("/requests", subjects=["p3"])
    assert desk.finish(request)["status"] == "done"
    assert FITTED_SCOPE in desk.scope(request)

    head = desk.head()
    desk.add(use["settings"], strategies.people(["p1", "p2", "p3"]))
    assert desk.head() == head
    assert desk.forget("p4")["strategy"]["fitted"] is False


def test_a_trunk_outlasts_a_purge_without_the_purged_people(desk):
    settings = {"name": "layered", "core": 0.5, "core_from": "2", "core_epochs": 3}
    desk.add(settings)
    people, retrained = [f"p{n}" for n in range(1, 7)], set()
    for person in people:
        use = desk.forget(person, max_utility_loss=1)["strategy"]
        assert (use["status"], use["damaged_states"]) == ("kept", [])
        retrained.add(tuple(use["retrained"]))
    assert retrained == {("top",), ("lower", "top")}
    before = desk.files()
    desk.purge()
    assert any("trunk-held-out" in str(file) for file in before)
    assert desk.files() == before
    assert desk.has_just_its_files()

    head = desk.head()
    desk.add(settings, strategies.people(people))
    assert desk.head() == head


def test_the_search_ends_with_the_cheapest_settings_that_the_request_allows(desk):
    desk.ask_for_layered()
    use = desk.forget("p1", max_utility_loss=0.9)["strategy"]
    assert (use["status"], use["settings"]["core"], len(use["tried"])) == ("adopted", 0, 1)


def test_a_search_that_finds_nothing_keeps_to_its_budget_and_is_not_repeated(desk, monkeypatch):
    monkeypatch.setattr(strategy_search, "_BUDGET", 0.5)
    monkeypatch.setattr(candidates, "_COSTLIEST_TOP", 0)
    desk.ask_for_layered()
    monkeypatch.setattr("unlearnd.engine.strategies.layered.train_core", lambda *_: None)
    first = desk.forget("p1")
    use = first["strategy"]
    assert (first["guarantee"], use["status"], use["fitted"]) == ("exact", "declined", False)
    assert len(use["tried"]) > 1
    assert sum(tried["settings"]["core"] for tried in use["tried"]) < 0.5
    assert "the best settings of its search" in first["reason"]
    assert FITTED_SCOPE not in desk.scope(f"/jobs/{first['job']}")
    assert desk.files() == set()
    assert desk.forget("p2")["strategy"]["tried"] == []


def test_a_first_training_is_fitted_on_validation_rows_and_not_on_test_rows(desk):
    arrays = strategies.people(test=800)
    for name in ("x", "y", "id", "subject"):
        arrays[f"{name}_val"], arrays[f"{name}_test"] = np.split(arrays[f"{name}_test"], 2)
    desk.add("layered", arrays | {"y_test": np.random.default_rng(0).integers(4, size=400)})
    assert desk.fitted().core == 0.1
    assert desk.has_just_its_files()

    desk.add("layered", arrays | {"y_val": np.random.default_rng(0).integers(4, size=400)})
    assert desk.fitted().core == 0
