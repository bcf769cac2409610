"""People's requests with a purge, in two numbers, from their receipt until all are done.

Run from the repository's root: python -m benchmarks.many_requests
It starts an API, a worker and Redis as the tests do, on SQLite.

The models' datasets form one population, and each person is in one of them. All requests are
received before the worker starts. From then on a client writes ten times a second.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support import backing, samples
from tests.support.cluster import Cluster

ROWS_A_PERSON = 4  # in `samples.blobs`


@dataclass(frozen=True)
class Timing:
    receiving: float
    settling: float
    slowest_write: float

    @property
    def seconds(self):
        return self.receiving + self.settling

    def __str__(self):
        return (
            f"{self.seconds:.1f} s: {self.receiving:.1f} to receive and {self.settling:.1f} to "
            f"settle. The slowest write took {self.slowest_write:.2f} s"
        )


def add_models(cluster, client, models, people):
    for number in range(models):
        arrays = samples.blobs(train=ROWS_A_PERSON * people, seed=number)
        for name in ("subject_train", "subject_test"):
            arrays[name] = np.char.add(f"m{number}", arrays[name])
        dataset = client.add_dataset(samples.save(cluster.folder, arrays))
        recipe = samples.RECIPE | {"epochs": 5, "batch_size": 128}
        client.add_model(None, dataset, architecture=samples.MLP, training=recipe)


def seconds_of(call, *arguments, **options):
    began = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - began


def measure(cluster, requests, models, people):
    client, worker = cluster.add_api().ready().client, cluster.add_worker().ready()
    add_models(cluster, client, models, people)
    worker.stop()
    names = [f"m{n % models}p{n // models}" for n in range(requests)]
    receipts = [seconds_of(client.add_request, n, policy="exact", purge=True) for n in names]

    cluster.add_worker().ready()
    began, writes = time.perf_counter(), []
    while cluster.query("SELECT 1 FROM requests WHERE status = 'open' LIMIT 1"):
        writes.append(seconds_of(client.create_key, "probe", "read"))
        if writes[-1] > 1:
            last = "SELECT action FROM audit_log WHERE actor = 'service' ORDER BY seq DESC LIMIT 1"
            print(f"A write took {writes[-1]:.2f} s, after {cluster.query(last)[0][0]}", flush=True)
        time.sleep(0.1)
    settling = time.perf_counter() - began
    ends = cluster.query("SELECT status, count(*) FROM requests GROUP BY status")
    assert ends == [("done", requests)], ends
    return Timing(sum(receipts), settling, max(receipts + writes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--people", type=int, default=1000, help="in each model's training data")
    arguments = parser.parse_args()
    if max(arguments.requests) >= arguments.models * arguments.people:
        parser.error("There must be more people than requests")

    timings = []
    for requests in arguments.requests:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            broker = stack.enter_context(backing.Redis()).url
            cluster = Cluster(folder, f"sqlite:///{folder}/db", broker, folder / "store")
            stack.enter_context(cluster).database.migrate()
            timings.append(measure(cluster, requests, arguments.models, arguments.people))
        growth = timings[-1].seconds / timings[0].seconds
        print(f"{requests:,} requests: {timings[-1]}. Growth: {growth:.1f}", flush=True)


if __name__ == "__main__":
    main()
