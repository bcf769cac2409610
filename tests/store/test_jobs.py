"""A job's transitions, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from unlearnd.contracts.errors import Conflict, QueueFull
from unlearnd.core.deletions import cancelling
from unlearnd.store.db import keys
from unlearnd.store.db.tables import AuditEntry, Deletion, Job
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind

EXPIRED = -1


class Queue:
    """Each step is a transaction of its own."""

    def __init__(self, database, project_id):
        self.database, self.project_id = database, project_id

    def do(self, transition, *arguments, **values):
        with self.database.write() as session:
            return transition(session, *arguments, **values)

    def add(self, lane="compute", **values):
        return self.do(
            jobs.enqueue, self.project_id, JobKind.UNLEARN, lane=lane, request={}, **values
        ).id

    def add_deletion(self):
        return self.add(model_id="m", deletion=Deletion(policy="weights"))

    def claim(self, lane="compute", lease=60, worker="a"):
        return self.do(jobs.claim_next, lane, worker, lease)

    def cancel(self, id):
        with self.database.write() as session:
            cancelling.cancel(session, session.scalars(select(Job).filter_by(id=id)).one(), "key")

    def __getitem__(self, id):
        with self.database.read() as session:
            return session.scalars(select(Job).filter_by(id=id)).one()

    def actions(self):
        with self.database.read() as session:
            return list(session.scalars(select(AuditEntry.action).order_by(AuditEntry.seq)))


@pytest.fixture
def queue(database, project_id):
    return Queue(database, project_id)


def test_jobs_start_oldest_first_within_their_lane(queue):
    first, upload, second = queue.add(), queue.add("prepare"), queue.add()

    assert queue.do(jobs.waiting_lanes) == ["prepare", "compute"]
    assert [queue.claim().job_id, queue.claim().job_id, queue.claim()] == [first, second, None]
    assert queue.do(jobs.waiting_lanes) == ["prepare"]
    assert queue.claim("prepare").job_id == upload


def test_a_models_jobs_run_one_after_another_and_hold_up_no_other_model(queue):
    first, second, other = (queue.add(model_id=model) for model in "mmn")

    running = queue.claim()
    assert [running.job_id, queue.claim().job_id, queue.claim()] == [first, other, None]
    assert queue.do(jobs.waiting_lanes) == []
    queue.do(jobs.succeed, running)
    assert queue.claim().job_id == second


def test_parts_run_side_by_side_and_their_whole_after_them(queue):
    parts = [queue.add(model_id="m", part_of="whole") for _ in range(2)]
    queue.add(model_id="m", id="whole")

    claims = [queue.claim(), queue.claim()]
    assert [claim.job_id for claim in claims] == parts
    for claim in claims:
        assert queue.claim() is None
        queue.do(jobs.succeed, claim)
    assert queue.claim().job_id == "whole"


def test_racing_workers_take_each_job_once_and_in_its_models_order(queue):
    added = {queue.add(model_id=f"m{n % 5}"): f"m{n % 5}" for n in range(40)}
    started = []

    def work(worker):
        while len(started) < len(added):
            if claim := queue.claim(worker=worker):
                started.append(claim.job_id)
                queue.do(jobs.succeed, claim)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, "abcd"))

    assert sorted(started, key=added.get) == sorted(added, key=added.get)


def test_only_an_expired_lease_is_requeued(queue):
    expired, renewed = queue.add(), queue.add()
    queue.claim(lease=EXPIRED)
    assert queue.do(jobs.renew, queue.claim(lease=EXPIRED), 60, {"stage": "x"})

    queue.do(jobs.requeue_expired)

    assert (queue[expired].status, queue[expired].crashes) == ("queued", 1)
    assert (queue[renewed].status, queue[renewed].crashes) == ("running", 0)


def test_an_overtaken_attempt_can_change_nothing(queue):
    id = queue.add()
    late = queue.claim(lease=EXPIRED)
    queue.do(jobs.requeue_expired)
    current = queue.claim(worker="b")

    assert not queue.do(jobs.renew, late, 60, {})
    assert queue.do(jobs.succeed, late) is None
    queue.do(jobs.fail, late, "too late")
    queue.do(jobs.hand_back, late)
    queue.do(jobs.crashed, late, "too late")
    assert (queue[id].status, queue[id].worker, queue[id].crashes) == ("running", "b", 1)

    assert queue.do(jobs.succeed, current).artifact == f"jobs/{id}/2"
    assert queue.do(jobs.succeed, current) is None


def test_three_crashes_fail_a_job_and_handing_back_is_no_crash(queue):
    id = queue.add()
    for _ in range(4):
        queue.do(jobs.hand_back, queue.claim())
    for _ in range(3):
        assert queue[id].status == "queued"
        queue.do(jobs.crashed, queue.claim(), "its process was killed")

    assert queue[id].status == "failed"
    assert "died in 3 attempts; the last time, its process was killed" in queue[id].error
    assert queue.actions() == ["job.failed"]


def test_a_workers_successor_requeues_only_that_workers_jobs(queue):
    mine, theirs = queue.add(), queue.add()
    queue.claim(worker="a")
    queue.claim(worker="b")

    queue.do(jobs.requeue_left_by, "a")

    assert (queue[mine].status, queue[theirs].status) == ("queued", "running")


def test_any_error_text_can_be_stored(queue):
    id = queue.add()
    queue.do(jobs.fail, queue.claim(), "a\0b\ud800")
    assert queue[id].error == "ab?"


def test_cancelling_stops_the_attempt_and_withdraws_the_request(queue):
    id, behind = queue.add_deletion(), queue.add_deletion()
    claim = queue.claim()

    queue.cancel(id)
    queue.cancel(id)

    assert not queue.do(jobs.renew, claim, 60, {})
    assert queue.do(jobs.succeed, claim) is None
    assert (queue[id].status, queue[id].deletion.state) == ("cancelled", "withdrawn")
    assert queue.actions() == ["job.cancelled"]
    assert queue.claim().job_id == behind


def test_cancelling_a_whole_stops_its_parts_and_a_part_cannot_be_cancelled(queue):
    part = queue.add(model_id="m", part_of="whole")
    queue.add(model_id="m", id="whole")

    with pytest.raises(Conflict, match="Cancel whole"):
        queue.cancel(part)
    queue.cancel("whole")

    assert queue[part].status == "cancelled"


def test_a_result_stands(queue):
    id = queue.add()
    queue.do(jobs.succeed, queue.claim())
    with pytest.raises(Conflict, match="result stands"):
        queue.cancel(id)


def test_a_failed_request_is_withdrawn_unless_a_later_job_is_removing_its_rows(queue):
    failed, carrier = queue.add_deletion(), queue.add_deletion()
    queue.do(jobs.fail, queue.claim(), "no luck")
    queue.claim()

    with pytest.raises(Conflict, match=carrier):
        queue.cancel(failed)
    queue.cancel(carrier)
    queue.cancel(failed)

    assert (queue[failed].status, queue[failed].deletion.state) == ("failed", "withdrawn")


def test_racing_requests_cannot_pass_the_queues_limit(queue, database, project_id):
    def submit(_):
        try:
            with database.write() as session:
                jobs.enqueue(session, project_id, JobKind.UNLEARN, request={})
                jobs.refuse_overflow(session, project_id, 5)
        except QueueFull:
            return False
        return True

    with ThreadPoolExecutor(6) as threads:
        assert sum(threads.map(submit, range(12))) == 5


@pytest.fixture
def other(database):
    """The queue as a second project sees it."""
    with database.write() as session:
        return Queue(database, keys.create_project(session, "other").id)


def test_one_worker_takes_turns_between_projects_and_keeps_each_models_order(queue, other):
    many = [queue.add(model_id="m") for _ in range(4)]
    few = [other.add(model_id="n") for _ in range(2)]

    started = []
    while claim := queue.claim():
        started.append(claim.job_id)
        queue.do(jobs.succeed, claim)

    assert started == [many[0], few[0], many[1], few[1], many[2], many[3]]


def test_a_free_worker_goes_to_the_project_that_holds_the_fewest(queue, other):
    many, few = [queue.add() for _ in range(3)], [other.add() for _ in range(3)]
    assert queue.claim().job_id == many[0]  # and runs on

    for short in few:
        claim = queue.claim()
        assert claim.job_id == short
        queue.do(jobs.succeed, claim)


def test_a_project_whose_jobs_must_wait_passes_its_turn(queue, other):
    waiting = [queue.add(model_id="m") for _ in range(2)]
    free = [other.add() for _ in range(3)]

    assert [queue.claim().job_id for _ in range(4)] == [waiting[0], *free]
    assert queue.claim() is None
