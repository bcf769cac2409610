"""Converts rows of keys and projects to API replies."""

from sqlalchemy.orm import Session

from unlearnd.contracts.keys import ApiKey, Project
from unlearnd.contracts.proof import SigningKey
from unlearnd.store.db import tables


def key(_: Session, row: tables.ApiKey, secret: str | None = None) -> ApiKey:
    """Returns an API key's reply. `secret` is known only when the key is created."""
    return ApiKey(
        id=row.id,
        name=row.name,
        role=row.role,
        project=row.project_id,
        secret=secret,
        created_at=row.created_at,
        revoked_at=row.revoked_at,
    )


def project(_: Session, row: tables.Project) -> Project:
    """Returns a project's reply."""
    return Project(id=row.id, name=row.name, created_at=row.created_at)


def signing_key(row: tables.SigningKey) -> SigningKey:
    """Returns a signing key's reply."""
    return SigningKey(
        keyid=row.id,
        public_key=row.public_key,
        created_at=row.created_at,
        retired_at=row.retired_at,
    )
