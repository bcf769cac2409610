"""Answers who is in which weights. Every statement about a person comes from `Ledger.holding`.

Weights hold the training rows of their model's dataset that were not removed from them, and whoever
their ancestors hold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.identity.digests import Digests, load
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.identity.people import People
from unlearnd.core.ledger.levels import Level, Levels, all_held, decode
from unlearnd.data.arrays import Index, Mask
from unlearnd.store.db.tables import Exposure, File, Model

Demand = Callable[[DatasetRows], Levels]
"""Gives the least level that each row of a dataset must have."""

_PROVISIONAL = (Level.HELD, Level.UNVERIFIED, Level.ATTESTED)


@dataclass(frozen=True)
class Holding:
    """What one set of weights holds of some people."""

    rows: int = 0
    """Their training rows in the dataset of the weights or of an ancestor, whichever has most."""
    held: int = 0
    """Those of the rows that were not removed, counted in the same way."""
    level: Level = Level.ATTESTED
    """The least level of the others."""
    removed_in: Exposure | None = None
    """The model's first version from which those are gone."""
    attested_in: Exposure | None = None
    """Set if some of them are gone only by an owner's statement."""
    inherited: Level = Level.ATTESTED
    """The least level of their rows in any ancestor."""


class Ledger:
    """Reads the exposures. It reads each only once, so use it for one moment."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.rows = cache(DatasetRows)
        self.versions = cache(self._read_versions)
        self.ancestors = cache(self._read_ancestors)
        self._state = cache(self._replay_changes)
        self.ancestries = cache(self._find_ancestries)

    def head(self, model: Model) -> Exposure:
        """Returns the exposure of a model's latest version."""
        return self.versions(model.id)[-1]

    def levels(self, weights: Exposure) -> Levels:
        """Returns the level of each row of the weights' own dataset. Do not change the array."""
        return self._state(weights)[0]

    def below(self, model: Model, level: Level) -> Mask:
        """Returns the stored training rows whose level in a model's head is less than `level`."""
        rows = self.rows(model.dataset)
        return np.asarray((self.levels(self.head(model))[: rows.count] < level) & rows.train)

    def holding(self, weights: Exposure, people: People) -> Holding:
        """Tells what the weights hold of these people, from their own data and by inheritance."""
        parts = {
            each: self._levels_of(each, people) for each in (weights, *self.ancestors(weights))
        }
        levels = np.concatenate(list(parts.values()))
        if not len(levels):
            return self._left_behind(weights, people)
        removed = levels[levels > Level.HELD]
        inherited = levels[len(parts[weights]) :]
        attested = (each for each, own in parts.items() if (own == Level.ATTESTED).any())
        return Holding(
            rows=max(map(len, parts.values())),
            held=max(int((own == Level.HELD).sum()) for own in parts.values()),
            level=Level(removed.min(initial=Level.ATTESTED)),
            removed_in=self._removed_in(weights, people) if len(removed) else None,
            attested_in=next(attested, None),
            inherited=Level(inherited.min(initial=Level.ATTESTED)),
        )

    def falling_short(self, weights: list[Exposure], demand: Demand) -> Iterator[Exposure]:
        """Yields those of the weights and their ancestors that hold a row against the demand."""
        for each in dict.fromkeys(one for own in weights for one in (own, *self.ancestors(own))):
            rows = self.rows(each.model.dataset)
            if (rows.all_train & (self.levels(each) < demand(rows))).any():
                yield each

    def people_below(self, weights: Exposure, level: Level, population: str | None) -> Digests:
        """Returns those of a population who have a row below `level` here or in an ancestor."""
        found = [load(None)]
        for each in (weights, *self.ancestors(weights)):
            rows = self.rows(each.model.dataset)
            if rows.dataset.population == population:
                found.append(rows.people_in(rows.all_train & (self.levels(each) < level)))
        return np.unique(np.concatenate(found))

    def rows_below(self, weights: Exposure, people: People, level: Level) -> int:
        """Counts the people's rows below `level`, as `Holding.held` counts those that are held."""
        every = (weights, *self.ancestors(weights))
        return max(int((self._levels_of(each, people) < level).sum()) for each in every)

    def holds_purged(self, weights: Exposure, people: People, level: Level) -> bool:
        """Tells whether a purged row of the people, in the weights' own data, is below `level`."""
        own = self._training_rows(weights, people)
        purged = own[own >= self.rows(weights.model.dataset).count]
        return bool((self.levels(weights)[purged] < level).any())

    def get(self, numbers: list[int] | None) -> list[Exposure]:
        """Returns exposures by their `seq`."""
        return [self.session.get_one(Exposure, number) for number in numbers or ()]

    def file(self, id: str) -> File:
        """Returns the row of an `init`, even if the file is destroyed."""
        return self.session.scalars(select(File).filter_by(id=id)).one()

    def _read_versions(self, model_id: str) -> list[Exposure]:
        own = select(Exposure).filter_by(model_id=model_id, replays=None)
        return list(self.session.scalars(own.order_by(Exposure.version)))

    def _read_ancestors(self, weights: Exposure) -> list[Exposure]:
        """Returns all whose people the weights hold too, the nearest first."""
        found = [weights]
        for each in found:
            numbers = [*each.ancestors, *((each.init and self.file(each.init).ancestors) or ())]
            found += [new for new in self.get(list(dict.fromkeys(numbers))) if new not in found]
        return found[1:]

    def _replay_changes(self, weights: Exposure) -> tuple[Levels, Index]:
        """Returns each row's level, and the number of the version that first removed it."""
        levels = all_held(self.rows(weights.model.dataset).total)
        removed_in = np.zeros(len(levels), dtype=np.int64)
        history = (
            self.versions(weights.model_id)[: weights.version] if weights.version else [weights]
        )
        for each in history:
            rows, new = decode(each.changes)
            removed_in[rows[np.isin(levels[rows], _PROVISIONAL)]] = each.version or 0
            levels[rows] = new
        return levels, removed_in

    def _training_rows(self, weights: Exposure, people: People) -> Index:
        rows = self.rows(weights.model.dataset)
        own = people.rows_in(rows)
        return own[rows.all_train[own]]

    def _levels_of(self, weights: Exposure, people: People) -> Levels:
        own = self._training_rows(weights, people)
        return self.levels(weights)[own] if len(own) else all_held(0)

    def _find_ancestries(self, weights: Exposure) -> list[Exposure]:
        """Returns the last version of each ancestry that the model had before these weights."""
        history = self.versions(weights.model_id)[: weights.version]
        pairs = pairwise(history)
        return [a for a, b in pairs if (a.init, a.ancestors) != (b.init, b.ancestors)][::-1]

    def _left_behind(self, weights: Exposure, people: People) -> Holding:
        """Describes people who are only in ancestors that the model no longer has."""
        for earlier in self.ancestries(weights) if weights.version else ():
            inherited = (self._levels_of(each, people) for each in self.ancestors(earlier))
            if rows := max((int((own < Level.EXACT).sum()) for own in inherited), default=0):
                first = self.versions(weights.model_id)[earlier.version or 0]
                attested_in = first if first.attest and weights.attest else None
                level = Level.ATTESTED if attested_in else Level.EXACT
                return Holding(rows=rows, level=level, removed_in=first, attested_in=attested_in)
        return Holding()

    def _removed_in(self, weights: Exposure, people: People) -> Exposure | None:
        if weights.version is None:
            return None
        levels, removed_in = self._state(weights)
        own = self._training_rows(weights, people)
        first = int(removed_in[own[levels[own] > Level.HELD]].max(initial=1))
        for earlier in self.ancestries(weights):
            if any(
                (self._levels_of(a, people) == Level.HELD).any() for a in self.ancestors(earlier)
            ):
                first = max(first, int(earlier.version or 0) + 1)
                break
        return self.versions(weights.model_id)[first - 1]


def demand_for(people: People, level: Level) -> Demand:
    """Returns the demand that all rows of these people have at least this level."""

    def demand(rows: DatasetRows) -> Levels:
        wanted = all_held(rows.total)
        wanted[people.rows_in(rows)] = level
        return wanted

    return demand
