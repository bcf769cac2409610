"""Alembic's entry point, for `Database.migrate` and for the `alembic` command."""

from typing import Any, Literal

from alembic import context
from sqlalchemy import Connection

from unlearnd.settings import Settings
from unlearnd.store import open_database
from unlearnd.store.db.tables import Base, UtcDateTime


def _render(kind: str, item: Any, _: object) -> str | Literal[False]:
    """A migration must not import the tables, which will have changed by the time it runs."""
    is_ours = kind == "type" and isinstance(item, UtcDateTime)
    return "sa.DateTime(timezone=True)" if is_ours else False


def _migrate(connection: Connection) -> None:
    context.configure(
        connection, target_metadata=Base.metadata, render_as_batch=True, render_item=_render
    )
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    _migrate(given)
else:
    with open_database(Settings()).engine.begin() as own:
        _migrate(own)
