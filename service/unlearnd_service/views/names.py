"""Finds the names behind ids."""

import re
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.store.db.tables import Dataset, File, Model

_ID = re.compile(r"\b(?:file|dataset|model)_[0-9a-f]{20}\b")


def ids_in(text: str) -> list[str]:
    """Returns the ids of the files, datasets and models that a message mentions."""
    return _ID.findall(text)


def names_of(session: Session, project_id: str, ids: Collection[str]) -> dict[str, str]:
    """Returns the names of those of a project's files, datasets and models that still exist."""
    found: dict[str, str] = {}
    for table in (File, Dataset, Model):
        if own := [id for id in ids if id.startswith(table.__name__.lower())]:
            query = select(table.id, table.name).filter_by(project_id=project_id, erased=None)
            found |= dict(session.execute(query.where(table.id.in_(own))).all())
    return found
