"""Prepares the database on first use. The API starts without it, so that /readyz can say why."""

from unlearnd.core.catch_up import catch_up
from unlearnd.store import Store
from unlearnd.store.db import keys


class Startup:
    """The setup that must succeed once before this process serves requests."""

    def __init__(self, store: Store, first_key: str | None) -> None:
        self._store, self._first_key = store, first_key
        self._done = False

    def complete(self) -> None:
        """Checks the schema, installs the first key and backfills old rows, unless already done.

        Raises `Unavailable` until the database has answered with the right schema.
        """
        if self._done:
            return
        self._store.database.check_schema()
        if self._first_key:
            with self._store.database.write() as session:
                keys.install_first_key(session, self._first_key)
        catch_up(self._store)
        self._done = True
