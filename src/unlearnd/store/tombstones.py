"""Destroys artifacts so that a crash cannot leave one behind.

The transaction that stops using an artifact also adds a tombstone for it. Any process may then
destroy it, and every process that keeps copies from S3 drops its own.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from unlearnd.store import Store
from unlearnd.store.artifacts.base import remove
from unlearnd.store.artifacts.errors import StoreRefused
from unlearnd.store.db.database import clock
from unlearnd.store.db.tables import Cache, Tombstone
from unlearnd.store.queue import jobs

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_KEYS_PER_QUERY = 1000
_FORGET_CACHE_SECONDS = 24 * 3600
_RETRY_REFUSED_SECONDS = 60


def add(session: Session, keys: Iterable[str]) -> None:
    """Tombstones keys for destruction. A key names an artifact, a folder of them, or one file."""
    owner = session.info.get("owner of tombstones")
    session.add_all(Tombstone(key=key, owner=owner) for key in dict.fromkeys(keys))


def own(session: Session, owner: str) -> None:
    """Makes a purge or a deleted thing wait for the tombstones that this transaction adds."""
    session.info["owner of tombstones"] = owner


def open_keys_of(session: Session, ids: Collection[str]) -> list[str]:
    """Lists the keys of these files, jobs and models that are yet to be destroyed."""
    keys = session.scalars(select(Tombstone.key).filter_by(done=False))
    return [key for key in keys if key.split("/")[1] in ids]


def cover(session: Session, key: str) -> bool:
    """Tells whether a file was given up on purpose, alone or with a folder above it."""
    keys = [key, *map(str, PurePosixPath(key).parents)]
    return session.scalar(select(Tombstone.seq).where(Tombstone.key.in_(keys)).limit(1)) is not None


def refusals(session: Session) -> list[str]:
    """Lists why the store refuses to delete what is still due."""
    refused = select(Tombstone.refusal).filter_by(done=False).distinct()
    return sorted(filter(None, session.scalars(refused)))


def destroy_due(store: Store, owner: str | None = None) -> None:
    """Destroys the artifacts of all open tombstones. Safe to run in several processes at once.

    What the store refuses to delete holds up nothing else, and is tried again after a while.
    Raises `StoreRefused` only if one of the `owner`'s stays.
    """
    with store.database.read() as session:
        is_due = or_(
            Tombstone.refused_at.is_(None),
            Tombstone.refused_at < clock(session) - _RETRY_REFUSED_SECONDS,
            *([Tombstone.owner == owner] if owner else []),
        )
        due = session.scalars(select(Tombstone).filter_by(done=False).where(is_due)).all()
    refused: dict[Tombstone, StoreRefused] = {}
    for some in _batches(due):
        for tombstone in some:
            try:
                store.artifacts.destroy(tombstone.key)
            except StoreRefused as refusal:
                refused[tombstone] = refusal
                _note(store, tombstone, refusal)
        with store.database.write() as session:
            done = Tombstone.seq.in_([each.seq for each in some if each not in refused])
            session.execute(update(Tombstone).where(done).values(done=True))
    for tombstone, error in refused.items():
        if owner and tombstone.owner == owner:
            raise error


def _note(store: Store, tombstone: Tombstone, refusal: StoreRefused) -> None:
    log.error("%s", refusal)
    with store.database.write() as session:
        values = {"refusal": str(refusal), "refused_at": clock(session)}
        session.execute(update(Tombstone).filter_by(seq=tombstone.seq).values(values))


def drop_copies(store: Store) -> None:
    """Drops this machine's copies of tombstoned keys, and the folders of attempts that have ended.

    Every process calls it every few seconds.
    """
    artifacts = store.artifacts
    if artifacts.cache_name is None:
        _drop_job_folders(store)
        return
    with store.database.read() as session:
        began = session.scalars(select(clock(session))).one()
    _drop_job_folders(store)
    with store.database.read() as session:
        tombstoned = [
            key
            for some in _batches(artifacts.copied())
            for key in session.scalars(select(Tombstone.key).where(Tombstone.key.in_(some)))
        ]
    for key in tombstoned:
        artifacts.drop_copy(key)
    with store.database.write() as session:
        session.merge(Cache(name=artifacts.cache_name, checked_at=began))
        session.execute(delete(Cache).where(Cache.checked_at < began - _FORGET_CACHE_SECONDS))


def _drop_job_folders(store: Store) -> None:
    """Destroys the rows that a trainer was given, where a crash has left them behind."""
    for folder, (job_id, attempt) in store.artifacts.scratch_of_attempts().items():
        with store.database.read() as session:
            is_running = jobs.is_held(session, jobs.Claim(job_id, attempt, ""), lock=False)
        if not is_running:
            remove(folder)


def caches_behind(session: Session, moment: float, alive_seconds: float) -> bool:
    """Tells whether a live process has not checked its copies since `moment`."""
    alive = Cache.checked_at > clock(session) - alive_seconds
    return session.scalar(select(Cache.name).where(alive, Cache.checked_at <= moment)) is not None


def _batches(items: Sequence[Item]) -> list[Sequence[Item]]:
    return [items[at : at + _KEYS_PER_QUERY] for at in range(0, len(items), _KEYS_PER_QUERY)]
