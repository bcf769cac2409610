"""Lets consecutive deletion requests of a model share one run.

The oldest of them leads: it alone has the lease, the progress and the fence. The others follow it
from state to state, in its transactions. A batch never changes while it runs, since a withdrawal
hands all of it back. `jobs` makes these moves, and always locks the leader first.
"""

from itertools import takewhile
from typing import Any

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session
from sqlalchemy.orm.interfaces import ORMOption

from unlearnd.store.db.tables import Job, utc_now

MOST_REQUESTS = 2000
"""A batch is published in one transaction, for which other writers may have to wait."""


def gather(session: Session, leader: Job) -> None:
    """Starts the requests that are queued right behind a claimed job and have its key."""
    if leader.batch_key is None:
        return
    behind = select(Job.seq, Job.batch_key).filter_by(model_id=leader.model_id, status="queued")
    queue = session.execute(behind.order_by(Job.seq).limit(MOST_REQUESTS - 1)).all()
    if alike := [job.seq for job in takewhile(lambda j: j.batch_key == leader.batch_key, queue)]:
        _update(
            session,
            Job.seq.in_(alike),
            status="running",
            batch_id=leader.id,
            attempts=Job.attempts + 1,
            started_at=func.coalesce(Job.started_at, utc_now()),
        )
        leader.batch_id = leader.id


def members(session: Session, leader: Job, *options: ORMOption) -> list[Job]:
    """Returns the jobs of a claimed job's run, oldest first: itself, and any that follow it."""
    if leader.batch_id is None:
        return [leader]
    query = select(Job).filter_by(batch_id=leader.id).options(*options).order_by(Job.seq)
    return list(session.scalars(query.execution_options(populate_existing=True)))


def follow(session: Session, leader: Job, *conditions: ColumnElement[bool], **values: Any) -> None:
    """Gives these values to the running jobs that follow a leader and meet the conditions."""
    if leader.batch_key is not None:
        following = (Job.batch_id == leader.id) & (Job.id != leader.id) & (Job.status == "running")
        _update(session, following, *conditions, **values)


def release(session: Session, leader: Job, *conditions: ColumnElement[bool]) -> None:
    """Requeues the jobs that follow a leader and meet the conditions."""
    follow(session, leader, *conditions, status="queued", batch_id=None)


def _update(session: Session, *conditions: ColumnElement[bool], **values: Any) -> None:
    changed = update(Job).where(*conditions).values(values)
    session.execute(changed, execution_options={"synchronize_session": False})
