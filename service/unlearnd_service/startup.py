"""What must hold before the API answers. It starts without, so that /readyz can say why not."""

from unlearnd.store import keys
from unlearnd.store.database import Database


class Startup:
    def __init__(self, database: Database, first_key: str | None) -> None:
        self._database, self._first_key = database, first_key
        self._done = False

    def complete(self) -> None:
        """Raises `Unavailable` until the database has answered with the right schema."""
        if self._done:
            return
        self._database.check_schema()
        if self._first_key:
            with self._database.write() as session:
                keys.install_first_key(session, self._first_key)
        self._done = True
