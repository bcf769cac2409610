"""How a batch forms, and follows its leader from state to state, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.store.test_jobs import EXPIRED, Queue
from unlearnd.contracts.errors import Conflict
from unlearnd.contracts.requests import UnlearnRequest
from unlearnd.core.deletions.payloads import UnlearnPayload
from unlearnd.store.db.tables import Deletion
from unlearnd.store.queue import batches, jobs


class Requests(Queue):
    def ask(self, count=1, key="k", model="m"):
        return [
            self.add(model_id=model, batch_key=key, deletion=Deletion(policy="weights"))
            for _ in range(count)
        ]

    def of(self, ids, field):
        return [getattr(self[id], field) for id in ids]

    def finish_next(self):
        with self.database.write() as session:
            job = jobs.succeed(session, jobs.claim_next(session, "compute", "a", 60))
            return [member.id for member in batches.members(session, job)]


@pytest.fixture
def queue(database, project_id):
    return Requests(database, project_id)


def key(**options):
    request = UnlearnRequest(**{"model": "m", "forget": {"ids": [1]}} | options)
    return UnlearnPayload.of(request).batch_key() if request.may_share_a_run else None


def test_requests_share_by_default_unless_they_name_a_seed_or_a_method():
    own = {"forget": {"classes": [2]}, "reference": "r", "ignore_unmatched": True}
    assert key() == key(**own) == key(algorithm={"name": "auto"}) == key(seed=0, batch=True)
    named = [{"seed": 1}, {"algorithm": {"name": "retrain"}}]
    named += [{"algorithm": {"name": "auto", "fallback": "none"}}]
    for alone in (*named, {"seed": 0}, {"batch": False}, {"promote": False, "batch": True}):
        assert key(**alone) is None
    unequal = [{}, *named, {"policy": "exact"}, {"max_utility_loss": 0.5}, {"attention_maps": True}]
    assert len({key(**options, batch=True) for options in unequal} - {None}) == len(unequal)


def test_a_batch_ends_at_any_other_job_of_its_model(queue):
    first = queue.ask(2)
    elsewhere = queue.ask(model="n")
    (withdrawn,) = queue.ask(key=None)
    first += queue.ask()
    queue.cancel(withdrawn)
    between = [queue.add(model_id="m", lane="compute")]
    second, unequal, third = queue.ask(2), queue.ask(key="other"), queue.ask()

    runs = [queue.finish_next() for _ in range(6)]

    assert runs == [first, elsewhere, between, second, unequal, third]
    assert queue.of(first, "artifact") == [f"jobs/{first[0]}/1"] * 3
    assert queue.of(first + third, "batch_id") == [first[0]] * 3 + [None]


def test_a_batch_has_a_greatest_size(queue, monkeypatch):
    monkeypatch.setattr(batches, "MOST_REQUESTS", 3)
    ids = queue.ask(5)
    assert [queue.finish_next(), queue.finish_next()] == [ids[:3], ids[3:]]


def test_a_request_that_comes_during_a_run_waits_for_the_next(queue):
    ids = queue.ask(2)
    claim = queue.claim()
    late = queue.ask()
    assert queue.claim() is None
    queue.do(jobs.succeed, claim)
    assert queue.of(ids + late, "status") == ["succeeded", "succeeded", "queued"]


@pytest.mark.parametrize("position", [0, 1])
def test_a_withdrawal_restarts_the_others(queue, position):
    ids = queue.ask(3)
    claim = queue.claim()

    queue.cancel(withdrawn := ids.pop(position))

    assert not queue.do(jobs.renew, claim, 60, {})
    assert queue.of(ids, "status") == ["queued"] * 2
    assert queue.finish_next() == ids
    assert queue.do(jobs.succeed, claim) is None
    assert (queue.of(ids, "attempts"), queue.of(ids, "crashes")) == ([2, 2], [0, 0])
    job = queue[withdrawn]
    assert (job.status, job.deletion.state, job.batch_id) == ("cancelled", "withdrawn", None)


def test_withdrawing_a_request_behind_a_batch_leaves_it_running(queue):
    queue.ask(2)
    claim = queue.claim()
    queue.cancel(*queue.ask())
    assert queue.do(jobs.renew, claim, 60, {})


def test_every_way_back_to_the_queue_takes_the_whole_batch(queue):
    ids = queue.ask(3)
    ways = [
        lambda claim: queue.do(jobs.hand_back, claim),
        lambda _: queue.do(jobs.start_over, [queue[id] for id in ids]),
        lambda _: queue.do(jobs.requeue_expired),
        lambda _: queue.do(jobs.requeue_left_by, "a"),
    ]
    for way, crashes in zip(ways, [0, 0, 1, 2], strict=True):
        claim = queue.claim(lease=EXPIRED)
        assert queue.of(ids, "status") == ["running"] * 3
        way(claim)
        assert queue.of(ids, "status") == ["queued"] * 3
        assert (queue.of(ids, "crashes"), queue.of(ids, "batch_id")) == ([crashes] * 3, [None] * 3)


def test_only_those_that_died_three_times_fail(queue):
    early = queue.ask(2)
    queue.do(jobs.crashed, queue.claim(), "it was killed")
    late = queue.ask()
    for _ in range(2):
        queue.do(jobs.crashed, queue.claim(), "it was killed")

    assert queue.of(early + late, "status") == ["failed", "failed", "queued"]
    assert queue.actions() == ["job.failed"] * 2


def test_a_run_that_fails_fails_each_request_and_each_can_be_withdrawn(queue):
    ids = queue.ask(3)
    queue.do(jobs.fail, queue.claim(), "no luck")
    queue.cancel(ids[1])

    assert queue.of(ids, "error") == ["no luck"] * 3
    assert [d.state for d in queue.of(ids, "deletion")] == ["pending", "withdrawn", "pending"]
    assert queue.actions() == ["job.failed"] * 3 + ["job.cancelled"]


def test_no_run_is_published_with_a_request_that_was_withdrawn_meanwhile(queue, monkeypatch):
    monkeypatch.setattr(batches, "MOST_REQUESTS", 4)
    ids, published = queue.ask(40), []

    def work():
        while {"queued", "running"} & set(queue.of(ids[-4:], "status")):
            if (claim := queue.claim()) is None:
                continue
            with queue.database.read() as session:
                read = [job.id for job in batches.members(session, jobs.of(session, claim))]
            with queue.database.write() as session:
                if job := jobs.succeed(session, claim):
                    for member in batches.members(session, job):
                        member.deletion.state = "applied"
                    published.extend(read)

    def withdraw():
        for id in ids[::3]:
            with suppress(Conflict):
                queue.cancel(id)

    with ThreadPoolExecutor(3) as threads:
        for thread in [threads.submit(task) for task in (withdraw, work, work)]:
            thread.result()

    assert sorted(published) == sorted(id for id in ids if queue[id].status == "succeeded")
    assert set(queue.of(set(ids) - set(published), "status")) <= {"cancelled"}
