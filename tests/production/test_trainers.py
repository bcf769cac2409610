"""A script under torchrun serves 20 tickets on Celery and PostgreSQL, through a killed worker."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil

from tests.support import backing, samples, trainers
from tests.support.cluster import Cluster
from tests.support.server import until

# The line in `runs` says that a run began. The wrapper then becomes torchrun.
COUNTING = ["sh", "-c", 'echo "$UNLEARND_JOB" >> "$0"; exec "$@"']
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"),
    *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"),
    str(trainers.EXAMPLES / "focal.py"),
]
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
FEATURES = [f"x{n}" for n in range(8)]


def visits():
    arrays = samples.blobs(train=800, test=200)
    return pd.concat(
        pd.DataFrame(arrays[f"x_{split}"], columns=FEATURES).assign(
            outcome=arrays[f"y_{split}"], patient=arrays[f"subject_{split}"], part=split
        )
        for split in ("train", "test")
    ).reset_index(drop=True)


def own_output(folder, rows, model):
    """Runs the script as its owner would, on rows that the service has never touched."""
    (folder / "output").mkdir(parents=True)
    rows.to_parquet(folder / "train.parquet")
    job = {"seed": 0, "arguments": model.training["arguments"], "classes": list("0123")}
    job["input"] = {"columns": [{"name": name} for name in FEATURES]}
    (folder / "job.json").write_text(json.dumps(job))
    environment = os.environ | ENVIRONMENT | {"UNLEARND_JOB": str(folder)}
    subprocess.run(TORCHRUN, env=environment, check=True, timeout=200)
    return (folder / "output/model.safetensors").read_bytes()


def test_twenty_tickets_share_a_run_and_outlive_a_killed_worker(
    tmp_path, skip_if_missing, postgres, s3
):
    runs = tmp_path / "runs"
    file = trainers.write_trainers(tmp_path / "t.toml", focal=[*COUNTING, str(runs), *TORCHRUN])
    table = visits()
    leavers = [f"p{n}" for n in range(0, 100, 5)]
    with skip_if_missing(), backing.Redis() as redis:
        where = (postgres.new_database(), redis.url, s3.new_store(), s3.environment | ENVIRONMENT)
        with Cluster(tmp_path, *where, lease_seconds=4, poll_seconds=3600) as cluster:
            cluster.database.migrate()
            client = cluster.add_api().client  # it learns of the trainer from the worker
            cluster.add_worker()
            worker = cluster.add_worker(trainers=file)
            cluster.ready()
            dataset = client.add_dataset(table, label="outcome", subject="patient", split="part")
            training = {"trainer": "focal", "arguments": {"label": "outcome", "epochs": 10}}
            model = client.add_model(None, dataset, architecture=samples.MLP, training=training)
            assert model.accuracy.test > 0.9

            tickets = [client.add_request(name, reference=f"T-{name}") for name in leavers]

            def ranks():
                below = psutil.Process(worker.process.pid).children(recursive=True)
                found = [p for p in below if trainers.is_alive(p.pid) and "-u" in p.cmdline()]
                return len(found) == 2 and [process.pid for process in found]

            running = until(ranks)
            worker.stop(kill=True)
            until(lambda: not any(map(trainers.is_alive, running)))
            until(lambda: not list(worker.data_dir.glob("scratch/job_*")))
            until(lambda: all(job.warnings for job in list(client.jobs(model))[:20]))
            worker.launch().ready()
            done = [client.wait_for_request(ticket, timeout=200) for ticket in tickets]

            assert {(request.status, request.guarantee) for request in done} == {("done", "exact")}
            assert len(runs.read_text().split()) == 3  # the first, the killed and one for all
            assert client.model(model).head == 2
            assert "epoch 10" in client.job(next(client.jobs(model))).log
            download = client.download(model, tmp_path / "head.safetensors").read_bytes()
    stay = table[(table["part"] == "train") & ~np.isin(table["patient"], leavers)]
    assert download == own_output(tmp_path / "own", stay, model)
