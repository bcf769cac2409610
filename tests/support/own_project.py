"""A project with the steps that the browser tests take behind the page."""

import csv

import numpy as np

from tests.support import samples
from tests.support.projects import Project

RECIPE = samples.RECIPE | {"epochs": 5}


def save_loans(path, rows=240, subject="person"):
    """p0, p1, ... have four rows each. Two thirds of them are trained on, and the rest held out."""
    random = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow([subject, "age", "income", "outcome", "part"])
        for n in range(rows):
            values = random.normal(4 * (n % 2), size=2).round(3)
            part = "train" if n < 2 * rows // 3 else "test"
            table.writerow([f"p{n // 4}", *values, ("repaid", "defaulted")[n % 2], part])
    return path


class OwnProject(Project):
    def __init__(self, server, seed, folder):
        super().__init__(server, seed)
        self.folder = folder

    def add_dataset(self, name="loans", subject="person", **options):
        table = save_loans(self.folder / f"{name}.csv", subject=subject, **options)
        return self.client.add_dataset(
            table, name=name, label="outcome", subject=subject, split="part"
        )

    def add_model(self, dataset=None, name="credit"):
        dataset = dataset or self.add_dataset()
        return self.client.add_model(
            None, dataset, name=name, architecture=samples.MLP, training=RECIPE
        )

    def add_uploaded_twin(self, model, name):
        """The same weights, without the recipe."""
        weights = self.client.download(model, self.folder / f"{name}.safetensors")
        same = {"architecture": samples.MLP, "input": model.input}
        return self.client.add_model(weights, model.dataset, name=name, **same)

    def forget(self, model, person, **options):
        job = self.client.unlearn(model, {"subjects": [person]}, policy="exact", **options)
        return self.client.wait(job)

    def request(self, **body):
        """The request, once it is done or needs attention."""
        return self.get(f"/requests/{self.post('/requests', **body)['id']}", wait=60)

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def names(self, of):
        return [item["name"] for item in self.get(f"/{of}")["items"]]
