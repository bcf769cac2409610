"""The API under large files, a long history and many waiting requests.

Run from the repository's root: python -m benchmarks.service_load
It starts PostgreSQL, Redis and an S3 server as the tests do, and needs 8 GB of free disk.
"""

import argparse
import asyncio
import hashlib
import os
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
from sqlalchemy import insert, select, text, update

from tests.support import backing
from tests.support.cluster import Cluster, bearer
from tests.support.server import API_KEY, until
from unlearnd.store.db.tables import OPEN, Deletion, Job, Project, new_id

MIB = 2**20


def start_api(stack, database_url, store_url, redis, s3):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    database_url = database_url or f"sqlite:///{folder}/db"
    where = (database_url, redis.url, store_url or folder / "store", s3.environment)
    cluster = stack.enter_context(Cluster(folder, *where))
    cluster.database.migrate()
    cluster.api = cluster.add_api().ready()
    cluster.api.http.get("/readyz").raise_for_status()
    return cluster


def store_jobs(cluster, count, **values):
    """Rows as finished deletions leave them, spread over 100 models."""
    with cluster.database.write() as session:
        common = {"kind": "unlearn", "lane": "compute", "status": "succeeded", "request": {}}
        common |= {"project_id": session.scalar(select(Project.id)), "report": {"": "x" * 3000}}
        rows = [
            common | {"id": new_id("job"), "model_id": f"model_{n % 100}"} | values
            for n in range(count)
        ]
        session.execute(insert(Job), rows)
        deletions = [{"job_id": row["id"], "policy": "weights", "state": "applied"} for row in rows]
        session.execute(insert(Deletion), deletions)
    return [row["id"] for row in rows]


def milliseconds(http, path):
    began = time.perf_counter()
    http.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def transfer(cluster, rename, mebibytes):
    """How far the API's resident memory rises over an upload and a download, in MB."""
    http, process = cluster.api.http, psutil.Process(cluster.api.process.pid)
    http.timeout = 600
    before = peak = process.memory_info().rss
    done = threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    block = os.urandom(MIB)
    file = http.post("/files", content=(block for _ in range(mebibytes))).raise_for_status().json()

    # Only checkpoints can be downloaded, so the upload is made to stand as one.
    source, target = f"files/{file['id']}/content", "jobs/large/model.safetensors"
    rename(source, target)
    (job,) = store_jobs(cluster, 1, checkpoint="jobs/large")
    digest = hashlib.sha256()
    with http.stream("GET", f"/jobs/{job}/checkpoint") as response:
        for chunk in response.raise_for_status().iter_raw():
            digest.update(chunk)
    done.set()
    watcher.join()
    assert (digest.hexdigest(), file["size"]) == (file["sha256"], mebibytes * MIB)
    return (peak - before) / 1e6


def history(small, large, rounds=300):
    """Median times with 100 and with 100,000 jobs stored, taken in turns."""
    ids = {small: store_jobs(small, 100), large: store_jobs(large, 100_000)}
    for cluster in ids:
        if cluster.database.engine.dialect.name == "postgresql":
            with cluster.database.write() as session:
                session.execute(text("ANALYZE"))  # as autovacuum does within a minute
    for path in ("/jobs/{id}", "/jobs?limit=20", "/jobs?status=queued", "/metrics"):
        times = {cluster: [] for cluster in ids}
        for n in range(rounds):
            for cluster, stored in ids.items():
                url = path.format(id=stored[n * 331 % len(stored)])
                times[cluster].append(milliseconds(cluster.api.http, url))
        few, many = map(statistics.median, times.values())
        print(f"  GET {path}: {few:.2f} ms with 100, {many:.2f} ms with 100,000: {many / few:.2f}x")


def waiting(cluster, pollers=200, rounds=3):
    """Other requests' times, in turns without and with pollers that each wait on a job."""
    (finished,) = store_jobs(cluster, 1)
    times, wakings = {"none": [], str(pollers): []}, []

    def sample(label):
        times[label] += [milliseconds(cluster.api.http, f"/jobs/{finished}") for _ in range(300)]

    async def poll(ids, answers):
        options = {"timeout": 90, "limits": httpx.Limits(max_connections=None)}
        async with httpx.AsyncClient(headers=bearer(API_KEY), **options) as http:
            asked = (http.get(f"{cluster.api.url}/jobs/{id}?wait=60") for id in ids)
            answers += [answer.json()["status"] for answer in await asyncio.gather(*asked)]

    process = psutil.Process(cluster.api.process.pid)
    for _ in range(rounds):
        sample("none")
        answers = []
        crowd = poll(store_jobs(cluster, pollers, status="queued"), answers)
        thread = threading.Thread(target=asyncio.run, args=(crowd,))
        thread.start()
        until(lambda: len(process.net_connections()) > pollers)
        time.sleep(2)  # for all of them to have had their first look
        sample(str(pollers))
        assert not answers
        with cluster.database.write() as session:
            session.execute(update(Job).where(Job.status.in_(OPEN)).values(status="cancelled"))
        ended = time.perf_counter()
        thread.join()
        wakings.append(time.perf_counter() - ended)
        assert answers == ["cancelled"] * pollers
    for label, taken in times.items():
        median, slowest = statistics.median(taken), max(taken)
        print(f"  {label} waiting: median {median:.2f} ms, slowest {slowest:.1f} ms")
    print(f"  all {pollers} answered within {max(wakings):.2f} s of their jobs' end")


def measure_transfers(postgres, redis, s3, mebibytes):
    for name, store_url in (("folder", None), ("S3", s3.new_store())):
        with ExitStack() as stack:
            cluster = start_api(stack, postgres.new_database(), store_url, redis, s3)
            growth = transfer(cluster, renamer(cluster.store_url, s3), mebibytes)
            print(f"{mebibytes} MiB up and down, {name}: +{growth:.1f} MB")


def renamer(store_url, s3):
    def in_folder(source, target):
        (store_url / target).parent.mkdir(parents=True)
        (store_url / source).rename(store_url / target)

    def in_s3(source, target):
        bucket, _, prefix = store_url.removeprefix("s3://").partition("/")
        s3.client.copy_object(
            CopySource=f"{bucket}/{prefix}/{source}", Bucket=bucket, Key=f"{prefix}/{target}"
        )

    return in_folder if isinstance(store_url, Path) else in_s3


def measure_polling(postgres, redis, s3):
    for name, new_database in (("SQLite", lambda: None), ("PostgreSQL", postgres.new_database)):
        with ExitStack() as stack:
            print(name)
            small, large = (start_api(stack, new_database(), None, redis, s3) for _ in range(2))
            history(small, large)
            waiting(large)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["transfers", "polling"])
    parser.add_argument("--mebibytes", type=int, default=2048)
    arguments = parser.parse_args()
    with backing.Postgres() as postgres, backing.Redis() as redis, backing.S3() as s3:
        if arguments.only != "transfers":
            measure_polling(postgres, redis, s3)
        if arguments.only != "polling":
            measure_transfers(postgres, redis, s3, arguments.mebibytes)
