"""Finds strays: files in the store that the database does not know.

A restore leaves those that were stored after its dump, and a killed process leaves what it had not
yet published. Nothing tells whose rows they hold.
"""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Unavailable
from unlearnd.store import Store, tombstones
from unlearnd.store.artifacts.pieces import PIECES
from unlearnd.store.db.database import lock
from unlearnd.store.db.tables import (
    OPEN,
    Exposure,
    File,
    Job,
    Model,
    PieceUse,
    SavedState,
    SigningKey,
    StoredFile,
    Tombstone,
)

_KEYS = "signing-keys"
_FOLDERS = ("files", "jobs", "stages", "states", PIECES, _KEYS)
_UPLOAD = re.compile(r"files/(file_\w+)(?=/)", re.ASCII)
_OF_A_JOB = re.compile(r"(?:jobs|stages|states/model_\w+)/(job_\w+)[/-](\d+)(?=/)", re.ASCII)
_PIECE = re.compile(rf"{PIECES}/(model_\w+)/\w+/\w+$", re.ASCII)
_LONGEST_UPLOAD_SECONDS = 3600
_LOCK = "stray uploads"

FOREIGN = "The service stores nothing under such a name. Remove it yourself if it is not needed."
SIGNING_KEY = (
    "It is the signing key of another deployment, or one that was made after a backup's dump. "
    "Remove it yourself if it is not needed."
)
SHARED = (
    "The store has a signing key that the database does not know, so this may be another "
    "deployment's. If it is not, run `unlearnd check-store --destroy-unknown`."
)
UPLOADING = (
    "Its upload may still be running. After an hour, run `unlearnd check-store --destroy-unknown`."
)
AWAITED = (
    "An open job may store its output there. Once that has ended, run "
    "`unlearnd check-store --destroy-unknown`."
)


@dataclass(frozen=True)
class Stray:
    """An artifact or a file that no row names."""

    key: str
    spared: str | None = None
    """Why it is not safe to destroy. None if it is."""


def find(store: Store, project_id: str | None = None) -> list[Stray]:
    """Lists the strays, or those that may be one project's. Running work is no stray."""
    # Listing comes first: whatever is at work on a listed file has its row by then.
    listed = _listing(store)
    with store.database.read() as session:
        known = _Known(session, listed, project_id)
    found = {file: stray for file in listed if (stray := known.stray_at(file, listed[file]))}
    left = _listing(store) if found else {}  # some were destroyed meanwhile, as is usual
    return list(dict.fromkeys(found[file] for file in sorted(found) if file in left))


def discard(session: Session, keys: list[str]) -> list[str]:
    """Tombstones strays, and returns them. An upload that was published meanwhile stays."""
    if keys:
        lock(session, _LOCK)
        published = {
            f"files/{id}" for id in session.scalars(select(File.id).filter_by(erased=None))
        }
        keys = [key for key in keys if key not in published]
        tombstones.add(session, keys)
    return keys


def claim_upload(session: Session, file: File) -> None:
    """Raises `Unavailable` if an upload took so long that it was discarded as a stray."""
    lock(session, _LOCK, shared=True)
    if tombstones.cover(session, file.artifact):
        raise Unavailable("The upload was taken for an abandoned one. Send the file again.")


def _listing(store: Store) -> dict[str, float]:
    """Lists the store, with the files that lie there only as pieces, since they keep those."""
    listed = dict.fromkeys(store.artifacts.manifest.cut_files(), 0.0)
    for folder in _FOLDERS:
        listed |= store.artifacts.listing(folder)
    return listed


class _Known:
    """What the database knows of the store at one moment."""

    def __init__(self, session: Session, listed: Mapping[str, float], project_id: str | None):
        jobs = select(Job.id, Job.project_id, Job.status, Job.attempts, Job.artifact)
        files = select(File.id, File.project_id)
        models = select(Model.id, Model.project_id)
        self._project_id = project_id
        self._jobs = {job.id: job for job in session.execute(jobs)}
        self._project_of = {file.id: file.project_id for file in session.execute(files)}
        self._project_of |= {job.id: job.project_id for job in self._jobs.values()}
        self._project_of |= {m.id: m.project_id for m in session.execute(models)}
        self._named = {
            *(f"files/{id}" for id in self._project_of),
            *session.scalars(select(PieceUse.piece).distinct()),
            *(job.artifact for job in self._jobs.values()),
            *session.scalars(select(Exposure.artifact).distinct()),
            *session.scalars(select(SavedState.artifact + "/" + SavedState.slot)),
            *session.scalars(select(SigningKey.artifact)),
        }
        self._destroyed = set(session.scalars(select(Tombstone.key).filter_by(done=True)))
        self._due = set(session.scalars(select(Tombstone.key).filter_by(done=False)))
        self._on_record = set(
            session.scalars(select(StoredFile.key).where(StoredFile.key.startswith("files/")))
        )
        own = self._named | self._destroyed | self._due
        self._is_shared = any(
            file.startswith(f"{_KEYS}/") and own.isdisjoint(_keys_above(file)) for file in listed
        )

    def stray_at(self, file: str, stored_at: float) -> Stray | None:
        """Returns the stray that a file belongs to, if any."""
        above = list(_keys_above(file))
        match = _UPLOAD.match(file) or _OF_A_JOB.match(file) or _PIECE.match(file)
        owner = self._project_of.get(match[1]) if match else None
        is_anothers = bool(owner and self._project_id) and owner != self._project_id
        if is_anothers or not self._due.isdisjoint(above):
            return None
        if key := next((key for key in above if key in self._destroyed), None):
            return Stray(key)  # a copy of the store has brought it back
        if not self._named.isdisjoint(above):
            return None
        if match is None:
            return Stray(file, SIGNING_KEY if above[0] == _KEYS else FOREIGN)
        if job := self._jobs.get(match[1]):
            attempt = int(match[2])
            if job.status == "running" and attempt == job.attempts:
                return None
            if job.status in OPEN and attempt > job.attempts:
                return Stray(match[0], AWAITED)
            # An attempt's published states and stages may lie beside this one.
            depth = 0 if above[0] == "jobs" else 1
            return Stray(above[above.index(match[0]) + depth])
        if file in self._on_record:
            is_recent = time.time() - stored_at < _LONGEST_UPLOAD_SECONDS
            return Stray(match[0], UPLOADING if is_recent else None)
        return Stray(match[0], SHARED if self._is_shared else None)


def _keys_above(file: str) -> Iterable[str]:
    """Yields the key of each folder above a file, and then its own."""
    return accumulate(file.split("/"), lambda above, part: f"{above}/{part}")
