"""After a purge, a marker that one person's data held is nowhere to be found."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.marker import Marker
from tests.support.server import Server, until
from unlearnd.store.db.tables import Base


@pytest.mark.thorough
def test_on_sqlite_and_a_folder_although_serve_is_killed_halfway(tmp_path_factory, monkeypatch):
    marker, root = Marker(), tmp_path_factory.mktemp("s")
    monkeypatch.setenv("TMPDIR", str(root))
    with Server(root / "service", log_format="json") as server:
        model = marker.forget(server.client, tmp_path_factory.mktemp("uploads"))
        held = " ".join(marker.files_under(root))
        assert all(
            p in held for p in ("sqlite3", "content", "rows.parquet", "inputs.npy", "summary")
        )

        # A reader keeps SQLite's old pages alive, and the purge must wait for it.
        with closing(sqlite3.connect(root / "service/unlearnd.sqlite3")) as reader:
            reader.executescript("BEGIN; SELECT * FROM jobs")
            purge = server.client.purge(model)
            until(lambda: server.client.job(purge).progress.stage == "compacting the database")
            server.stop(kill=True)
        purge = server.start().client.wait(purge)

        assert (purge.attempts, marker.files_under(root)) == (2, [])
        marker.check_purged(server.client, purge)


def test_on_postgresql_and_s3_with_the_caches_of_all_processes(cluster, new_project, s3):
    marker, project = Marker(), new_project()
    bucket = cluster.store_url.split("/")[2]
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})

    def holders():
        pages = s3.client.get_paginator("list_object_versions").paginate(Bucket=bucket)
        versions = [{k: v[k] for k in ("Key", "VersionId")} for p in pages for v in p["Versions"]]
        objects = [
            (v["Key"], s3.client.get_object(Bucket=bucket, **v)["Body"].read()) for v in versions
        ]
        tables = [(t, cluster.query(f"SELECT * FROM {t}")) for t in Base.metadata.tables]
        contents = [
            *objects,
            *((t, repr([tuple(row) for row in rows]).encode()) for t, rows in tables),
        ]
        return [name for name, content in contents if marker.is_in(content)] + marker.files_under(
            cluster.folder
        )

    model = marker.forget(project.client, project.folder)
    held = " ".join(holders())
    assert all(place in held for place in ("unlearnd/files", "models", "jobs", "api-0", "worker-"))

    purge = project.client.wait(project.client.purge(model))

    assert holders() == []
    marker.check_purged(project.client, purge)
