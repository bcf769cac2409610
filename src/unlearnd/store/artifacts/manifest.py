"""Keeps what is known of stored files in the database, where no fault of the store can reach."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from unlearnd.store.artifacts.pieces import Cut, Place
from unlearnd.store.db.database import Database, lock
from unlearnd.store.db.tables import Json, PieceUse, StoredFile, Tombstone

_MOST_REMEMBERED = 4096
_LOCK = "pieces"


class Manifest:
    """The digests of a store's files, and who uses which piece. Each call is a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, str] = {}  # a key's file never changes

    def record(self, key: str, digests: Mapping[str, str]) -> None:
        """Notes the digests of an artifact's files, by name. A repeat changes nothing."""
        if digests:
            with self._database.write() as session:
                for name, sha256 in digests.items():
                    session.merge(StoredFile(key=f"{key}/{name}", sha256=sha256))

    def record_cut(
        self, key: str, digests: Mapping[str, str], cut: Cut, offered: Collection[str], folder: str
    ) -> list[str]:
        """Works like `record` for files in pieces, and returns the SHA-256 of those to be stored.

        The artifact shares each of the `offered` pieces that is still in use. The others are to
        be stored in `folder`, which must be new.
        """
        with self._database.write() as session:
            lock(session, _LOCK)
            shared = {_sha256_of(piece): piece for piece in _in_use(session, offered)}
            new = {sha256: f"{folder}/{sha256}" for sha256 in cut.pieces if sha256 not in shared}
            keys = shared | new
            session.add_all(StoredFile(key=piece, sha256=sha256) for sha256, piece in new.items())
            session.execute(
                insert(PieceUse), [{"artifact": key, "piece": p} for p in keys.values()]
            )
            for name, places in cut.places.items():
                stored = _packed([place._replace(piece=keys[place.piece]) for place in places])
                session.add(StoredFile(key=f"{key}/{name}", sha256=digests[name], places=stored))
        return list(new)

    def of(self, key: str) -> dict[str, str]:
        """Returns the digests of an artifact's files, by name."""
        query = select(StoredFile.key, StoredFile.sha256).where(_under(StoredFile.key, key))
        with self._database.read() as session:
            return {file.removeprefix(f"{key}/"): sha256 for file, sha256 in session.execute(query)}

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

    def places(self, file: str) -> list[Place]:
        """Returns where a file's bytes are, in order. The list is empty if it is stored whole."""
        with self._database.read() as session:
            stored = session.scalar(select(StoredFile.places).filter_by(key=file))
        if stored is None:
            return []
        return [Place(stored["pieces"][n], offset, size) for n, offset, size in stored["places"]]

    def cut_files(self) -> Sequence[str]:
        """Lists the key of every file that is stored in pieces."""
        with self._database.read() as session:
            return session.scalars(
                select(StoredFile.key).where(StoredFile.places.is_not(None))
            ).all()

    def with_digests(self, digests: Collection[str], under: str | None = None) -> Sequence[str]:
        """Lists the keys of the files that have one of these digests."""
        query = select(StoredFile.key).where(StoredFile.sha256.in_(digests))
        if under:
            query = query.where(_under(StoredFile.key, under))
        with self._database.read() as session:
            return session.scalars(query).all()

    def release(self, key: str) -> list[str]:
        """Ends the use of pieces at or under a key, and returns the keys that are to be destroyed.

        Nothing can share those from now on. Until `forget`, a repeat returns them again, so that
        each process that destroys the key can wait until they are gone.
        """
        own = _at_or_under(PieceUse.artifact, key)
        with self._database.read() as session:
            if not session.scalar(select(exists().where(own))):
                return []
        with self._database.write() as session:
            lock(session, _LOCK)
            is_first = session.scalar(select(exists().where(own, ~PieceUse.released)))
            session.execute(update(PieceUse).where(own).values(released=True))
            unused = _unused(session, set(session.scalars(select(PieceUse.piece).where(own))))
            if is_first:  # other machines drop their copies by these
                session.add_all(Tombstone(key=each) for each in unused)
        return unused

    def forget(self, key: str) -> None:
        """Removes all that is on record at or under a key."""
        for file in list(self._known):
            if f"{file}/".startswith(f"{key}/"):
                self._known.pop(file, None)
        files = _at_or_under(StoredFile.key, key)
        with self._database.read() as session:
            if not session.scalar(select(exists().where(files))):
                return
        with self._database.write() as session:
            session.execute(delete(StoredFile).where(files))
            session.execute(delete(PieceUse).where(_at_or_under(PieceUse.artifact, key)))


def _sha256_of(piece: str) -> str:
    return PurePosixPath(piece).name


def _packed(places: list[Place]) -> Json:
    """Names each piece only once, since a file may have thousands of places."""
    numbers = {piece: n for n, piece in enumerate(dict.fromkeys(place.piece for place in places))}
    return {"pieces": list(numbers), "places": [(numbers[p], at, size) for p, at, size in places]}


def _in_use(session: Session, pieces: Collection[str]) -> list[str]:
    # One row answers for a piece, however many thousands of versions use it.
    return [piece for piece in pieces if _is_used(session, PieceUse.piece == piece)]


def _is_used(session: Session, which: ColumnElement[bool]) -> bool:
    return bool(session.scalar(select(exists().where(which, ~PieceUse.released))))


def _unused(session: Session, pieces: set[str]) -> list[str]:
    """Returns the pieces that nothing uses. A folder in which none is used stands for its own."""
    unused: list[str] = []
    for folder in sorted({piece.rpartition("/")[0] for piece in pieces}):
        if _is_used(session, _under(PieceUse.piece, folder)):
            own = {piece for piece in pieces if piece.startswith(f"{folder}/")}
            unused += sorted(own.difference(_in_use(session, own)))
        else:
            unused.append(folder)
    return unused


def _under(column: InstrumentedAttribute[Any], key: str) -> ColumnElement[bool]:
    return (column > f"{key}/") & (column < f"{key}0")  # "0" follows "/"


def _at_or_under(column: InstrumentedAttribute[Any], key: str) -> ColumnElement[bool]:
    return (column == key) | _under(column, key)
