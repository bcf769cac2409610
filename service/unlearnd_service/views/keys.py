"""Converts rows of keys and projects to API replies."""

from sqlalchemy.orm import Session

from unlearnd.contracts.keys import ApiKey, Project
from unlearnd.contracts.proof import SigningKey
from unlearnd.store.db import tables
from unlearnd_service.views import reply_of


def key(_: Session, row: tables.ApiKey, secret: str | None = None) -> ApiKey:
    """Returns an API key's reply. `secret` is known only when the key is created."""
    return reply_of(ApiKey, row, secret=secret)


def project(_: Session, row: tables.Project) -> Project:
    """Returns a project's reply."""
    return reply_of(Project, row)


def signing_key(row: tables.SigningKey) -> SigningKey:
    """Returns a signing key's reply."""
    return reply_of(SigningKey, row, keyid=row.id)
