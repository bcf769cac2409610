"""Records who did what: for each project, a chain in which every entry hashes the one before."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import insert, select, type_coerce, update
from sqlalchemy.orm import Session
from sqlalchemy.types import NullType

from unlearnd.contracts.proof import LogEntry, LogHead, LogIntegrity
from unlearnd.proof import chain
from unlearnd.store.db.tables import AuditEntry, Owned, Project, utc_now

SERVICE = "service"

_BATCH = 2000


def record(
    session: Session, actor: str, action: str, target: Owned | Project, **details: object
) -> LogHead:
    """Appends an entry to the log of the target's project, and returns the new head.

    Other writers of that log wait until the commit, so call it late in the transaction.
    """
    return record_all(session, actor, action, [(target, details)])[0]


def record_all(
    session: Session,
    actor: str,
    action: str,
    entries: Sequence[tuple[Owned | Project, Mapping[str, object]]],
) -> list[LogHead]:
    """Works like `record` for several targets of one project, each with its details."""
    first = entries[0][0]
    project_id = first.id if isinstance(first, Project) else first.project_id
    project = update(Project).filter_by(id=project_id).execution_options(synchronize_session=False)
    session.flush()  # takes the transaction's other locks before this one
    length, previous = session.execute(
        project.values(log_length=Project.log_length + len(entries)).returning(
            Project.log_length, Project.log_head
        )
    ).one()
    rows: list[dict[str, Any]] = []
    for number, (target, details) in enumerate(entries, start=length - len(entries) + 1):
        row = {
            "project_id": project_id,
            "number": number,
            "created_at": utc_now(),
            "actor": actor,
            "action": action,
            "target": target.id,
            "details": details,
            "previous": previous,
        }
        previous = chain.hash_of(entry_of(AuditEntry(**row, hash="")))
        rows.append(row | {"hash": previous})
    session.execute(insert(AuditEntry), rows)
    session.execute(project.values(log_head=previous))
    return [LogHead(entry=row["number"], hash=row["hash"]) for row in rows]


def entry_of(row: Any) -> LogEntry:
    """Converts an `AuditEntry`, or the driver's raw values (text on SQLite), to a `LogEntry`."""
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
    """Checks a project's hash chain, and that it contains each of the `certified` heads."""
    noted = select(Project.log_length, Project.log_head).filter_by(id=project_id)
    length, head = session.execute(noted).one()
    return chain.check(_entries(session, project_id), certified, LogHead(entry=length, hash=head))


def _entries(session: Session, project_id: str) -> Iterator[LogEntry | None]:
    # Read raw, so that a corrupted row is reported as a break in the chain and does not raise.
    raw = [type_coerce(c, NullType()).label(c.name) for c in AuditEntry.__table__.columns]
    query = select(*raw).where(AuditEntry.project_id == project_id).order_by(AuditEntry.seq)
    with session.execute(query.execution_options(yield_per=_BATCH)) as rows:
        for row in rows:
            try:
                yield entry_of(row)
            except (ValueError, TypeError):
                yield None
