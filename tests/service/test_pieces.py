"""A model that is large enough to be stored in pieces, from its first version to its deletion."""

import hashlib
import random
import shutil
import stat
from unittest.mock import Mock

import pytest
import safetensors.numpy

from tests.service.test_damage import new_service, refusal_in
from tests.service.test_strays import Killed
from tests.support import samples, strategies
from tests.support.damage import HARMS
from unlearnd.contracts.proof import Certificate
from unlearnd.proof.statement import Statement
from unlearnd.store import Store, tombstones
from unlearnd_worker.supervisor import Supervisor

NETWORK = {"name": "mlp", "hidden": [300]}
BODY_BYTES = 4 * 300 * 300
RECIPE = strategies.recipe({"name": "layered", "core": 0.2}, epochs=1) | {"lr": 0.001}


@pytest.fixture(params=["folder", "minio"])
def service(request, tmp_path, monkeypatch):
    minio = request.getfixturevalue("minio") if request.param == "minio" else None
    service = new_service(tmp_path, monkeypatch, minio)
    dataset = service.add_dataset(strategies.people(train=160, test=160, features=300))
    body = {"dataset": dataset, "architecture": NETWORK, "training": RECIPE}
    service.model = service.run("/models", name="m", **body)["id"]
    return service


in_a_folder = pytest.mark.parametrize("service", ["folder"], indirect=True)


def download(service, owner=None, format="safetensors", **headers):
    url = f"{owner or f'/models/{service.model}'}/checkpoint?format={format}"
    return service.http.get(url, headers=headers)


def remove(service, person):
    job = service.run("/unlearn", model=service.model, forget={"subjects": [person]})
    assert job["verdict"] == "passed", job
    return f"/jobs/{job['id']}"


def is_certified(service, job):
    signed = Certificate(**service.http.get(f"{job}/certificate").json())
    return Statement.unverified(signed).checkpoints == {
        f"model.{format}": hashlib.sha256(download(service, job, format).content).hexdigest()
        for format in ("safetensors", "pt")
    }


def tensors_of(service, owner=None):
    return {t.tobytes() for t in safetensors.numpy.load(download(service, owner).content).values()}


def pieces(service):
    return {file: service.vandal.read(file) for file in service.store.artifacts.listing("pieces")}


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_versions_share_their_tensors_until_a_purge_and_a_deletion_destroy_them(service, capsys):
    elsewhere = Store.open(service.settings.model_copy(update={"data_dir": service.folder / "api"}))
    other = Store(service.store.database, elsewhere.artifacts)
    other.artifacts.manifest = service.store.artifacts.manifest
    jobs = [remove(service, f"p{n}") for n in range(4)]
    assert all(is_certified(service, job) for job in jobs)
    every, kept = set().union(*(tensors_of(service, job) for job in jobs)), tensors_of(service)
    bodies = [tensor for tensor in every if len(tensor) == BODY_BYTES]
    assert len(bodies) < len(jobs)
    assert set(map(b"".join(pieces(service).values()).count, bodies)) == {1}
    if other.artifacts.cache_name:  # another machine has copies
        for job in jobs:
            other.artifacts.content(service.artifact(job), "model.pt")

    assert service.run(f"/models/{service.model}/purge")["error"] is None

    tombstones.drop_copies(other)
    left = on_disk(service.folder) + b"".join(map(service.vandal.read, service.vandal.files()))
    assert every - kept
    assert [tensor for tensor in every - kept if tensor in left] == []
    assert (download(service, jobs[0]).status_code, is_certified(service, jobs[-1])) == (410, True)
    assert is_certified(service, remove(service, "p9"))
    tombstones.destroy_due(service.store)  # the saved states that it replaced
    code, found = service.check(capsys)
    assert (code, found["unknown"], found["intact"]) == (0, [], len(service.vandal.files()))

    service.http.delete(f"/models/{service.model}").raise_for_status()
    assert pieces(service) == {}


def test_no_harmed_piece_is_served_trained_on_or_relied_on(service, capsys):
    remove(service, "p0")
    service.run(f"/models/{service.model}/purge")
    good = {format: download(service, format=format).content for format in ("safetensors", "pt")}
    for number, file in enumerate(pieces(service)):
        with service.vandal.harming(file, HARMS[number % len(HARMS)]):
            answers = {format: download(service, format=format) for format in good}
            refused = [format for format in good if answers[format].content != good[format]]
            assert refused
            assert all(f"{file} is " in refusal_in(answers[format]) for format in refused)
            if "safetensors" in refused:
                assert f"{file} is " in service.trial(forget={"subjects": ["p5"]})
            assert f"{file} is " in service.error_of(f"/models/{service.model}/purge")
            code, found = service.check(capsys)
            assert (code, [(each["file"], each["of"]) for each in found["damaged"]]) == (
                1,
                [(file, service.model)],
            )
            (copy := service.folder / "download").write_bytes(good[refused[0]])
            code, found = service.check(capsys, restore_from=[copy])
            assert (code, found["restored"]) == (0, [file])


@in_a_folder
def test_a_purge_destroys_the_pieces_that_a_killed_worker_or_a_restore_left(
    service, monkeypatch, capsys
):
    folder = service.folder / "service/store/pieces"
    shutil.copytree(folder, service.folder / "backup")
    first = set(pieces(service))
    with monkeypatch.context() as patch:
        patch.setattr(Supervisor, "_publish", Mock(side_effect=Killed))
        with pytest.raises(Killed):
            remove(service, "p0")
    unpublished = set(pieces(service)) - first
    (killed,) = service.http.get("/jobs", params={"status": "running"}).json()["items"]
    service.http.post(f"/jobs/{killed['id']}/cancel").raise_for_status()
    head = remove(service, "p1")
    assert service.run(f"/models/{service.model}/purge")["error"] is None
    kept = set(pieces(service))
    assert (bool(unpublished - kept), bool(first - kept)) == (True, True)
    assert service.check(capsys)[1]["intact"] == len(service.vandal.files())

    tombstones.destroy_due(service.store)
    shutil.copytree(service.folder / "backup", folder, dirs_exist_ok=True)
    (newer := folder / service.model / "0123").mkdir()
    (newer / "4567").write_bytes(b"stored after the dump")
    unknown = service.check(capsys)[1]["unknown"]
    assert (len(unknown) > 1, {each["spared"] for each in unknown}) == (True, {None})
    service.check(capsys, destroy_unknown=True)
    assert (set(pieces(service)), is_certified(service, head)) == (kept, True)


@in_a_folder
def test_a_download_can_be_resumed_anywhere(service):
    whole = download(service, format="pt")
    size, draw = len(whole.content), random.Random(0)
    bounds = [sorted(draw.sample(range(size), 2)) for _ in range(10)]
    parts = {f"{first}-{last}": slice(first, last + 1) for first, last in bounds}
    parts |= {"5-": slice(5, size), "-7": slice(size - 7, size), f"0-{2 * size}": slice(0, size)}
    for asked, part in parts.items():
        headers = {"Range": f"bytes={asked}", "If-Range": whole.headers["ETag"]}
        answer = download(service, format="pt", **headers)
        assert (answer.status_code, answer.content) == (206, whole.content[part])
        assert answer.headers["Content-Range"] == f"bytes {part.start}-{part.stop - 1}/{size}"

    beyond = download(service, format="pt", Range=f"bytes={size}-")
    assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")
    for headers in ({"Range": "bytes=x"}, {"Range": "bytes=0-9", "If-Range": '"another"'}):
        answer = download(service, format="pt", **headers)
        assert (answer.status_code, answer.content) == (200, whole.content)


@in_a_folder
def test_every_stored_file_but_the_signing_key_has_the_usual_mode(service, tmp_path):
    service.add_model(service.add_dataset(samples.blobs()), samples.RECIPE | {"epochs": 1})
    remove(service, "p0")
    (tmp_path / "usual").touch()

    modes = {
        file: stat.S_IMODE((tmp_path / "service/store" / file).stat().st_mode)
        for file in service.vandal.files()
    }

    assert {"model.safetensors", "lower"} < {file.rpartition("/")[2] for file in modes}
    (key,) = [file for file in modes if file.endswith("private.pem")]
    assert modes.pop(key) == 0o600
    assert set(modes.values()) == {stat.S_IMODE((tmp_path / "usual").stat().st_mode)}
