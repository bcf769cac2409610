"""Makes a project's secret the same in every run.

A project's secret decides shards and the order of rows, and so can decide a verdict. The service
always draws it at random. Tests overwrite the row, which holds for every process of the service.
"""

import hashlib

from sqlalchemy import text

from unlearnd.store.db import keys
from unlearnd.store.db.database import lock

_SET_SECRET = text(
    "UPDATE projects SET secret = :secret"
    " WHERE name = :name AND id NOT IN (SELECT project_id FROM jobs)"
)


def seed_secret(database, name="default", seed="default"):
    """Derives a project's secret from `seed`. One that has had a job keeps its secret."""
    secret = hashlib.sha256(seed.encode()).digest()
    with database.write() as session:
        lock(session, "keys")
        if keys.project_named(session, name) is None:  # a service adds `default` only when asked
            keys.create_project(session, name)
        session.execute(_SET_SECRET, {"name": name, "secret": secret})
    database.engine.dispose()  # an open connection would keep SQLite's log file


def seed_of(node):
    """Names a test or a module, whatever runs beside it and however pytest is called."""
    return f"{node.path.parent.name}/{node.path.name}::{node.name}"
