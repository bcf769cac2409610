import json

import pytest

from tests.support import people, trainers
from tests.support.witnesses import statement_of


class Lab(people.Office):
    """An in-process service with the trainers `linear` and `tagger`."""

    def __init__(self, folder, monkeypatch, **settings):
        others = {"command": trainers.LINEAR, "projects": ["another"]}
        named = {"linear": trainers.LINEAR, "tagger": trainers.TAGGER, "theirs": others}
        file = trainers.write_trainers(
            folder / "trainers.toml", **named, missing=["no-such-program"]
        )
        super().__init__(folder, monkeypatch, trainers=file, **settings)
        self.script = folder / "script.py"
        self.training = {"trainer": "linear", "arguments": {"script": str(self.script)}}

    def behave(self, code):
        """From now on the trainer `linear` runs this, with the names of its own file."""
        self.script.write_text(code)

    def upload(self, content):
        return self.http.post("/files", content=content).json()["id"]

    def try_model(self, dataset, init=None, **options):
        training = self.training | ({"init": self.upload(init)} if init else {})
        body = {"name": "m", "dataset": dataset, "architecture": trainers.linear(8, 4)}
        return self.run("/models", **body | {"training": training} | options)

    def model(self, dataset=None, **options):
        model = self.try_model(dataset or self.add_dataset(people.blobs()), **options)
        assert model["status"] == "ready", model["error"]
        return model["id"]

    def add_table(self, rows, **options):
        file = self.upload("\n".join(map(json.dumps, rows)).encode())
        return self.run("/datasets", name="d", file=file, **options)

    def forget(self, model, *subjects, **options):
        return self.run("/unlearn", model=model, forget={"subjects": subjects}, **options)

    def head(self, model):
        return self.http.get(f"/models/{model}/checkpoint").raise_for_status().content

    def report(self, job):
        return self.get(f"/jobs/{job['id']}/report")

    def signed(self, kind, thing):
        return statement_of(self.get(f"/{kind}/{thing['id']}/certificate"))

    def refusal(self, url, method="POST", **body):
        reply = self.http.request(method, url, json=body)
        assert reply.status_code == 422, reply.text
        return reply.json()["detail"]

    def scratch(self):
        return list((self.settings.data_dir / "store/scratch").iterdir())


@pytest.fixture
def new_lab(tmp_path, monkeypatch):
    return lambda **settings: Lab(tmp_path, monkeypatch, **settings)


@pytest.fixture
def lab(new_lab):
    return new_lab()
