"""What must hold before the API answers. It starts without, so that /readyz can say why not."""

from unlearnd.store import Store, intake, keys


class Startup:
    def __init__(self, store: Store, first_key: str | None) -> None:
        self._store, self._first_key = store, first_key
        self._done = False

    def complete(self) -> None:
        """Raises `Unavailable` until the database has answered with the right schema."""
        if self._done:
            return
        self._store.database.check_schema()
        if self._first_key:
            with self._store.database.write() as session:
                keys.install_first_key(session, self._first_key)
        intake.catch_up(self._store)
        self._done = True
