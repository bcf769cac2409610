"""Stores projects and their API keys. Only a key's digest is stored."""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, Forbidden
from unlearnd.contracts.keys import Role
from unlearnd.store.db import audit_log
from unlearnd.store.db.database import lock
from unlearnd.store.db.tables import ApiKey, Project, new_id, utc_now

DEFAULT_PROJECT = "default"
_FIRST_KEY_ID_PREFIX = "key_first"


@dataclass(frozen=True)
class Caller:
    """The authenticated key behind a request."""

    key_id: str
    project_id: str
    role: Role
    is_operator: bool
    """Whether the key is of the default project, which belongs to whoever runs the service."""

    def require_operator(self) -> None:
        """Raises `Forbidden` unless the key is of the default project."""
        if not self.is_operator:
            raise Forbidden(f"Only an admin key of the project `{DEFAULT_PROJECT}` may do this.")


def new_secret() -> str:
    """Generates the secret of an API key."""
    return f"unl_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    # Keys are long and random, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def identify(session: Session, secret: str) -> Caller | None:
    """Returns the caller with this secret, or None if it is unknown or revoked."""
    query = select(ApiKey.id, ApiKey.project_id, ApiKey.role, Project.name == DEFAULT_PROJECT)
    valid = query.join(Project).where(ApiKey.digest == _digest(secret), ApiKey.revoked_at.is_(None))
    found = session.execute(valid).first()
    return Caller(*found) if found else None


def create(
    session: Session, project_id: str, name: str, role: Role, secret: str, prefix: str = "key"
) -> ApiKey:
    """Inserts an API key, with the digest of its secret."""
    key = ApiKey(
        id=new_id(prefix), project_id=project_id, name=name, role=role, digest=_digest(secret)
    )
    session.add(key)
    session.flush()
    return key


def revoke(session: Session, key: ApiKey, actor: str) -> None:
    """Revokes a key, or raises `Conflict` if it is the project's last admin key."""
    lock(session, "keys")
    session.refresh(key)
    if key.revoked_at is not None:
        return
    admins = select(ApiKey.id).filter_by(project_id=key.project_id, role="admin", revoked_at=None)
    if session.scalars(admins.limit(2)).all() == [key.id]:
        raise Conflict("This is the project's last admin key. Create another before revoking it.")
    key.revoked_at = utc_now()
    audit_log.record(session, actor, "key.revoked", key)


def project_named(session: Session, name: str) -> Project | None:
    """Returns the project with this name, if there is one."""
    return session.scalar(select(Project).filter_by(name=name))


def create_project(session: Session, name: str) -> Project:
    """Inserts a project, or raises `Conflict` if its name is taken."""
    lock(session, "keys")
    if project_named(session, name) is not None:
        raise Conflict("A project has this name already. Choose another.")
    project = Project(id=new_id("project"), name=name)
    session.add(project)
    session.flush()
    return project


def install_first_key(session: Session, secret: str) -> None:
    """Makes `secret` the admin key of the default project, in place of any earlier such key."""
    lock(session, "keys")
    project = project_named(session, DEFAULT_PROJECT) or create_project(session, DEFAULT_PROJECT)
    installed = select(ApiKey).where(ApiKey.id.startswith(_FIRST_KEY_ID_PREFIX, autoescape=True))
    for earlier in session.scalars(installed.filter_by(revoked_at=None)):
        if earlier.digest != _digest(secret):
            session.delete(earlier)
            audit_log.record(session, audit_log.SERVICE, "key.replaced", earlier)
    if session.scalar(select(ApiKey).filter_by(digest=_digest(secret))) is None:
        key = create(session, project.id, "first admin key", "admin", secret, _FIRST_KEY_ID_PREFIX)
        audit_log.record(session, audit_log.SERVICE, "key.created", key, role=key.role)
