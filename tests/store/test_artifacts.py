"""The folder and S3 behave alike."""

import json
import os
import time
from unittest.mock import Mock

import boto3
import numpy as np
import pytest

from tests.support import samples
from tests.support.backing import free_port
from unlearnd.contracts.errors import Unavailable
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.store import catalog
from unlearnd.store.artifacts import hashing
from unlearnd.store.artifacts.errors import Damaged, StoreRefused
from unlearnd.store.artifacts.folder import FolderArtifacts
from unlearnd.store.artifacts.manifest import Manifest
from unlearnd.store.artifacts.s3 import S3Artifacts
from unlearnd.store.db.database import Database
from unlearnd.store.db.tables import Dataset, Job, PieceUse, StoredFile, Tombstone

KEEP_SECONDS = 60
SERVERS = ["s3", "minio"]


@pytest.fixture
def manifest(tmp_path):
    database = Database(tmp_path / "db")
    for table in (StoredFile, PieceUse, Tombstone):
        table.__table__.create(database.engine)
    return Manifest(database)


def opener(request, server):
    tmp_path, manifest = map(request.getfixturevalue, ("tmp_path", "manifest"))
    if server == "folder":
        return lambda: FolderArtifacts(tmp_path, KEEP_SECONDS, manifest)
    running = request.getfixturevalue(server)
    for name, value in running.environment.items():
        request.getfixturevalue("monkeypatch").setenv(name, value)

    def open_s3(url=None):
        return S3Artifacts(url or open_s3.url, tmp_path, KEEP_SECONDS, manifest)

    open_s3.server, open_s3.url = running, running.new_store(ObjectLockEnabledForBucket=True)
    return open_s3


@pytest.fixture(params=SERVERS)
def open_s3(request):
    return opener(request, request.param)


@pytest.fixture(params=["folder", *SERVERS])
def open_store(request):
    """Each call stands for another process."""
    return opener(request, request.param)


def put(artifacts, key, **files):
    with artifacts.scratch() as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        artifacts.put(key, folder)


def age(*folders):
    for folder in folders:
        os.utime(folder, (0, 0))


def test_what_one_process_stores_another_reads_until_it_is_deleted(open_store):
    writer, reader = open_store(), open_store()
    put(writer, "jobs/a/1", x=b"one", y=b"two")
    put(writer, "jobs/a/10", x=b"ten")
    reader.check()

    folder = reader.local("jobs/a/1")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"x": b"one", "y": b"two"}
    writer.destroy("jobs/a/1")
    writer.destroy("jobs/a/1")
    assert not folder.exists()
    assert (reader.manifest.of("jobs/a/1"), list(reader.manifest.of("jobs/a"))) == ({}, ["10/x"])
    assert reader.file("jobs/a/10", "x").read_bytes() == b"ten"


def test_tidying_removes_only_scratch_that_nobody_holds(open_store):
    living, other = open_store(), open_store()
    with living.scratch() as held:
        left, recent = held.with_name("left"), held.with_name("recent")
        left.mkdir()
        recent.mkdir()
        age(held, left)

        living.tidy()
        other.tidy()

        assert set(held.parent.iterdir()) == {held, recent}


def test_a_local_copy_lasts_as_long_as_the_job_that_fetched_it(open_s3):
    artifacts = open_s3()
    put(artifacts, "a", x=b"one")
    with artifacts.scratch():
        copy = artifacts.local("a")
        age(copy)
        artifacts.tidy()
        assert copy.exists()

    age(copy)
    artifacts.tidy()

    assert not copy.exists()
    assert artifacts.file("a", "x").read_bytes() == b"one"


def test_the_row_table_comes_without_the_inputs(open_s3, tmp_path):
    artifacts, arrays = open_s3(), samples.blobs()
    with artifacts.scratch() as folder:
        prepare_dataset(samples.save(tmp_path, arrays), folder)
        artifacts.put("d", folder)

    dataset = catalog.open_row_table(artifacts, Dataset(job=Job(artifact="d")))

    np.testing.assert_array_equal(dataset.targets[dataset.train], arrays["y_train"])
    assert not (dataset.folder / "inputs.npy").exists()
    np.testing.assert_array_equal(dataset.inputs[dataset.train], arrays["x_train"])


def test_a_lost_file_is_no_outage(open_store):
    artifacts = open_store()
    for read in (lambda: artifacts.local("a"), lambda: artifacts.file("a", "x")):
        with pytest.raises(Damaged, match=r"is missing\. Restore it from a backup"):
            read()


def test_a_damaged_copy_is_fetched_again(open_s3):
    artifacts = open_s3()
    put(artifacts, "a", x=b"one")
    artifacts.file("a", "x").write_bytes(b"two")

    assert artifacts.file("a", "x").read_bytes() == b"one"


def test_a_good_copy_does_not_vouch_for_the_store(open_s3):
    artifacts = open_s3()
    put(artifacts, "a", x=b"one")
    artifacts.file("a", "x")
    open_s3.server.client.put_object(**open_s3.server.object(open_s3.url, "a/x"), Body=b"two")

    with pytest.raises(Damaged, match="a/x is not what was stored"):
        artifacts.verify("a", "x")


def test_a_large_file_is_read_again_only_once_it_changed_or_its_time_is_up(
    tmp_path, manifest, monkeypatch
):
    artifacts, reads, hash_file = FolderArtifacts(tmp_path, 60, manifest), [], hashing.file_digest
    monkeypatch.setattr(hashing, "file_digest", lambda path: reads.append(path) or hash_file(path))
    monkeypatch.setattr(hashing, "_BYTES_A_SECOND_OF_TRUST", 0.001)
    put(artifacts, "a", x=b"one")
    path = artifacts.file("a", "x")
    time.sleep(1.1)
    for _ in range(5):
        artifacts.local("a")
    assert len(reads) == 2

    later = time.monotonic() + 3001
    monkeypatch.setattr(hashing, "time", Mock(time_ns=time.time_ns, monotonic=lambda: later))
    artifacts.local("a")
    assert len(reads) == 3

    before = path.stat()
    path.write_bytes(b"onf")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Damaged, match="a/x is not what was stored"):
        artifacts.local("a")


def test_a_held_object_is_a_lasting_refusal_and_spares_no_other(open_s3):
    artifacts, server = open_s3(), open_s3.server
    put(artifacts, "a", x=b"one", y=b"two")
    server.hold(open_s3.url, "a/x")

    with pytest.raises(StoreRefused, match=r"refuses to delete a/x .* legal hold"):
        artifacts.destroy("a")

    assert artifacts.names("a") == ["x"]
    server.hold(open_s3.url, "a/x", "OFF")
    artifacts.destroy("a")
    assert artifacts.names("a") == []


@pytest.mark.usefixtures("minio")
def test_a_missing_permission_is_a_lasting_refusal(request):
    open_s3 = opener(request, "minio")
    artifacts, bucket = open_s3(), open_s3.server.object(open_s3.url, "")["Bucket"]
    put(artifacts, "a", x=b"one")
    may_list = {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": f"arn:aws:s3:::{bucket}"}
    session = boto3.client("sts").assume_role(
        RoleArn="arn:minio:iam:::role/unused",
        RoleSessionName="restricted",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [may_list]}),
    )["Credentials"]
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", session["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", session["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", session["SessionToken"])
    restricted = open_s3()

    for verb, step in {
        "read": lambda: restricted.file("a", "x"),
        "write": lambda: put(restricted, "b", x=b"two"),
        "delete": lambda: restricted.destroy("a"),
    }.items():
        with pytest.raises(StoreRefused, match=f"refuses to {verb} "):
            step()

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(Unavailable, match="SignatureDoesNotMatch"):
        open_s3().file("a", "x")


@pytest.mark.usefixtures("minio")
def test_the_checksum_setting_for_other_stores_leaves_the_checksums_out(request, monkeypatch):
    open_s3, sent = opener(request, "minio"), {}
    for setting in ("when_supported", "when_required"):
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", setting)
        artifacts, headers = open_s3(), sent.setdefault(setting, [])
        artifacts._s3.meta.events.register(
            "before-send", lambda request, headers=headers, **_: headers.extend(request.headers)
        )
        put(artifacts, setting, x=b"one")
        assert artifacts.verify(setting, "x")

    with_checksums = [any("crc" in name for name in headers) for headers in sent.values()]
    assert with_checksums == [True, False]


def test_a_missing_bucket_or_server_is_an_outage(open_s3, monkeypatch):
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        put(open_s3("s3://no-such-bucket"), "a", x=b"one")
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        open_s3("s3://no-such-bucket").file("a", "x")

    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable, match="EndpointConnectionError"):
        open_s3().check()
