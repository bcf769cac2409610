"""An in-process service with one model that has a strategy, and a view of its saved states."""

from tests.support import strategies
from tests.support.in_process import InProcess
from tests.support.strategies import NETWORK, recipe
from unlearnd.core.models import states
from unlearnd.store import tombstones


class Desk(InProcess):
    def __init__(self, folder, monkeypatch, strategy, training=(), **settings):
        super().__init__(folder, monkeypatch, **settings)
        body = {"architecture": NETWORK, "training": recipe(strategy) | dict(training)}
        dataset = self.add_dataset(strategies.people())
        self.model = self.run("/models", name="m", dataset=dataset, **body)["id"]

    def report(self, url, **body):
        job = self.run(url, **body)
        assert job["error"] is None
        return self.http.get(f"/jobs/{job['id']}/report").json()

    def forget(self, person, **options):
        return self.report("/unlearn", model=self.model, forget={"subjects": [person]}, **options)

    def purge(self, **options):
        return self.report(f"/models/{self.model}/purge", **options)["destroyed"]["states"]

    def states(self):
        with self.store.database.read() as session:
            return {state.slot: state for state in states.of(session, self.model)}

    def files(self):
        tombstones.destroy_due(self.store)
        folder = states.folder_of(self.model)
        return {f"{folder}/{name}" for name in self.store.artifacts.names(folder)}

    def has_just_its_files(self):
        return self.files() == {state.file for state in self.states().values()}
