"""Builds the queries behind the API's lists, and reads them a page at a time."""

from collections.abc import Sequence
from typing import Any, TypeVar

from sqlalchemy import Select, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from unlearnd.store.db.tables import (
    OPEN,
    UNFINISHED,
    Dataset,
    Job,
    Model,
    Record,
    SubjectRequest,
    utc_now,
)

Row = TypeVar("Row", bound=Record)


def rows(table: type[Row], **filters: object) -> Select[Row]:
    """Selects the rows that have these values. A filter of None is left out."""
    return select(table).filter_by(**{name: value for name, value in filters.items() if value})


def jobs(deletion: str | None, **filters: object) -> Select[Job]:
    """Selects jobs by their columns and their deletion's state. Parts of a job are left out."""
    query = rows(Job, **filters).filter_by(part_of=None)
    return query.where(Job.deletion.has(state=deletion)) if deletion else query


def requests(
    statuses: Sequence[str] | None, reference: str | None, overdue: bool | None
) -> Select[SubjectRequest]:
    """Selects people's requests."""
    query = rows(SubjectRequest, reference=reference)
    if statuses:
        query = query.where(SubjectRequest.status.in_(statuses))
    late = SubjectRequest.status.in_(UNFINISHED) & (SubjectRequest.due_at < utc_now())
    return query if overdue is None else query.where(late if overdue else ~late)


def page(
    session: Session,
    table: type[Row],
    query: Select[Row],
    limit: int,
    after: int | None,
    by: InstrumentedAttribute[Any] | None,
) -> Sequence[Row]:
    """Returns at most `limit` rows that follow the row whose `seq` is `after`.

    The order is newest first, or ascending in the column `by`, whose values must never change.
    """
    if after is not None:
        follows = table.seq < after
        if by is not None:
            last = select(by).where(table.seq == after).correlate(None).scalar_subquery()
            follows = (by > last) | (follows & (by == last))
        query = query.where(follows)
    if by is not None:
        query = query.order_by(by)
    return session.scalars(query.order_by(table.seq.desc()).limit(limit)).all()


def open_work(
    session: Session, table: type[Job | Dataset | Model | SubjectRequest], project_id: str, id: str
) -> str | None:
    """Returns the id of a resource's job, or of a request itself, while that is open."""
    if issubclass(table, SubjectRequest):
        query = select(table.id).where(table.status == "open")
    else:
        query = select(Job.id) if issubclass(table, Job) else select(Job.id).join(table.job)
        query = query.where(Job.status.in_(OPEN))
    return session.scalar(query.where(table.id == id, table.project_id == project_id))
