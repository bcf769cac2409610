"""The record of who did what."""

from sqlalchemy.orm import Session

from unlearnd.store.tables import AuditEntry, Owned

SERVICE = "service"


def record(session: Session, actor: str, action: str, target: Owned, **details: object) -> None:
    session.add(
        AuditEntry(
            project_id=target.project_id,
            actor=actor,
            action=action,
            target=target.id,
            details=details,
        )
    )
