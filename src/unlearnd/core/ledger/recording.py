"""Writes the exposure of new weights, in the transaction that publishes them."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions
from unlearnd.core.ledger.holdings import Ledger, demand_for
from unlearnd.core.ledger.levels import Level, Levels, all_held, difference
from unlearnd.core.ledger.lineage import Obligation
from unlearnd.core.ledger.recognition import KnownWeights
from unlearnd.data.arrays import Mask, union
from unlearnd.engine.results import Weights
from unlearnd.store.db.tables import Exposure, Model


@dataclass(frozen=True)
class Start:
    """The weights that a training begins from. By default they are random."""

    file: str | None = None
    """The recipe's `init`, if that is used as it is."""
    substitute: Exposure | None = None
    """The stage or version that stands in for an `init` that holds someone excluded."""


@dataclass(frozen=True)
class Attest:
    """An owner's statement that weights were trained without everyone excluded by `as_of`."""

    as_of: datetime
    key_id: str


def trained(
    rows: DatasetRows, without: Mask, level: Level, start: Start
) -> tuple[Exposure, Levels]:
    """Describes weights that the service trained from `start`, on the stored rows but `without`."""
    levels = all_held(rows.total)
    levels[rows.count :] = level
    levels[np.flatnonzero(without)] = level
    inherited = [start.substitute.seq] if start.substitute else []
    return Exposure(
        origin="trained", init=start.file, ancestors=inherited, parents=inherited
    ), levels


def unlearned(ledger: Ledger, model: Model, removed: Mask, level: Level) -> tuple[Exposure, Levels]:
    """Describes weights that a method made from a model's head."""
    head = ledger.head(model)
    levels = ledger.levels(head).copy()
    changed = np.flatnonzero(removed)
    levels[changed] = np.maximum(levels[changed], level)
    exposure = Exposure(
        origin="unlearned",
        init=head.init,
        ancestors=head.ancestors,
        parents=[head.seq],
        attest=head.attest,
        attested_by=head.attested_by,
    )
    return exposure, levels


def uploaded(
    ledger: Ledger, model: Model, weights: Weights, init: str | None, attest: Attest | None
) -> tuple[Exposure, Levels]:
    """Describes weights from outside, which hold everyone whom the model's data has or had.

    Two things clear a row: the weights are a copy of known ones that lack it, or their owner
    attests it. Raises `InvalidInput` if they are known to hold someone who is attested.
    """
    rows = ledger.rows(model.dataset)
    levels = all_held(rows.total)
    found = KnownWeights(ledger.session, model.project_id).match(weights.tensors, weights.sha256)
    parents = found.parents
    exposure = Exposure(origin="uploaded", init=init)
    if attest:
        parents = [each for each in parents if not only_lacked(each, attest.as_of)]
        people = exclusions.excluded(
            ledger.session, model.project_id, model.dataset.population, attest.as_of
        )
        sources = [*parents, *ledger.get(ledger.file(init).ancestors if init else None)]
        if holder := next(
            ledger.falling_short(sources, demand_for(people, Level.UNVERIFIED)), None
        ):
            raise InvalidInput(
                f"These weights come from {name_of(holder)}, which holds people who were "
                "excluded by the time in `attest`. Train without them, from weights that never "
                "held them, or leave `attest` out."
            )
        levels[rows.positions_of(people)] = Level.ATTESTED
        exposure.attest = attest.as_of
        exposure.attested_by = attest.key_id
    if found.is_copy and parents:
        known = np.minimum.reduce([_as_in(ledger, parent, rows) for parent in parents])
        levels = np.where(known > Level.HELD, known, levels)
        stated = next((parent for parent in parents if parent.attest), exposure)
        exposure.attest = exposure.attest or stated.attest
        exposure.attested_by = exposure.attested_by or stated.attested_by
    # A parent on the same dataset has no rows beyond `levels`, so only its own ancestors count.
    inherited = [
        each
        for parent in parents
        for each in (
            ledger.ancestors(parent) if parent.model.dataset is model.dataset else [parent]
        )
    ]
    exposure.parents = [parent.seq for parent in parents]
    exposure.ancestors = list(dict.fromkeys(each.seq for each in inherited))
    return exposure, levels


def only_lacked(earlier: Exposure, as_of: datetime) -> bool:
    """Tells whether weights were uploaded after `as_of`, and only lacked that attestation."""
    return earlier.origin == "uploaded" and not earlier.parents and earlier.created_at > as_of


def _as_in(ledger: Ledger, original: Exposure, rows: DatasetRows) -> Levels:
    """Gives each row the level that it, or else its subject, has in the weights' original."""
    theirs = ledger.rows(original.model.dataset)
    known = ledger.levels(original)
    if theirs.dataset is rows.dataset:
        return known
    levels = all_held(rows.total)
    for level in sorted(np.unique(known[theirs.all_train]), reverse=True):  # the least one wins
        levels[rows.positions_of(theirs.people_in(theirs.all_train & (known == level)))] = level
    return levels


def met_by(requests: list[Obligation], rows: DatasetRows, levels: Levels) -> list[Obligation]:
    """Returns the requests that uploaded weights meet, and counts all other stored rows as held.

    A stored row counts as removed only for a request, or a later one would find nothing to do.
    """
    held = rows.train & (levels[: rows.count] == Level.HELD)
    met = [each for each in requests if not (rows.unpack(each.selection) & held).any()]
    met = [each for each in met if (rows.unpack(each.selection) & rows.train).any()]
    levels[np.flatnonzero(~union((each.selection for each in met), rows.count))] = Level.HELD
    return met


def name_of(weights: Exposure) -> str:
    """Names weights for a message."""
    which = f"version {weights.version}" if weights.version else "a replayed stage"
    return f"{which} of {weights.model_id}"


def store(ledger: Ledger, model: Model, job_id: str, exposure: Exposure, levels: Levels) -> None:
    """Stores an exposure whose `version` or `replays` is set."""
    is_first = exposure.version in (None, 1)
    before = all_held(len(levels)) if is_first else ledger.levels(ledger.head(model))
    exposure.model_id = model.id
    exposure.job_id = job_id
    exposure.changes = difference(before, levels)
    ledger.session.add(exposure)
    ledger.session.flush()
