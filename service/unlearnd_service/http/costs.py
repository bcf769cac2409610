"""Decides, before a request runs, whether it is costly and so goes to a helper process.

A request is costly by its body's size or by its route. Most routes work on stored data, so they
are costly unless the caller's project stores little. A route that is not listed here is taken to
work on all of it.
"""

import re
from typing import Any, NamedTuple

from sqlalchemy import Select, Text, bindparam, cast, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from unlearnd.store.db.database import Database
from unlearnd.store.db.keys import Caller
from unlearnd.store.db.tables import Dataset, Job, Model, Project
from unlearnd.store.queue.job_kinds import JobKind

# Validating a body of this size holds the interpreter lock for a few milliseconds.
MOST_BYTES = 16 * 1024
MOST_VALUES = 1000

MOST_JSON_BYTES = 1_000_000  # of a project's models and datasets together, and of its experiments
MOST_LOG_ENTRIES = 2000


class _Cheap(NamedTuple):
    """The largest project for which a route is still cheap."""

    rows: int
    reads_history: bool = False
    """Whether the route also grows with the project's audit log and its experiments."""


_ALWAYS_COSTLY = re.compile(r"POST /experiments")  # a short grid stands for thousands of settings
_NEVER_COSTLY = re.compile(
    r"\w+ /(algorithms|keys|projects|queue|signing-keys|webhooks|whoami)(/.*)?"
    r"|GET /jobs/\w+"
    r"|POST /jobs/\w+/cancel"
)
_CHEAP = {
    re.compile(r"POST /(unlearn|requests)"): _Cheap(rows=100_000),
    re.compile(r"GET /(datasets|models|requests)/\w+"): _Cheap(rows=5_000_000),
    re.compile(r".*", re.DOTALL): _Cheap(rows=100_000, reads_history=True),
}


class Costs:
    """Tells which routes are costly for a caller."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._outgrown: set[tuple[str, _Cheap]] = set()  # so that large data is measured once

    def is_costly(self, caller: Caller, method: str, path: str) -> bool:
        """Tells whether a request with a small body needs a helper. May query the database."""
        route = f"{method} {path}"
        if _ALWAYS_COSTLY.fullmatch(route):
            return True
        # The operator's metrics include those of the API process itself, which a helper lacks.
        if _NEVER_COSTLY.fullmatch(route) or (path == "/metrics" and caller.is_operator):
            return False
        cheap = next(cheap for routes, cheap in _CHEAP.items() if routes.fullmatch(route))
        if (caller.project_id, cheap) not in self._outgrown:
            with self._database.read() as session:
                if _is_within(session, caller.project_id, cheap):
                    return False
            self._outgrown.add((caller.project_id, cheap))
        return True


def _bytes(*columns: InstrumentedAttribute[Any]) -> Select[Any]:
    """Selects the length of these JSON columns of one table, in all of a project's rows."""
    lengths = sum(func.coalesce(func.length(cast(column, Text)), 0) for column in columns)
    total = select(func.coalesce(func.sum(lengths), 0)).correlate(None)
    return total.where(columns[0].class_.project_id == bindparam("project"))


# These give no row if the project is too large, so that one query measures everything.
_SUMMARIES = (
    select(Dataset.summary)
    .outerjoin_from(Project, Dataset)
    .where(
        Project.id == bindparam("project"),
        _bytes(Model.architecture, Model.input, Model.training).scalar_subquery()
        + _bytes(Dataset.summary).scalar_subquery()
        <= MOST_JSON_BYTES,
    )
)
_SUMMARIES_IF_SHORT_HISTORY = _SUMMARIES.where(
    Project.log_length <= MOST_LOG_ENTRIES,
    _bytes(Job.stored_report).where(Job.kind == JobKind.EXPERIMENT).scalar_subquery()
    <= MOST_JSON_BYTES,
)


def _is_within(session: Session, project_id: str, cheap: _Cheap) -> bool:
    query = _SUMMARIES_IF_SHORT_HISTORY if cheap.reads_history else _SUMMARIES
    summaries = session.scalars(query, {"project": project_id}).all()
    rows = sum(sum(summary["rows"].values()) for summary in summaries if summary)
    return bool(summaries) and rows <= cheap.rows
