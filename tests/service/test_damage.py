"""Each kind of stored file is damaged, swapped and removed in turn. None is used."""

import base64
import csv
import hashlib
import json
import random
import shutil
import tarfile

import httpx
import pytest
from sqlalchemy import select

from tests.store.freeze import FROZEN
from tests.support import samples, strategies
from tests.support.damage import HARMS, Vandal
from tests.support.in_process import InProcess
from unlearnd.cli.server import check_store as command
from unlearnd.client import Client, UnlearndError
from unlearnd.contracts.errors import Unavailable
from unlearnd.contracts.resources import Job as JobReply
from unlearnd.core.evidence import signing
from unlearnd.store.db.tables import Baseline, Job, SavedState

SHORT = samples.RECIPE | {"epochs": 3}
RETRAIN = {"name": "retrain"}
ROWS = {"ids": [10, 11, 12]}


class Service(InProcess):
    def upload(self, content):
        return self.http.post("/files", content=content).json()["id"]

    def rows(self, table, **filters):
        with self.store.database.read() as session:
            return session.scalars(select(table).filter_by(**filters).order_by(table.seq)).all()

    def artifact(self, location):
        found = self.http.get(location).json()
        job = found["versions"][-1]["job"] if "versions" in found else found.get("job", found["id"])
        return self.rows(Job, id=job)[0].artifact

    def error_of(self, url, **body):
        """Returns the error of a request that makes a job, whether it is refused or fails."""
        answer = self.http.post(url, json=body)
        if answer.is_success:
            return self.finish(answer.headers["Location"])["error"]
        return refusal_in(answer)

    def trial(self, model=None, **options):
        body = {"forget": ROWS, "algorithm": samples.QUICK, "promote": False} | options
        return self.error_of("/unlearn", model=model or self.model, **body)

    def check(self, capsys, **options):
        capsys.readouterr()
        options = {"discard_baselines": False, "as_json": True} | options
        return command.check(self.settings, **options), json.loads(capsys.readouterr().out)


def refusal_in(answer):
    assert (answer.status_code, answer.json()["code"]) == (500, "damaged")
    return answer.json()["detail"]


def new_service(folder, monkeypatch, minio=None):
    for name, value in (minio.environment if minio else {}).items():
        monkeypatch.setenv(name, value)
    url = minio and minio.new_store()
    service = Service(folder, monkeypatch, store_url=url)
    where = (folder / "service/store", minio, url)
    service.vandal = Vandal(random.Random(0), service.store.artifacts, *where)
    return service


@pytest.fixture(scope="module", params=["folder", pytest.param("s3", marks=pytest.mark.thorough)])
def service(request, tmp_path_factory):
    minio = request.getfixturevalue("minio") if request.param == "s3" else None
    with pytest.MonkeyPatch.context() as monkeypatch:
        service = new_service(tmp_path_factory.mktemp("damage"), monkeypatch, minio)
        service.dataset = service.add_dataset(samples.blobs(train=80, test=80))
        service.model = model = service.add_model(service.dataset, SHORT)
        person = {"subjects": ["p0"]}
        service.deletion = service.run("/unlearn", model=model, forget=person, algorithm=RETRAIN)
        service.run("/baselines", model=model, forget=ROWS, count=1)
        service.run("/baselines", model=model, count=2)
        service.other_data = service.add_dataset(samples.blobs(train=84, test=80, seed=1))
        start = service.add_model(service.other_data, SHORT)
        service.pretrained = service.upload(service.http.get(f"/models/{start}/checkpoint").content)
        service.http.delete(f"/models/{start}")
        service.tuned = service.add_model(service.other_data, SHORT | {"init": service.pretrained})
        service.unused = service.upload((service.folder / "data.npz").read_bytes())
        body = {"forget": {"classes": [1]}, "algorithm": samples.QUICK, "promote": False}
        service.plotted = service.run("/unlearn", model=model, **body)["id"]
        yield service


def kinds_of_file(service):
    """Returns each kind's file, and the uses that must refuse it."""
    model, get = service.model, service.http.get
    head, data = map(service.artifact, (f"/models/{model}", f"/datasets/{service.dataset}"))
    baseline, fold, _ = service.rows(Baseline)
    trial = service.artifact(f"/jobs/{service.plotted}")
    job = f"/jobs/{service.deletion['id']}"

    def fetch(url):
        return lambda: refusal_in(get(url))

    def purge():
        return service.error_of(f"/models/{model}/purge")

    def needless_request():
        return service.trial(forget={"subjects": ["p0"]})

    def add_dataset():
        return service.error_of("/datasets", name="d", file=service.unused)

    def audit():
        return service.error_of("/audits", model=model, forget=ROWS, checkpoint=service.unused)

    def retrain():
        return service.trial(service.tuned, algorithm=RETRAIN)

    downloads = [fetch(f"/models/{model}/checkpoint"), fetch(f"{job}/checkpoint")]
    return {
        "upload": (f"files/{service.unused}/content", [add_dataset, audit]),
        "pretrained": (f"files/{service.pretrained}/content", [retrain]),
        "rows": (f"{data}/rows.parquet", [service.trial, purge]),
        "summary": (f"{data}/summary.json", [service.trial, purge]),
        "inputs": (f"{data}/inputs.npy", [service.trial, purge]),
        "head": (f"{head}/model.safetensors", [*downloads, service.trial, purge]),
        "pt": (f"{head}/model.pt", [fetch(f"{job}/checkpoint?format=pt"), needless_request, purge]),
        "trial": (f"{trial}/model.safetensors", [fetch(f"/jobs/{service.plotted}/checkpoint")]),
        "plots": (f"{trial}/row-plots.json", [fetch(f"/jobs/{service.plotted}/report.html")]),
        "baseline": (f"{baseline.artifact}/model.safetensors", [service.trial]),
        "fold": (f"{fold.artifact}/scores.npz", [service.trial, purge]),
    }


def certificates(service):
    with service.store.database.read() as session:
        return session.scalars(select(Job.id).where(Job.certificate.is_not(None))).all()


def test_no_harmed_file_is_served_trained_on_or_signed(service, capsys, pytestconfig):
    stored, signed = service.vandal.files(), certificates(service)
    is_whole = pytestconfig.option.thorough

    for number, (kind, (file, uses)) in enumerate(kinds_of_file(service).items()):
        for harm in HARMS if is_whole else [HARMS[number % len(HARMS)]]:
            with service.vandal.harming(file, harm):
                for error in (use() for use in uses):
                    assert f"{file} is " in (error or ""), (kind, harm, error)
                    assert "Restore it from a backup" in error
                code, found = service.check(capsys)
                assert (code, [each["file"] for each in found["damaged"]]) == (1, [file])

    assert (service.vandal.files(), certificates(service)) == (stored, signed)
    code, found = service.check(capsys)
    assert (code, found["intact"], found["damaged"]) == (0, len(stored), [])
    assert service.trial() is None


@pytest.mark.smoke
@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_signing_key_signs_nothing(service, harm):
    (file,) = [file for file in service.vandal.files() if file.endswith("private.pem")]
    with service.vandal.harming(file, harm), pytest.raises(Unavailable, match=f"{file}. Restore"):
        signing.signer(service.store, None)


@pytest.mark.smoke
def test_harmed_cached_outputs_are_computed_again(service, capsys):
    file = f"{service.artifact(f'/models/{service.model}')}/outputs.npz"
    body = {"model": service.model, "forget": ROWS, "algorithm": samples.QUICK, "promote": False}

    def figures():
        job = service.run("/unlearn", **body, seed=1)
        return service.http.get(f"/jobs/{job['id']}/report").json()["accuracy"]

    expected = figures()
    with service.vandal.harming(file, "swapped"):
        code, found = service.check(capsys)
        assert (code, [each["kind"] for each in found["damaged"]]) == (0, ["cache"])
        assert figures() == expected


def test_a_dry_run_shows_damage_and_a_peoples_request_waits_for_its_repair(service):
    def status():
        return service.finish(location)["status"]

    person = {"subjects": ["p1"]}
    service.run("/unlearn", model=service.model, forget=person, algorithm=RETRAIN)
    file = f"{service.artifact(f'/models/{service.model}')}/model.safetensors"
    with service.vandal.harming(file, "removed"):
        dry = service.run(f"/models/{service.model}/purge", dry_run=True)
        (blocker,) = service.http.get(f"/jobs/{dry['id']}/report").json()["blockers"]
        assert (blocker["id"], file in blocker["reason"]) == (service.model, True)

        location = service.send("/requests", **person, purge=True, accept_inconclusive=True)
        assert status() == "needs_attention"
        assert file in str(service.http.get(location).json()["attention"])
        assert service.http.get(f"/datasets/{service.dataset}").json()["rows"]["train"] == 80

    service.http.post(f"{location}/retry").raise_for_status()
    assert status() == "done"


def test_damaged_baselines_can_be_discarded_and_saved_states_heal(tmp_path, monkeypatch, capsys):
    service = new_service(tmp_path, monkeypatch)
    dataset = service.add_dataset(samples.blobs(train=80, test=80))
    service.model = service.add_model(dataset, SHORT)
    service.run("/baselines", model=service.model, forget=ROWS, count=1)
    (baseline,) = service.rows(Baseline)
    service.vandal.write(f"{baseline.artifact}/model.safetensors", b"")
    assert service.trial()

    code, found = service.check(capsys, discard_baselines=True)

    assert (code, found["discarded"], service.trial()) == (0, [baseline.id], None)
    sharded = service.add_model(dataset, SHORT | {"strategy": strategies.SISA})
    for state in service.rows(SavedState):
        service.vandal.write(state.file, b"")
    assert service.check(capsys)[0] == 0
    job = service.run("/unlearn", model=sharded, forget=ROWS)
    assert service.http.get(f"/jobs/{job['id']}/report").json()["strategy"]["damaged_states"]


@pytest.mark.thorough
def test_texts_and_a_hugging_face_folder_are_checked_too(tmp_path, monkeypatch):
    from tests.support.saved_models import messages, text_folder

    service = new_service(tmp_path, monkeypatch)
    with (tmp_path / "messages.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("mood", "message"), *messages(60)])
    file = service.upload((tmp_path / "messages.csv").read_bytes())
    dataset = service.run("/datasets", name="d", file=file, label="mood", text="message")["id"]
    text_folder(tmp_path / "base")
    shutil.make_archive(tmp_path / "base", "zip", tmp_path / "base")
    body = {"dataset": dataset, "checkpoint": service.upload((tmp_path / "base.zip").read_bytes())}
    model = service.run("/models", name="m", architecture={"name": "huggingface"}, **body)["id"]
    head, data = map(service.artifact, (f"/models/{model}", f"/datasets/{dataset}"))

    for harm in HARMS:
        with service.vandal.harming(f"{data}/texts.bin", harm):
            assert f"{data}/texts.bin is " in service.trial(model)
        with service.vandal.harming(f"{head}/model.zip", harm):
            assert f"{head}/model.zip is " in service.trial(model)
            download = service.http.get(f"/models/{model}/checkpoint?format=zip")
            assert f"{head}/model.zip is " in refusal_in(download)


@pytest.fixture
def released(tmp_path):
    """The data folder of a release that kept no digests of files."""
    with tarfile.open(FROZEN / "0002.tar.xz") as frozen:
        frozen.extractall(tmp_path, filter="data")
    folder = (tmp_path / "data").rename(tmp_path / "service")
    return json.loads((folder / "contents.json").read_text())


def upgraded(tmp_path, monkeypatch, released):
    service = new_service(tmp_path, monkeypatch)
    service.http.headers["Authorization"] = f"Bearer {released['key']}"
    service.model = released["model"]
    return service


def test_what_an_earlier_release_stored_is_checked_as_far_as_it_can_be(
    tmp_path, monkeypatch, released, capsys
):
    service = upgraded(tmp_path, monkeypatch, released)
    code, found = service.check(capsys)
    assert (code, found["damaged"], found["without_digest"]) == (0, [], [])

    for file in service.vandal.files():
        if not file.endswith("private.pem"):
            with service.vandal.harming(file, "flipped"):
                assert [each["file"] for each in service.check(capsys)[1]["damaged"]] == [file]


def test_a_dataset_that_was_damaged_before_the_upgrade_is_not_adopted(
    tmp_path, monkeypatch, released, capsys
):
    good = {path: path.read_bytes() for path in (tmp_path / "service").rglob("inputs.npy")}
    for path, content in good.items():
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    service = upgraded(tmp_path, monkeypatch, released)

    assert service.http.get("/readyz").status_code == 200
    for path in ("/models", "/jobs", f"/models/{service.model}/versions"):
        assert service.http.get(path).json()["items"]
    assert "did not match its dataset's digest" in service.trial()
    assert "did not match" in refusal_in(service.http.post("/lookup", json={"subject": "p9"}))
    assert service.check(capsys)[0] == 1

    for path, content in good.items():
        path.write_bytes(content)
    assert service.check(capsys)[0] == 0
    assert service.http.post("/lookup", json={"subject": "p9"}).json()["datasets"]


@pytest.mark.smoke
def test_the_client_saves_no_download_that_was_damaged_on_its_way(service, tmp_path):
    sent = service.http.get(f"/models/{service.model}/checkpoint")
    digest = base64.b64encode(hashlib.sha256(sent.content).digest()).decode()
    assert sent.headers["Repr-Digest"] == f"sha-256=:{digest}:"
    job, path = JobReply(**service.deletion), tmp_path / "model.safetensors"

    def download(content):
        with Client("http://127.0.0.1", "unused") as client:
            headers = {"Repr-Digest": sent.headers["Repr-Digest"]}
            link = httpx.MockTransport(
                lambda _: httpx.Response(200, headers=headers, content=content)
            )
            client._http._http = httpx.Client(base_url="http://127.0.0.1", transport=link)
            return client.download(job, path)

    download(sent.content)
    with pytest.raises(UnlearndError, match="arrived damaged"):
        download(sent.content[:-1] + bytes([sent.content[-1] ^ 1]))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], sent.content)
