"""Converts table rows to API replies."""

from typing import Any, TypeVar

from unlearnd.contracts.base import Reply
from unlearnd.store.db.tables import Base

AnyReply = TypeVar("AnyReply", bound=Reply)


def reply_of(kind: type[AnyReply], row: Base, /, **given: Any) -> AnyReply:
    """Builds a reply. A field that is not given comes from the row's column `NAME_id` or `NAME`."""
    columns = row.__mapper__.column_attrs
    for name in kind.model_fields.keys() - given.keys():
        if column := next((c for c in (f"{name}_id", name) if c in columns), None):
            given[name] = getattr(row, column)
    return kind(**given)
