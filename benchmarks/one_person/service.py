"""Times deletions on a real `unlearnd serve`, from the request to the end of the download."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import Server


class Bench:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder

    def train(self, add_dataset, design, strategy):
        """Each model has a dataset of its own, so that no other model's requests bind it."""
        options = design | {"training": design["training"] | {"strategy": strategy}}
        return self.client.add_model(None, add_dataset(), **options)

    def delete(self, model, rule):
        """Gives the seconds until the new weights are on the client's disk, and the report."""
        began = time.perf_counter()
        job = self.client.wait(self.client.unlearn(model, rule))
        self.client.download(job, self.folder / "download.safetensors")
        seconds, report = time.perf_counter() - began, self.client.report(job)
        assert (report.verdict, report.guarantee) == ("passed", "exact"), report.reason
        assert report.strategy.status == "kept", report.reason
        return seconds, report


@contextmanager
def bench():
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "service")) as server:
        yield Bench(server.client, Path(folder))
