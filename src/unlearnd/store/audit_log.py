"""The record of who did what: for each project, a chain in which every entry hashes the last."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import select, type_coerce, update
from sqlalchemy.orm import Session
from sqlalchemy.types import NullType

from unlearnd.contracts.proof import LogEntry, LogHead, LogIntegrity
from unlearnd.proof import chain
from unlearnd.store.tables import AuditEntry, Owned, Project, utc_now

SERVICE = "service"

_BATCH = 2000


def record(
    session: Session, actor: str, action: str, target: Owned | Project, **details: object
) -> LogHead:
    """Other writers of the project's log wait until the commit, so call it as late as may be."""
    project_id = target.id if isinstance(target, Project) else target.project_id
    project = update(Project).filter_by(id=project_id).execution_options(synchronize_session=False)
    session.flush()  # takes the transaction's other locks before this one
    number, previous = session.execute(
        project.values(log_length=Project.log_length + 1).returning(
            Project.log_length, Project.log_head
        )
    ).one()
    row = AuditEntry(
        project_id=project_id,
        number=number,
        created_at=utc_now(),
        actor=actor,
        action=action,
        target=target.id,
        details=details,
        previous=previous,
        hash="",
    )
    row.hash = chain.hash_of(entry_of(row))
    session.add(row)
    session.execute(project.values(log_head=row.hash))
    return LogHead(entry=number, hash=row.hash)


def entry_of(row: Any) -> LogEntry:
    """From an `AuditEntry` or from the driver's raw values, which are texts on SQLite."""
    at, details = row.created_at, row.details
    at = at if isinstance(at, datetime) else datetime.fromisoformat(at)
    return LogEntry(
        project=row.project_id,
        number=row.number,
        at=f"{at.astimezone(UTC) if at.tzinfo else at:%Y-%m-%dT%H:%M:%S.%fZ}",
        actor=row.actor,
        action=row.action,
        target=row.target,
        details=json.loads(details) if isinstance(details, str) else details,
        previous=row.previous,
        hash=row.hash,
    )


def verify(session: Session, project_id: str, certified: Sequence[LogHead]) -> LogIntegrity:
    noted = select(Project.log_length, Project.log_head).filter_by(id=project_id)
    length, head = session.execute(noted).one()
    return chain.check(_entries(session, project_id), certified, LogHead(entry=length, hash=head))


def _entries(session: Session, project_id: str) -> Iterator[LogEntry | None]:
    # Raw, so that a row which was changed into nonsense is named instead of raising.
    raw = [type_coerce(c, NullType()).label(c.name) for c in AuditEntry.__table__.columns]
    query = select(*raw).where(AuditEntry.project_id == project_id).order_by(AuditEntry.seq)
    with session.execute(query.execution_options(yield_per=_BATCH)) as rows:
        for row in rows:
            try:
                yield entry_of(row)
            except (ValueError, TypeError):
                yield None
