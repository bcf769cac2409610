"""Keeps the list of each model's saved states, which make its strategy's deletions cheap.

A state's row says which rows of the dataset it depends on. That is how a purge finds the states
that hold its people, and how a deletion's cost is known beforehand.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from unlearnd.data.arrays import Mask, unpack
from unlearnd.engine.strategies.manifest import State
from unlearnd.store import tombstones
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.db.tables import Job, SavedState


def folder_of(model_id: str) -> str:
    """Returns the key under which all of a model's states lie."""
    return f"states/{model_id}"


def artifact_of(job: Job, attempt: int) -> str:
    """Returns the key of the states that one attempt of a job writes."""
    return f"{folder_of(str(job.model_id))}/{job.id}-{attempt}"


def of(session: Session, model_id: str) -> Sequence[SavedState]:
    """Returns a model's states, in the order of their slots."""
    query = select(SavedState).filter_by(model_id=model_id).options(undefer(SavedState.rows))
    return session.scalars(query.order_by(SavedState.slot)).all()


def holding(states: Iterable[SavedState], rows: Mask) -> list[SavedState]:
    """Returns the states that depend on any of these rows."""
    wanted = rows.nonzero()[0]
    return [state for state in states if unpack(state.rows, len(rows))[wanted].any()]


def discard(session: Session, states: Sequence[SavedState]) -> None:
    """Deletes the states' rows, and tombstones their files."""
    tombstones.add(session, [state.file for state in states])
    for state in states:
        session.delete(state)
    session.flush()


def discard_strays(session: Session, artifacts: Artifacts, model_id: str) -> None:
    """Tombstones the files that no state names, such as those of an attempt that was killed."""
    folder, named = folder_of(model_id), {state.file for state in of(session, model_id)}
    stored = (f"{folder}/{name}" for name in artifacts.names(folder))
    tombstones.add(session, [file for file in stored if file not in named])


@dataclass(frozen=True)
class StateChange:
    """The saved states that a run leaves."""

    artifact: str
    written: Sequence[State]
    """The states in `artifact`. Each replaces the one in its slot."""
    slots: Collection[str] | None
    """The slots that stay, or None if all do."""
    train: Mask
    excluded: Mask
    fixed_seconds: float
    """The run's time that went into no saved state."""

    def apply(self, session: Session, model_id: str) -> None:
        """Discards the states that the run has superseded, and lists those that it wrote."""
        replaced = {state.slot for state in self.written}
        stored = of(session, model_id)
        stays = {state.slot for state in stored} if self.slots is None else self.slots
        discard(session, [s for s in stored if s.slot in replaced or s.slot not in stays])
        remaining = max(1, int((self.train & ~self.excluded).sum()))
        for state in self.written:
            share = (unpack(state.rows, len(self.train)) & self.train).sum() / remaining
            values = asdict(state) | {"share": min(1.0, float(share))}
            session.add(SavedState(**values, model_id=model_id, artifact=self.artifact))
