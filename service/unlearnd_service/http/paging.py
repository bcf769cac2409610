"""Pages through lists, newest first. A cursor stays valid while rows are added."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query
from sqlalchemy import Select, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from unlearnd.contracts.resources import Page
from unlearnd.store.catalog import Thing
from unlearnd.store.db.tables import Erasable, Record
from unlearnd_service.access import Transaction

Row = TypeVar("Row", bound=Record)
View = TypeVar("View")


@dataclass(frozen=True)
class _Paging:
    limit: Annotated[int, Query(ge=1, le=1000)] = 100
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None

    def page(
        self,
        transaction: Transaction,
        table: type[Thing],
        query: Select[Thing],
        view: Callable[[Session, Thing], View],
        by: InstrumentedAttribute[Any] | None = None,
    ) -> Page[View]:
        """Returns one page of the caller's resources, without the erased ones."""
        own = query.where(table.project_id == transaction.caller.project_id)
        if issubclass(table, Erasable):
            own = own.where(table.erased.is_(None))
        return self.across_projects(transaction, table, own, view, by)

    def across_projects(
        self,
        transaction: Transaction,
        table: type[Row],
        query: Select[Row],
        view: Callable[[Session, Row], View],
        by: InstrumentedAttribute[Any] | None = None,
    ) -> Page[View]:
        """Returns one page of `query`, without limiting it to the caller's project.

        With `by`, a column that never changes, the order is that column's from its least value.
        """
        if self.cursor is not None:
            after = table.seq < int(self.cursor)
            if by is not None:
                last = select(by).where(table.seq == int(self.cursor)).correlate(None)
                after = (by > last.scalar_subquery()) | (after & (by == last.scalar_subquery()))
            query = query.where(after)
        if by is not None:
            query = query.order_by(by)
        session = transaction.session
        found = session.scalars(query.order_by(table.seq.desc()).limit(self.limit + 1)).all()
        shown = found[: self.limit]
        return Page(
            items=[view(session, thing) for thing in shown],
            next_cursor=str(shown[-1].seq) if len(found) > self.limit else None,
        )


Paging = Annotated[_Paging, Depends()]
