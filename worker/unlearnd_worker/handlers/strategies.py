"""Hands a model's saved states to the child, and stores those that it leaves."""

import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields

from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Unavailable, UnlearndError
from unlearnd.contracts.strategies import Adoption
from unlearnd.core.models import states, strategies
from unlearnd.data.arrays import Mask
from unlearnd.engine.strategies.manifest import EarlierState, State
from unlearnd.store.db.tables import SavedState
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.payloads.strategies import STATES_FOLDER, StrategyInputs


class SavedStates:
    """The saved states of one attempt: those that it starts with, and those that it adds."""

    def __init__(self, context: ModelContext, excluded: Mask, adoption: Adoption) -> None:
        """`excluded` holds the rows that the result must be free of."""
        self._attempt, self._model_id = context.attempt, context.model.id
        self._artifact = states.artifact_of(context.job, context.attempt.claim.attempt)
        self._folder, self._train = context.attempt.output / STATES_FOLDER, context.dataset.train
        self._seed, self._key = strategies.seeds_of(context.session, context.model)
        self._own: dict[str, State] = {}
        self.excluded, self.adoption = excluded, adoption
        self._began, self.seconds_on_parts = time.monotonic(), 0.0
        self.reload(context.session)

    def reload(self, session: Session) -> None:
        """Reads the model's list of states again."""
        self._stored = states.of(session, self._model_id)
        self._stale = {state.slot for state in states.holding(self._stored, self.excluded)}

    def seconds_to_repeat(self) -> dict[str, float]:
        """Returns the cost of each chain's states that depend on an excluded row."""
        costs: dict[str, float] = {}
        for state in self._stored:
            if state.chain and state.slot in self._stale:
                costs[state.chain] = costs.get(state.chain, 0) + state.seconds
        return costs

    def inputs(self, chains: Iterable[str] | None = None) -> StrategyInputs:
        """Fetches the states that a run can use: of a chain, only the last that still holds."""
        usable = (s for s in self._stored if s.chain and s.slot not in self._stale)
        last, wanted = {s.chain: s.slot for s in usable}, None if chains is None else set(chains)
        saved = {}
        for row in self._stored:
            is_read = last.get(row.chain) == row.slot if row.chain else True
            is_read &= wanted is None or row.chain in wanted
            state = State(**{field.name: getattr(row, field.name) for field in fields(State)})
            saved[row.slot] = self._fetched(state, row) if is_read else EarlierState(state, None)
        saved |= {
            slot: EarlierState(state, self._folder / slot) for slot, state in self._own.items()
        }
        return StrategyInputs(self._seed, self._key, list(saved.values()), self.adoption)

    def _fetched(self, state: State, row: SavedState) -> EarlierState:
        try:
            path, sha256 = self._attempt.store.artifacts.checked(row.artifact, row.slot)
        except Unavailable:
            raise
        except UnlearndError:  # lost: the child will miss it, say so, and compute it again
            return EarlierState(state, self._attempt.output / "lost")
        return EarlierState(state, path, is_checked=sha256 == state.sha256)

    def add_own(self, left: Iterable[State]) -> None:
        """Notes the states that a child of this attempt wrote, for the next child to find."""
        self._own |= {state.slot: state for state in left if (self._folder / state.slot).exists()}

    def store(self, left: Sequence[State]) -> states.StateChange:
        """Stores the new states among `left`, and drops all else that was written."""
        new = [state for state in left if (self._folder / state.slot).exists()]
        slots = {state.slot for state in new}
        for path in self._folder.glob("*"):
            if path.name not in slots:
                path.unlink()
        if new:
            self._attempt.store.artifacts.put(self._artifact, self._folder)
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder)
        on_states = sum(state.seconds for state in new if state != self._own.get(state.slot))
        fixed = time.monotonic() - self._began - self.seconds_on_parts - on_states
        kept = {state.slot for state in left}
        return states.StateChange(self._artifact, new, kept, self._train, self.excluded, fixed)
