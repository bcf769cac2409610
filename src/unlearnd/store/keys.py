"""API keys. Only their digests are stored."""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.store import audit_log
from unlearnd.store.tables import ApiKey, Project, Role, new_id

DEFAULT_PROJECT = "default"
_FIRST_KEY_ID_PREFIX = "key_first"


@dataclass(frozen=True)
class Caller:
    key_id: str
    project_id: str
    role: Role


def new_secret() -> str:
    return f"unl_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    # Keys are long and random, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def identify(session: Session, secret: str) -> Caller | None:
    key = session.scalar(select(ApiKey).filter_by(digest=_digest(secret), revoked_at=None))
    return Caller(key.id, key.project_id, key.role) if key else None


def install_first_key(session: Session, secret: str) -> None:
    """Makes `secret` the admin key of the default project, in place of any earlier such key."""
    project = session.scalar(select(Project).filter_by(name=DEFAULT_PROJECT))
    if project is None:
        project = Project(id=new_id("project"), name=DEFAULT_PROJECT)
        session.add(project)
        session.flush()
    installed = select(ApiKey).where(ApiKey.id.startswith(_FIRST_KEY_ID_PREFIX, autoescape=True))
    for earlier in session.scalars(installed.filter_by(revoked_at=None)):
        if earlier.digest != _digest(secret):
            session.delete(earlier)
            audit_log.record(session, audit_log.SERVICE, "key.replaced", earlier)
    if session.scalar(select(ApiKey).filter_by(digest=_digest(secret))) is None:
        key = ApiKey(
            id=new_id(_FIRST_KEY_ID_PREFIX),
            project_id=project.id,
            name="first admin key",
            role="admin",
            digest=_digest(secret),
        )
        session.add(key)
        audit_log.record(session, audit_log.SERVICE, "key.created", key, role=key.role)
