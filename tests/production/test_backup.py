"""The steps of docs/how-to/backup.md, on a service that keeps running."""

import subprocess

from tests.support import samples
from tests.support.cluster import Cluster
from tests.support.launcher import unlearnd
from unlearnd.client import Client


def test_a_dump_and_a_later_copy_of_the_store_restore(
    cluster, project, postgres, redis, s3, tmp_path
):
    client, dump, store = project.client, tmp_path / "unlearnd.dump", tmp_path / "store"
    before = client.wait(client.unlearn(project.model, {"classes": [1]}, algorithm="retrain"))
    original = cluster.database.engine.url.set(drivername="postgresql").render_as_string()
    subprocess.run(
        [postgres.bin / "pg_dump", "--format=custom", f"--file={dump}", original], check=True
    )
    later = client.wait(client.unlearn(project.model, {"ids": [0]}, algorithm=samples.QUICK))
    bucket, _, prefix = cluster.store_url.removeprefix("s3://").partition("/")
    for name in s3.names(cluster.store_url):
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        content = s3.client.get_object(Bucket=bucket, Key=f"{prefix}/{name}")["Body"].read()
        (store / name).write_bytes(content)

    empty = postgres.new_database()
    subprocess.run(
        [postgres.bin / "pg_restore", "--no-owner", f"--dbname={empty}", dump], check=True
    )

    with Cluster(tmp_path, empty, redis.url, store) as restored:
        checked = unlearnd("check-store", environment=restored.environment(), cwd=tmp_path)
        assert (checked.returncode, f"jobs/{later.id}/1 is unknown" in checked.stdout) == (0, True)
        api = restored.add_api().ready()
        with Client(api.url, project.key.secret) as again:
            assert next(again.jobs()) == before
            head = again.download(again.model(project.model), tmp_path / "restored.safetensors")
            assert again.preview(project.model, {"classes": [1]}).already_forgotten == 100

        (lost := store / f"files/{project.file.id}/content").unlink()
        checked = unlearnd("check-store", environment=restored.environment(), cwd=tmp_path)
        assert checked.returncode == 1
        assert (
            f"{lost.relative_to(store)} (upload of {project.file.id}) is missing" in checked.stdout
        )
    assert head.read_bytes() == client.download(before, tmp_path / "live.safetensors").read_bytes()
