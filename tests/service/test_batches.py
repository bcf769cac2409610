"""Queued requests share a run, and each keeps its own report, certificate and fate."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import samples
from tests.support.in_process import InProcess
from tests.support.samples import ENDLESS, QUICK
from tests.support.server import Server, until
from unlearnd.contracts.proof import Certificate
from unlearnd.core.deletions import admission
from unlearnd.core.evidence import certificates
from unlearnd.data.dataset import PreparedDataset
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement
from unlearnd.store import row_tables
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.supervisor import Supervisor

EMPIRICAL = {"algorithm": QUICK, "batch": True}


class Desk(InProcess):
    """One model, whose requests stay queued until `work` is called."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.dataset = self.add_dataset(samples.blobs())
        self.model = self.add_model(self.dataset)

    def ask(self, *people, **options):
        """Queues a request for each person or rule, with the person as its reference."""
        bodies = [
            {"forget": {"subjects": [p]}, "reference": p} if isinstance(p, str) else {"forget": p}
            for p in people
        ]
        common = {"model": self.model, "ignore_unmatched": True} | options
        return [self.send("/unlearn", **body, **common).removeprefix("/jobs/") for body in bodies]

    def work(self):
        self.finish("/jobs")

    def get(self, id, part=""):
        return self.http.get(f"/jobs/{id}{part}").raise_for_status().json()

    def of(self, ids, field):
        return [self.get(id)[field] for id in ids]

    def counts(self, ids, field):
        return [self.get(id, "/report")["forget"][field] for id in ids]

    def statement(self, id):
        keys = envelope.keys_in(self.http.get("/public-key").content)
        return Statement.verified(Certificate.model_validate(self.get(id, "/certificate")), keys)

    def download(self, url):
        reply = self.http.get(f"{url}/checkpoint")
        return hashlib.sha256(reply.content).hexdigest() if reply.is_success else reply.status_code

    def head(self):
        return self.download(f"/models/{self.model}")

    def lookup(self, person):
        return self.http.post("/lookup", json={"subject": person}).json()["items"]

    def purge(self, **options):
        job = self.run(f"/models/{self.model}/purge", **options)
        assert job["status"] == "succeeded", job["error"]
        return self.get(job["id"], "/report")

    def files_of(self, id):
        return self.store.artifacts.names(f"jobs/{id}")

    def check_evidence(self, id):
        """The download, the report and the log entry are those that the certificate names."""
        statement, report = self.statement(id), self.http.get(f"/jobs/{id}/report")
        facts, job = statement.predicate, self.get(id)
        assert facts["job"] == report.json()["job"] == id
        assert facts["report"]["sha256"] == hashlib.sha256(report.content).hexdigest()
        assert (facts["reference"], facts["verdict"]) == (job["reference"], job["verdict"])
        assert (facts["output"]["version"], facts["batch"]) == (
            job["version"],
            report.json()["batch"],
        )
        weights = self.http.get(f"/jobs/{id}/checkpoint?force=true").content
        assert hashlib.sha256(weights).hexdigest() == facts["output"]["sha256"]
        assert statement.checkpoints["model.safetensors"] == facts["output"]["sha256"]
        query = {"target": id, "action": "job.succeeded"}
        (entry,) = self.http.get("/audit-log", params=query).json()["items"]
        assert facts["audit_log"] == {"entry": entry["number"], "hash": entry["hash"]}
        assert self.http.get("/audit-log/verify").json()["intact"]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Desk(tmp_path, monkeypatch)


@pytest.fixture(params=["sqlite", "postgresql"])
def either_desk(request, tmp_path, monkeypatch):
    url = None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    desk = Desk(tmp_path, monkeypatch, database_url=url)
    yield desk
    desk.store.database.engine.dispose()


def during_next_run(monkeypatch, event):
    compute = Attempt.compute

    def disturbed(*arguments):
        monkeypatch.setattr(Attempt, "compute", compute)
        result = compute(*arguments)
        event()
        return result

    monkeypatch.setattr(Attempt, "compute", disturbed)


def test_each_request_has_its_own_counts_and_evidence(either_desk):
    desk = either_desk
    desk.ask("p9", policy="exact")
    desk.work()
    ids = desk.ask("absent", "p0", {"ids": [0, 4, 36]}, "q1", "p9", "p2", policy="exact")
    desk.work()

    nothing = "nothing_to_forget"
    assert desk.of(ids, "verdict") == [nothing, "passed", "passed", nothing, nothing, "passed"]
    assert desk.of(ids, "version") == [None, 3, 3, None, None, 3]
    assert desk.of(ids, "deletion") == ["applied"] * 6
    assert desk.of(ids, "batch_id") == [ids[0]] * 6
    assert desk.counts(ids, "rows") == [0, 4, 2, 0, 0, 4]
    assert desk.counts(ids, "already_forgotten") == [0, 0, 1, 0, 4, 0]
    assert desk.counts(ids, "cumulative_rows") == [4, 8, 9, 9, 9, 13]
    assert desk.counts(ids, "not_found") == [1, 0, 0, 0, 0, 0]
    assert desk.counts(ids, "held_out_only") == [0, 0, 0, 1, 0, 0]
    assert desk.counts(ids, "carried_rows") == [0] * 6
    assert len(set(desk.counts(ids, "digest"))) == 6
    for id in ids:
        desk.check_evidence(id)
        assert desk.download(f"/jobs/{id}") == desk.head()
        batch = {"id": ids[0], "requests": 6, "rows": 9, "verdict_covers": "request"}
        assert desk.get(id, "/report")["batch"] == batch
        assert desk.http.get(f"/jobs/{id}/report.html").is_success
    model = desk.http.get(f"/models/{desk.model}").json()
    assert (model["head"], model["versions"][-1]["job"], model["pending_rows"]) == (3, ids[1], 0)
    (found,) = desk.lookup("p2")
    assert (found["removed_by"], found["version"], found["policy_met"]) == (ids[5], 3, "exact")


@pytest.mark.smoke
def test_a_batch_gives_the_weights_of_one_request_for_all_its_rows(desk):
    (trial,) = desk.ask({"subjects": ["p0", "p1", "p2"]}, policy="exact", promote=False)
    desk.ask("p0", "p1", "p2", policy="exact")
    desk.work()
    assert desk.download(f"/jobs/{trial}") == desk.head()


def test_an_empirical_verdict_says_that_it_covers_the_group(desk):
    ids = desk.ask("p0", "p1", "q0", **EMPIRICAL)
    (alone,) = desk.ask("p2", algorithm=QUICK)
    desk.work()

    for id in ids[:2]:
        assert "covers their 8 rows as a group" in desk.get(id, "/report")["reason"]
        assert desk.statement(id).predicate["batch"]["verdict_covers"] == "group"
        assert "<b>as a group</b>" in desk.http.get(f"/jobs/{id}/report.html").text
    assert desk.statement(ids[2]).predicate["batch"]["verdict_covers"] == "request"
    assert desk.statement(alone).predicate["batch"] is desk.get(alone)["batch_id"] is None


def test_no_batch_crosses_another_job_or_unequal_options(desk):
    upload = desk.http.get(f"/models/{desk.model}/checkpoint").content
    checkpoint = desk.http.post("/files", content=upload).json()["id"]
    ids = desk.ask("p0", "p1")
    desk.send("/audits", model=desk.model, forget={"ids": [99]}, checkpoint=checkpoint)
    ids += desk.ask("p2", "p3")
    desk.send(f"/models/{desk.model}/purge", dry_run=True)
    ids += desk.ask("p4") + desk.ask("p5", policy="exact") + desk.ask("p6", "p7", batch=False)
    desk.work()
    assert desk.of(ids, "version") == [2, 2, 3, 3, 4, 5, 6, 7]


def test_a_batch_with_nothing_to_forget_makes_no_version(desk):
    before, ids = desk.head(), desk.ask("q0", "absent")
    desk.work()
    assert desk.of(ids, "verdict") == ["nothing_to_forget"] * 2
    assert (desk.of(ids, "deletion"), desk.head()) == (["applied"] * 2, before)
    for id in ids:
        desk.check_evidence(id)


def test_a_failed_verdict_leaves_open_those_with_rows_and_the_next_batch_carries_them(desk):
    before = desk.head()
    failed = desk.ask("q0", {"classes": [0]}, {"classes": [1]}, **EMPIRICAL)
    desk.work()
    assert desk.of(failed, "verdict") == ["nothing_to_forget", "failed", "failed"]
    assert desk.of(failed, "deletion") == ["applied", "pending", "pending"]
    assert [desk.download(f"/jobs/{id}") for id in failed] == [before, 409, 409]
    for id in failed:
        desk.check_evidence(id)

    desk.http.post(f"/jobs/{failed[2]}/cancel").raise_for_status()
    ids = desk.ask("q1", "p0", "p1", policy="exact")
    desk.work()
    assert (desk.counts(ids, "rows"), desk.counts(ids, "carried_rows")) == ([0, 4, 4], [0, 99, 0])
    carried = [desk.statement(id).predicate["carried_requests"] for id in ids]
    assert carried == [[], [failed[1]], []]
    assert desk.of(failed, "deletion") == ["applied", "applied", "withdrawn"]


@pytest.mark.smoke
def test_a_run_that_fails_leaves_every_request_open(desk):
    ids = desk.ask("p0", "p1", algorithm={"name": "finetune", "lr": 1e20}, batch=True)
    desk.work()
    assert (desk.of(ids, "status"), desk.of(ids, "deletion")) == (["failed"] * 2, ["pending"] * 2)
    assert desk.http.get(f"/models/{desk.model}").json()["pending_rows"] == 8


@pytest.mark.parametrize("position", [0, 1])
def test_a_withdrawal_during_the_run_restarts_it_without_those_rows(desk, monkeypatch, position):
    people = ["p0", "p1", "p2"]
    stay = {"subjects": people[:position] + people[position + 1 :]}
    (trial,) = desk.ask(stay, policy="exact", promote=False)
    desk.work()
    ids = desk.ask(*people, policy="exact")
    withdrawn = ids.pop(position)
    during_next_run(monkeypatch, lambda: desk.http.post(f"/jobs/{withdrawn}/cancel"))
    desk.work()

    assert (desk.of(ids, "version"), desk.of(ids, "attempts")) == ([2, 2], [2, 2])
    assert desk.head() == desk.download(f"/jobs/{trial}")
    assert (desk.get(withdrawn)["status"], desk.files_of(withdrawn)) == ("cancelled", [])
    assert desk.lookup(people[position])[0]["removed_by"] is None


def test_a_batch_removes_doubtful_rows_again_and_lookups_know_after_a_purge(either_desk):
    desk = either_desk
    weak = desk.ask({"ids": [3]}, {"ids": [2]}, policy="outputs", **EMPIRICAL)
    desk.work()
    assert [found["policy_met"] for found in desk.lookup("p0")] == [None] * 2
    hiding = {"policy": "outputs", "algorithm": {"name": "auto", "fallback": "none"}, "batch": True}
    again = desk.ask({"classes": [3]}, {"classes": [2]}, **hiding)
    desk.work()

    assert (desk.counts(again, "rows"), desk.counts(again, "cumulative_rows")) == (
        [100, 100],
        [101, 200],
    )
    reports = [desk.get(id, "/report") for id in again]
    assert [report["removed_again"] for report in reports] == [[weak[0]], [weak[1]]]
    assert [(report["verdict"], report["from_scratch"]) for report in reports] == [
        ("passed", False)
    ] * 2
    assert desk.purge()["requests"] == weak + again
    assert [found["policy_met"] for found in desk.lookup("p0")] == ["outputs"] * 4


def test_purges_spare_a_batchs_weights_only_while_they_are_the_head(desk):
    ids = desk.ask("q0", "p0", "p1", policy="exact")  # the leader makes no version
    desk.work()
    head = desk.head()

    assert desk.purge()["requests"] == ids
    assert [desk.head(), *(desk.download(f"/jobs/{id}") for id in ids)] == [head] * 4
    assert all(name.startswith("1/model.") for name in desk.files_of(ids[0]))

    later = desk.ask("p0", "p2", policy="exact")
    desk.work()
    assert desk.counts(later, "already_forgotten") == [4, 0]
    assert desk.counts(later, "cumulative_rows") == [8, 12]
    desk.purge()
    assert [desk.download(f"/jobs/{id}") for id in ids] == [410] * 3
    assert desk.files_of(ids[0]) == []

    assert desk.http.delete(f"/models/{desk.model}").is_success
    assert [desk.download(f"/jobs/{id}") for id in later] == [410] * 2
    assert desk.files_of(later[0]) == []
    assert desk.http.get(f"/jobs/{later[1]}/report.html").is_success


def test_another_models_purge_restarts_a_batch_on_the_rewritten_data(desk, monkeypatch):
    other = desk.add_model(desk.dataset)
    desk.ask("p0", policy="exact")
    desk.ask("p0", policy="exact", model=other)
    desk.work()
    ids = desk.ask("p1", "p0", "p2", policy="exact", model=other)
    desk.send(f"/models/{desk.model}/purge")
    during_next_run(monkeypatch, lambda: desk.supervisor.run_next("compute"))
    desk.work()

    assert (desk.of(ids, "attempts"), desk.of(ids, "version")) == ([2] * 3, [3, None, 3])
    assert desk.counts(ids, "rows") == [4, 0, 4]
    assert desk.counts(ids, "already_forgotten") == [0, 4, 0]
    assert desk.http.get(f"/models/{desk.model}").json()["pending_rows"] == 8


def test_a_publication_may_outlast_the_lease(either_desk, monkeypatch):
    desk, issue, reconciled = either_desk, certificates.issue, []
    settings = desk.settings.model_copy(update={"lease_seconds": 0.5})
    desk.supervisor = Supervisor(desk.store, settings, "test")

    def requeue_expired():
        with desk.store.database.write() as session:
            jobs.requeue_expired(session)

    def slowly(*arguments):
        time.sleep(0.6)
        reconciled.append(threads.submit(requeue_expired))
        issue(*arguments)

    monkeypatch.setattr(certificates, "issue", slowly)
    ids = desk.ask("p0", "p1", "p2", policy="exact")
    with ThreadPoolExecutor() as threads:
        desk.work()

    assert [future.result() for future in reconciled] == [None] * 3
    assert (desk.of(ids, "status"), desk.of(ids, "attempts")) == (["succeeded"] * 3, [1] * 3)


def test_a_burst_is_admitted_without_reading_the_queue_and_runs_once(desk, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(admission, "lineage_of")
        ids = desk.ask(*({"ids": [row]} for row in range(120)), policy="exact")
    rest = {"model": desk.model, "forget": {"ids": list(range(120, 400))}}
    assert "every training row" in desk.http.post("/unlearn", json=rest).text
    desk.work()

    assert set(desk.of(ids, "version")) == {2}
    desk.check_evidence(ids[-1])


def test_admission_counts_the_requests_of_other_models_and_linked_datasets(desk):
    same = desk.add_model(desk.dataset)
    linked = desk.add_model(desk.add_dataset(samples.blobs(), follows=desk.dataset))
    desk.ask({"subjects": [f"p{n}" for n in range(99)]})
    for model in (same, linked):
        last = {"model": model, "forget": {"subjects": ["p99"]}}
        assert "every training row" in desk.http.post("/unlearn", json=last).text


def test_admission_keeps_a_row_table_for_seconds_only(desk, monkeypatch):
    reads, read = [], PreparedDataset.columns
    monkeypatch.setattr(PreparedDataset, "columns", lambda *a: reads.append(a) or read(*a))
    monkeypatch.setattr(row_tables, "_KEEP_SECONDS", 600)
    desk.ask("p0")
    first = len(reads)
    desk.ask("p1")
    assert len(reads) == first

    monkeypatch.setattr(row_tables, "_KEEP_SECONDS", 0)
    desk.ask("p2")
    assert len(reads) == 2 * first > 0


@pytest.mark.parametrize("kill", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_every_request_shows_the_runs_progress_and_survives_the_end_of_serve(tmp_path, kill):
    with Server(tmp_path / "data") as server:
        client = server.client
        dataset = client.add_dataset(samples.save(tmp_path, samples.blobs()))
        model = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
        ahead = client.unlearn(model, {"ids": [0]}, algorithm=ENDLESS)
        rules = [{"subjects": [f"p{n}"]} for n in range(3)]
        sent = [client.unlearn(model, rule, algorithm=ENDLESS, batch=True) for rule in rules]
        client.cancel(ahead)
        until(lambda: client.job(sent[2]).progress.stage == "unlearning")
        assert server.http.delete(f"/models/{model.id}").status_code == 409

        server.stop(kill=kill)
        client = server.start().client
        until(lambda: client.job(sent[2]).attempts == 2)
        client.cancel(sent[0])
        until(lambda: client.job(sent[2]).batch_id == sent[1].id)
        last = [client.unlearn(model, rule, policy="exact") for rule in rules]
        for job in sent[1:]:
            client.cancel(job)

        ended = server.http.get(f"/jobs/{last[2].id}?wait=60").json()
        assert (ended["version"], ended["batch_id"]) == (2, last[0].id)
        assert client.report(last[1]).forget.rows == 4
