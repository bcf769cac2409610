"""Whatever happened to a model with a strategy, its head is a first training, byte for byte."""

import random
import time

import numpy as np
import pytest

from tests.support import strategies
from tests.support.marker import Marker
from tests.support.server import Server, until
from tests.support.strategies import STRATEGIES

EVERYONE = [f"p{n}" for n in range(100)] + [f"q{n}" for n in range(10)]  # q: held out


@pytest.fixture
def own_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("exactness") / "service") as running:
        yield running


class History:
    def __init__(self, server, folder, strategy, seed):
        self.server, self.folder, self.strategy = server, folder, strategy
        self.random, self.gone = random.Random(seed), []
        self.model = strategies.add_model(server.client, folder, strategy)

    def ask(self, count=1):
        asked = self.random.sample([p for p in EVERYONE if p not in self.gone], count)
        self.gone += asked
        return [self.server.client.unlearn(self.model, {"subjects": [p]}) for p in asked]

    def finish(self, jobs):
        for job in map(self.server.client.wait, jobs):
            assert job.verdict in ("passed", "nothing_to_forget"), job.error
            report = self.server.client.report(job)
            if job.verdict == "passed":
                assert (report.guarantee, report.strategy.status) == ("exact", "kept")
                assert report.strategy.damaged_states == []

    def deletion(self):
        self.finish(self.ask())

    def batch(self):
        self.finish(self.ask(6))

    def purge(self):
        assert self.server.client.wait(self.server.client.purge(self.model)).status == "succeeded"

    def kill(self):
        jobs = self.ask(2)
        until(lambda: self.server.client.job(jobs[0]).status != "queued")
        time.sleep(self.random.uniform(0, 0.3))
        self.server.stop(kill=True)
        self.server.start()
        self.finish(jobs)

    def check(self):
        client = self.server.client
        first = strategies.first_training(client, self.folder, self.strategy, self.gone)
        assert strategies.head(client, self.model, self.folder) == first


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in (1, 2, 3))]
)
@pytest.mark.parametrize("name", STRATEGIES)
def test_after_any_history_the_head_equals_a_first_training(own_server, tmp_path, name, seed):
    history = History(own_server, tmp_path, STRATEGIES[name], f"{name} {seed}")
    steps = [history.batch, history.purge, history.kill, history.deletion, history.purge]
    history.deletion()
    for step in history.random.sample(steps, len(steps)):
        step()
        if history.random.random() < 0.3:
            history.check()
    history.deletion()
    history.check()


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_purge_leaves_nothing_of_a_person_in_the_saved_states(own_server, tmp_path, name):
    client, marker, arrays = own_server.client, Marker(), strategies.people()
    theirs = arrays["subject_train"] == "p7"
    arrays["x_train"][theirs, 0] = marker.number
    arrays["subject_train"] = np.where(theirs, marker.word, arrays["subject_train"])
    model = strategies.add_model(client, tmp_path, STRATEGIES[name], arrays=arrays)
    folder = own_server.data_dir / "store/states" / model.id
    before = list(folder.rglob("*"))

    client.wait(client.unlearn(model, {"subjects": [marker.word]}))
    assert client.wait(client.purge(model)).status == "succeeded"

    # A state holds no input as it is. So each must be, to the byte, that of a model that never met
    # the person, and nothing else may lie beside them.
    clean = strategies.add_model(client, tmp_path, STRATEGIES[name], without=["p7"])
    left, expected = (
        sorted((p.name, p.read_bytes()) for p in (folder.parent / m.id).rglob("*") if p.is_file())
        for m in (model, clean)
    )
    assert [slot for slot, _ in left] == [slot for slot, _ in expected]
    assert [s for s in left if s[0] != "outputs"] == [s for s in expected if s[0] != "outputs"]
    assert not any(path.exists() for path in before if path.name == "outputs")
    assert marker.files_under(own_server.data_dir) == []
