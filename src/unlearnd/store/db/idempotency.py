"""Remembers what each `Idempotency-Key` created."""

import hashlib
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import InvalidInput
from unlearnd.store.db.database import lock
from unlearnd.store.db.tables import IdempotencyRecord, Owned, utc_now


def _digest(key: str) -> str:
    # A caller may well build the key from a subject's id.
    return hashlib.sha256(key.encode()).hexdigest()


def reserve(session: Session, project_id: str, key: str) -> None:
    """Locks a key until the commit, so that a concurrent request with the same key waits."""
    lock(session, f"idempotency {project_id} {key}")


def find(session: Session, project_id: str, key: str, request: str) -> IdempotencyRecord | None:
    """Returns the key's record, if any. Raises `InvalidInput` if it is for a different request."""
    query = select(IdempotencyRecord).filter_by(project_id=project_id, key_digest=_digest(key))
    found = session.scalar(query)
    if found is not None and found.request_digest != request:
        raise InvalidInput(
            "This Idempotency-Key was used for a different request. Send a new key with each "
            "request, and the same one only to repeat it."
        )
    return found


def remember(session: Session, project_id: str, key: str, request: str, created: Owned) -> None:
    """Records the resource that a request with this key created."""
    session.add(
        IdempotencyRecord(
            project_id=project_id,
            key_digest=_digest(key),
            request_digest=request,
            target_table=created.__tablename__,
            target=created.id,
        )
    )


def expire(session: Session, seconds: float) -> None:
    """Deletes the records that are older than `seconds`."""
    oldest = utc_now() - timedelta(seconds=seconds)
    session.execute(delete(IdempotencyRecord).where(IdempotencyRecord.created_at < oldest))
