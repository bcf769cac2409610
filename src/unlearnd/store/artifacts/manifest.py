"""Keeps each stored file's SHA-256 in the database, where no fault of the store can reach it."""

from collections.abc import Mapping

from sqlalchemy import ColumnElement, delete, select

from unlearnd.store.db.database import Database
from unlearnd.store.db.tables import StoredFile

_MOST_REMEMBERED = 4096


class Manifest:
    """The digests of a store's files. Each call is a transaction of its own."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, str] = {}  # a key's file never changes

    def record(self, key: str, digests: Mapping[str, str]) -> None:
        """Notes the digests of an artifact's files, by name. A repeat changes nothing."""
        if digests:
            with self._database.write() as session:
                for name, sha256 in digests.items():
                    session.merge(StoredFile(key=f"{key}/{name}", sha256=sha256))

    def of(self, key: str) -> dict[str, str]:
        """Returns the digests of an artifact's files, by name."""
        with self._database.read() as session:
            rows = session.execute(select(StoredFile.key, StoredFile.sha256).where(_under(key)))
            return {file.removeprefix(f"{key}/"): sha256 for file, sha256 in rows}

    def get(self, key: str, name: str) -> str | None:
        """Returns one file's digest, or None if an earlier release stored it without one."""
        if sha256 := self._known.get(file := f"{key}/{name}"):
            return sha256
        with self._database.read() as session:
            sha256 = session.scalar(select(StoredFile.sha256).filter_by(key=file))
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        if sha256:
            self._known[file] = sha256
        return sha256

    def forget(self, key: str) -> None:
        """Removes the digests at or under a key."""
        self._known.clear()
        within = _under(key) | (StoredFile.key == key)
        with self._database.read() as session:
            if session.scalar(select(StoredFile.key).where(within).limit(1)) is None:
                return
        with self._database.write() as session:
            session.execute(delete(StoredFile).where(within))


def _under(key: str) -> ColumnElement[bool]:
    return (StoredFile.key > f"{key}/") & (StoredFile.key < f"{key}0")  # "0" follows "/"
