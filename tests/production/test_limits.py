"""Past a limit comes a quick refusal or a failed job that names it, and the service lives on."""

import errno
import socket
import subprocess
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from sqlalchemy import update

from tests.support import samples
from tests.support.server import API_KEY, Server, until
from unlearnd.client import ApiError, Rejected
from unlearnd.contracts.errors import UnlearndError
from unlearnd.store.db.tables import Model
from unlearnd_worker import compute
from unlearnd_worker.child import refusal

LIMITS = {
    "max_upload_bytes": 3_000_000,
    "max_json_bytes": 5_000,
    "max_unpacked_bytes": 5_000_000,
    "max_parameters": 50_000_000,
    "max_rule_length": 200,
    "max_rule_depth": 8,
    "max_queued_jobs": 2,
    "max_job_seconds": 15,
    "max_job_memory_bytes": 800_000_000,
}


def add_model(client, dataset, architecture=samples.MLP):
    return client.add_model(None, dataset, architecture=architecture, training=samples.RECIPE)


@pytest.fixture(scope="module")
def small_disk(tmp_path_factory):
    """A file system of 8 MB for the store, where the user may mount one."""
    folder = tmp_path_factory.mktemp("disk")
    command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    mounted = subprocess.run(command, capture_output=True).returncode == 0
    yield folder
    if mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def limited(tmp_path_factory, small_disk):
    folder = tmp_path_factory.mktemp("limits")
    with Server(folder / "service", store_url=small_disk, **LIMITS) as server:
        server.dataset = server.client.add_dataset(samples.save(folder, samples.blobs()))
        server.model = add_model(server.client, server.dataset)
        yield server


def still_works(server):
    job = server.client.unlearn(server.model, {"ids": [0]}, algorithm=samples.QUICK, promote=False)
    return server.client.wait(job).status == "succeeded"


@pytest.mark.parametrize(
    ("path", "limit"), [("/files", "max_upload_bytes"), ("/unlearn", "max_json_bytes")]
)
def test_a_body_is_capped_whether_or_not_it_declares_its_length(limited, small_disk, path, limit):
    chunked = limited.http.post(path, content=iter([b" " * LIMITS[limit], b" "]))
    assert chunked.status_code == 413
    assert f"UNLEARND_{limit.upper()}" in chunked.json()["detail"]
    assert list((small_disk / "scratch").iterdir()) == []

    address = urlsplit(limited.url)
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        headers = f"Host: x\r\nAuthorization: Bearer {API_KEY}\r\nContent-Length: {10**12}"
        connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413"), "before a byte of the body"


@pytest.mark.parametrize(
    ("where", "limit"),
    [("x0 > 0" + " or x1 > 0" * 30, "LENGTH"), ("not " * 20 + "x0 > 0", "DEPTH")],
    ids=["length", "depth"],
)
def test_a_rule_is_capped(limited, where, limit):
    with pytest.raises(ApiError, match=f"UNLEARND_MAX_RULE_{limit}") as raised:
        limited.client.unlearn(limited.model, {"where": where})
    assert raised.value.status == 422


def test_a_small_archive_may_not_unpack_to_any_size(limited, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x_train=np.zeros((1000, 1000)), y_train=np.zeros(1000))
    with pytest.raises(Rejected, match="UNLEARND_MAX_UNPACKED_BYTES"):
        limited.client.add_dataset(tmp_path / "a.npz")


def test_a_model_is_capped_in_parameters_and_its_job_in_memory(limited):
    with pytest.raises(Rejected, match="UNLEARND_MAX_PARAMETERS"):
        add_model(limited.client, limited.dataset, {"name": "mlp", "hidden": [8000, 8000]})
    with pytest.raises(Rejected, match="UNLEARND_MAX_JOB_MEMORY_BYTES"):
        add_model(limited.client, limited.dataset, {"name": "mlp", "hidden": [7000, 7000]})
    assert still_works(limited)


def test_the_queue_is_capped_and_a_job_in_time(limited):
    client, model = limited.client, limited.model
    endless = client.unlearn(model, {"ids": [1]}, algorithm=samples.ENDLESS, promote=False)
    until(lambda: client.job(endless).status == "running")
    body = {"model": model.id, "forget": {"ids": [2]}, "algorithm": samples.QUICK, "promote": False}
    accepted = [limited.http.post("/unlearn", json=body).json()["id"] for _ in range(2)]

    keyed = {"Idempotency-Key": "one too many"}
    refused = limited.http.post("/unlearn", json=body, headers=keyed)

    assert (refused.status_code, refused.headers["retry-after"]) == (429, "60")
    assert "UNLEARND_MAX_QUEUED_JOBS" in refused.json()["detail"]
    assert next(client.jobs()).id == accepted[-1]
    assert "UNLEARND_MAX_JOB_SECONDS" in client.wait(endless).error
    assert [client.wait(job).status for job in accepted] == ["succeeded"] * 2
    assert limited.http.post("/unlearn", json=body, headers=keyed).status_code == 202


def test_a_full_disk_is_named_and_outlived(limited, small_disk, tmp_path):
    if not small_disk.is_mount():
        pytest.skip("mounting a small file system needs root")
    client = limited.client
    file = client.upload(samples.save(tmp_path, samples.blobs(train=20_000)))
    with (small_disk / "filler").open("wb", buffering=0) as filler:
        filler.write(bytes(10_000_000))
        filler.truncate(filler.tell() - 200_000)

    upload = limited.http.post("/files", content=bytes(1_000_000))
    assert (upload.status_code, upload.json()["detail"][:16]) == (507, "The disk is full")
    with pytest.raises(Rejected, match="The disk is full"):
        client.add_dataset(file)
    with pytest.raises(Rejected, match="The disk is full"):
        add_model(client, limited.dataset, {"name": "mlp", "hidden": [300, 300]})

    (small_disk / "filler").unlink()
    assert client.add_dataset(file).status == "ready"


def test_the_errors_of_a_full_gpu_are_named(tmp_path):
    class Exhausting:
        pass

    @compute.compute.register(Exhausting)
    def exhaust(payload, workspace):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    with pytest.raises(UnlearndError, match="out of memory on cuda:0"):
        compute.execute(Exhausting(), tmp_path, "cuda:0", None)
    for words in ("CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"):
        assert "out of GPU memory" in refusal(RuntimeError(words)).reason
    assert "The disk is full" in refusal(OSError(errno.EDQUOT, "quota")).reason


def test_helpers_serve_large_bodies_and_stored_values_on_postgresql_and_s3(cluster, new_project):
    project = new_project().furnish()
    ids = [1, *(f"x{n}" for n in range(5000))]
    job = project.client.unlearn(
        project.model, {"ids": ids}, algorithm=samples.QUICK, promote=False, ignore_unmatched=True
    )
    assert project.client.wait(job, timeout=120).status == "succeeded"

    large = {"name": "plugin", "plugin": "p", "arguments": {"a": "x" * 1_000_000}}
    with cluster.database.write() as session:
        session.execute(update(Model).filter_by(id=project.model.id).values(architecture=large))
    assert project.client.model(project.model).architecture == large
