"""People in small datasets, and one person of each kind that a lookup tells apart."""

import numpy as np

from tests.support import samples
from tests.support.in_process import InProcess

RECIPE = samples.RECIPE | {"epochs": 8}


def blobs(first=0, people=40, seed=0):
    """The people p<first> onwards have four training rows each, and q0 to q24 are held out."""
    arrays = samples.blobs(train=4 * people, test=100, spread=0.5, seed=seed)
    arrays["subject_train"] = np.array([f"p{first + n // 4}" for n in range(4 * people)])
    return arrays


def one_of_each_kind(client, folder):
    """Fills a new project on a running service. Returns {kind: (subject, outcome)}."""
    design = {"architecture": samples.MLP, "training": RECIPE}
    visits = client.add_dataset(samples.save(folder, blobs(), "visits.npz"))
    model = client.add_model(None, visits, name="readmission", **design)
    claims = client.add_dataset(samples.save(folder, blobs(first=100), "claims.npz"))
    weights = client.download(model, folder / "weights.safetensors")
    weights.write_bytes(samples.nudged(weights.read_bytes()))
    client.add_model(weights, claims, name="no recipe", architecture=samples.MLP)

    def ask(subjects, reference, **options):
        request = client.add_request(subjects, reference=reference, policy="exact", **options)
        return client.wait_for_request(request)

    assert ask("p1", "DSR-1", purge=True).status == "done"
    assert ask(["p2", "q3", "p2x"], "DSR-2").status == "done"
    part = client.unlearn(model, {"ids": [12]}, policy="exact", reference="DSR-3")
    assert client.wait(part).verdict == "passed"
    assert ask("p104", "DSR-4").status == "needs_attention"
    client.cancel_request(ask("p105", "DSR-5"))
    doubtful = client.unlearn(model, {"subjects": ["p6"]}, algorithm=samples.QUICK)
    assert client.wait(doubtful).verdict == "inconclusive"
    return {
        "purged": ("p1", "removed"),
        "removed": ("p2", "removed"),
        "held out only": ("q3", "not_trained_on"),
        "mistyped": ("p2x", "not_found"),
        "partly removed": ("p3", "partly_removed"),
        "pending": ("p104", "pending"),
        "withdrawn": ("p105", "not_requested"),
        "unverified": ("p6", "unverified"),
        "never requested": ("p7", "not_requested"),
    }


class Office(InProcess):
    """An in-process service, with the calls that a privacy officer makes."""

    def get(self, url, **params):
        return self.http.get(url, params=params).raise_for_status().json()

    def post(self, url, /, **body):
        return self.http.post(url, json=body).raise_for_status().json()

    def trained(self, arrays=None, **options):
        """Returns the ids of a new dataset and of a model that the service trains on it."""
        dataset = self.add_dataset(blobs() if arrays is None else arrays, **options)
        return dataset, self.add_model(dataset, RECIPE)

    def upload_copy(self, model, dataset, **options):
        """Adds a model from another's weights. They are nudged, so the service cannot know them."""
        weights = samples.nudged(self.http.get(f"/models/{model}/checkpoint").content)
        file = self.http.post("/files", content=weights).json()["id"]
        body = {"name": "own", "dataset": dataset, "architecture": samples.MLP, "checkpoint": file}
        return self.run("/models", **body, **options)

    def ask(self, *subjects, policy="exact", **options):
        return self.run("/requests", subjects=subjects, policy=policy, **options)

    def again(self, request):
        return self.finish(f"/requests/{request['id']}")

    def person(self, subject, **options):
        return self.post("/lookup", subject=subject, **options)

    def excluded(self, *subjects, **options):
        return self.post("/exclusions/check", subjects=subjects, **options)["excluded"]

    def metrics(self):
        lines = self.http.get("/metrics").text.splitlines()
        pairs = (line.split() for line in lines if line.startswith("unlearnd_"))
        return {name.removeprefix("unlearnd_"): float(value) for name, value in pairs}
