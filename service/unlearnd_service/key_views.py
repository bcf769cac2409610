"""From rows of keys and projects to replies."""

from sqlalchemy.orm import Session

from unlearnd.contracts.keys import ApiKey, Project
from unlearnd.contracts.proof import SigningKey
from unlearnd.store import tables


def key(_: Session, row: tables.ApiKey, secret: str | None = None) -> ApiKey:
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
    return Project(id=row.id, name=row.name, created_at=row.created_at)


def signing_key(row: tables.SigningKey) -> SigningKey:
    return SigningKey(
        keyid=row.id,
        public_key=row.public_key,
        created_at=row.created_at,
        retired_at=row.retired_at,
    )
