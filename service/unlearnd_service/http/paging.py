"""Pages through lists, newest first. A cursor stays valid while rows are added."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query
from sqlalchemy import Select, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from unlearnd.contracts.resources import Page
from unlearnd.core.access import Transaction
from unlearnd.store.catalog import Thing
from unlearnd.store.db import listing
from unlearnd.store.db.listing import Row
from unlearnd.store.db.tables import Erasable

View = TypeVar("View")


@dataclass(frozen=True)
class _Paging:
    limit: Annotated[int, Query(ge=1, le=1000)] = 100
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None

    def page(
        self,
        transaction: Transaction,
        table: type[Thing],
        view: Callable[[Session, Thing], View],
        query: Select[Thing] | None = None,
        by: InstrumentedAttribute[Any] | None = None,
    ) -> Page[View]:
        """Returns one page of the caller's resources, without the erased ones."""
        query = select(table) if query is None else query
        own = query.where(table.project_id == transaction.caller.project_id)
        if issubclass(table, Erasable):
            own = own.where(table.erased.is_(None))
        return self.across_projects(transaction, table, view, own, by)

    def across_projects(
        self,
        transaction: Transaction,
        table: type[Row],
        view: Callable[[Session, Row], View],
        query: Select[Row],
        by: InstrumentedAttribute[Any] | None = None,
    ) -> Page[View]:
        """Returns one page of `query`, without limiting it to the caller's project."""
        after = None if self.cursor is None else int(self.cursor)
        found = listing.page(transaction.session, table, query, self.limit + 1, after, by)
        shown = found[: self.limit]
        return Page(
            items=[view(transaction.session, thing) for thing in shown],
            next_cursor=str(shown[-1].seq) if len(found) > self.limit else None,
        )

    def of_list(self, items: list[View]) -> Page[View]:
        """Returns one page of a short list that is held in memory."""
        start = int(self.cursor or 0)
        end = start + self.limit
        return Page(items=items[start:end], next_cursor=str(end) if end < len(items) else None)


Paging = Annotated[_Paging, Depends()]
