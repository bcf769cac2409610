"""A lookup says of each person what the stored rows and the lineage say."""

import json
import random
import tarfile
from collections import defaultdict

import numpy as np
import pytest
from sqlalchemy import select

from tests.store.freeze import FROZEN
from tests.support import people, samples
from tests.support.launcher import unlearnd
from unlearnd.core.ledger import lineage
from unlearnd.store import catalog
from unlearnd.store.db.tables import Model

NAMES = [*(f"p{n}" for n in range(8)), "q0", "q1", "typo"]


class Witness:
    """Reads the row tables in clear, and remembers the rows that purges take from them."""

    def __init__(self, office):
        self.office, self.known = office, set()
        self.trained, self.forgotten, self.pending = defaultdict(dict), defaultdict(set), {}

    def watch(self):
        with self.office.store.database.read() as session:
            for model in session.scalars(select(Model)):
                table = catalog.open_row_table(self.office.store.artifacts, model.dataset)
                ids, subjects = (np.array(table.column(c).to_pylist()) for c in ("id", "subject"))
                own = lineage.lineage_of(session, model.id)
                self.known |= set(subjects)
                self.trained[model.id] |= dict(
                    zip(ids[table.train], subjects[table.train], strict=True)
                )
                self.forgotten[model.id] |= set(ids[own.forgotten(len(ids)) & table.train])
                self.pending[model.id] = set(ids[own.carried(len(ids)) & table.train])

    def in_models(self, subject):
        found = {}
        for model, subjects in self.trained.items():
            if rows := {id for id, whose in subjects.items() if whose == subject}:
                left = rows - self.forgotten[model]
                outcome = "partly_removed" if left < rows else "not_requested"
                outcome = (
                    "pending" if left & self.pending[model] else outcome if left else "removed"
                )
                found[model] = (outcome, len(rows), len(rows - left))
        return found

    def overall(self, subject, is_asked):
        each = {outcome for outcome, *_ in self.in_models(subject).values()}
        if "pending" in each or len(each) == 1:
            return "pending" if "pending" in each else each.pop()
        if each:
            return "partly_removed"
        if subject not in self.known:
            return "not_found"
        return "not_trained_on" if is_asked else "not_requested"


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(1, 40))]
)
def test_lookups_agree_with_rows_and_lineage_after_any_history(office, seed):
    chance, witness = random.Random(seed), Witness(office)
    first, model = office.trained()
    models = [model, office.add_model(first, people.RECIPE), office.trained(people.blobs(4))[1]]
    asked = set()

    def send(url, named, **body):
        reply = office.post(url, policy="exact", **body)
        witness.watch()
        check(asked | named)
        if chance.random() < 0.25 and reply["status"] in ("open", "queued"):
            office.post(f"/{'requests' if url == '/requests' else 'jobs'}/{reply['id']}/cancel")
        else:
            asked.update(named)

    def check(asked):
        for subject in NAMES:
            found = office.person(subject)
            with_rows = (m for m in found["models"] if m["rows"])
            each = {m["model"]: (m["outcome"], m["rows"], m["removed_rows"]) for m in with_rows}
            assert each == witness.in_models(subject), subject
            assert found["outcome"] == witness.overall(subject, subject in asked), subject
            for item in (item for item in found["items"] if item["model"] not in each):
                assert (item["version"], item["removed_at"]) == (None, None), subject

    for _ in range(6):
        named, model = set(chance.sample(NAMES, 2)), chance.choice(models)
        loose = {"model": model, "ignore_unmatched": True}
        match chance.choice(["request", "request", "subjects", "row", "row", "purge"]):
            case "request":
                send("/requests", named, subjects=sorted(named), purge=chance.random() < 0.4)
            case "subjects":
                send("/unlearn", named, forget={"subjects": sorted(named)}, **loose)
            case "row":
                send("/unlearn", set(), forget={"ids": [chance.randrange(16)]}, **loose)
            case "purge":
                office.send(f"/models/{model}/purge")
        while office.supervisor.run_next("compute"):
            witness.watch()
        witness.watch()
        check(asked)


@pytest.mark.smoke
def test_a_mistyped_id_is_never_removed_or_purged_even_once_the_data_is_deleted(office):
    dataset, model = office.trained()
    rule = {"forget": {"subjects": ["p1", "p1x"]}, "ignore_unmatched": True}
    assert office.run("/unlearn", model=model, policy="exact", **rule)["not_found"] == 1
    office.run(f"/models/{model}/purge")

    for url in (None, f"/models/{model}", f"/datasets/{dataset}"):
        assert url is None or office.http.delete(url).status_code == 204
        real, mistyped = office.person("p1"), office.person("p1x")
        assert (real["outcome"], mistyped["outcome"]) == ("removed", "not_found")
        assert real["items"][0]["purged_at"] is not None
        (item,) = mistyped["items"]
        assert [item[key] for key in ("version", "removed_at", "purged_at")] == [None] * 3


def test_old_weights_that_come_back_after_a_purge_are_pending_until_retrained(office):
    dataset, model = office.trained()
    old = office.http.get(f"/models/{model}/checkpoint").content
    request = office.ask("p1", purge=True)
    clean = office.http.get(f"/models/{model}/checkpoint").content
    design = {"dataset": dataset, "architecture": samples.MLP}

    def upload(weights):
        file = office.http.post("/files", content=weights).json()["id"]
        return office.run("/models", name="copy", checkpoint=file, **design)["id"]

    upload(clean)
    assert [m["outcome"] for m in office.person("p1")["models"]] == ["removed", "not_trained_on"]
    assert office.again(request)["status"] == "done"

    returned = upload(old)
    assert office.person("p1")["outcome"] == "pending"
    assert office.again(request)["status"] == "needs_attention"

    office.http.patch(f"/models/{returned}", json={"training": people.RECIPE}).raise_for_status()
    assert office.again(request)["status"] == "done"
    assert office.person("p1")["outcome"] == "removed"


def test_what_the_release_stored_reads_truthfully(tmp_path, monkeypatch):
    with tarfile.open(FROZEN / "0002.tar.xz") as frozen:
        frozen.extractall(tmp_path, filter="data")
    folder = (tmp_path / "data").rename(tmp_path / "service")
    office = people.Office(tmp_path, monkeypatch)
    key = json.loads((folder / "contents.json").read_text())["key"]
    office.http.headers["Authorization"] = f"Bearer {key}"

    one_row_of_four, queued = office.person("p1"), office.person("p0")

    assert (one_row_of_four["outcome"], queued["outcome"]) == ("partly_removed", "pending")
    (model,) = one_row_of_four["models"]
    assert (model["rows"], model["removed_rows"]) == (4, 1)
    assert one_row_of_four["items"][0]["outcome"] == "partly_removed"
    assert {dataset["population"] for dataset in office.get("/datasets")["items"]} == {"subject"}
    assert office.excluded("p0", "p1") == ["p0"]


def test_the_client_and_the_command_line_tell_each_kind_of_person_apart(project, client, tmp_path):
    environment = project.environment()
    kinds = people.one_of_each_kind(client, tmp_path)

    for kind, (subject, outcome) in kinds.items():
        printed = unlearnd("lookup", "--subject", subject, environment=environment).stdout
        assert client.person(subject).outcome == outcome, kind
        assert printed.startswith(f"{outcome}: "), kind
        assert ("purged" in printed) == (kind == "purged"), printed
        was_changed = outcome in ("removed", "partly_removed", "unverified")
        assert ("in version" in printed) == was_changed, printed
