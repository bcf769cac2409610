"""Writes the exposure of new weights, in the transaction that publishes them."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.identity.people import People
from unlearnd.core.ledger import exclusions
from unlearnd.core.ledger.holdings import Ledger, demand_for
from unlearnd.core.ledger.levels import Level, Levels, all_held, difference
from unlearnd.core.ledger.lineage import Obligation
from unlearnd.core.ledger.recognition import KnownWeights, Match
from unlearnd.data.arrays import Index, Mask, union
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


def unlearned(
    ledger: Ledger, model: Model, removed: Mask, level: Level, start: Start
) -> tuple[Exposure, Levels]:
    """Describes weights that a method made from a model's head. It may have used `start` too."""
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
    _inherit(ledger, exposure, start.file, [start.substitute] if start.substitute else [])
    return exposure, levels


def uploaded(
    ledger: Ledger, model: Model, weights: Weights, init: str | None, attest: Attest | None
) -> tuple[Exposure, Levels]:
    """Describes weights from outside, which hold everyone whom the model's data has or had.

    Two things clear a row: the weights are a copy of known ones that lack it, or their owner
    attests it. Raises `InvalidInput` if they are known to hold someone who is attested.
    """
    found = KnownWeights(ledger.session, model.project_id).match(weights.tensors, weights.sha256)
    return _from_outside(ledger, model, found, init, attest)


def promoted(
    ledger: Ledger, model: Model, weights: Weights, attest: Attest | None, audited: Index
) -> tuple[Exposure, Levels]:
    """Works like `uploaded`, for an audited checkpoint. The caller clears the `audited` rows.

    Unknown weights may come from any of the model's versions, so they have all their ancestors,
    but for those that an attestation rules out.
    """
    head = ledger.head(model)
    found = KnownWeights(ledger.session, model.project_id).match(weights.tensors, weights.sha256)
    exposure, levels = _from_outside(ledger, model, found, head.init, attest)
    if not found.is_copy:
        earlier = [a for each in (head, *ledger.ancestries(head)) for a in ledger.ancestors(each)]
        if attest:
            demand = demand_for(_attested(ledger, model, attest.as_of), Level.UNVERIFIED)
            earlier = [each for each in earlier if not any(ledger.falling_short([each], demand))]
        _inherit(ledger, exposure, None, earlier)
        return exposure, levels
    for each in found.parents:
        # Another upload holds the rows only for want of evidence, which an audit can give.
        is_certain = each.origin != "uploaded" or each is ledger.versions(model.id)[0]
        is_comparable = is_certain and each.model.dataset is model.dataset
        if is_comparable and (ledger.levels(each)[audited] == Level.HELD).any():
            raise InvalidInput(
                f"The checkpoint is {name_of(each)}, which was trained on rows that it is to "
                "forget. Promote weights that have forgotten them."
            )
    return exposure, levels


def _from_outside(
    ledger: Ledger, model: Model, found: Match, init: str | None, attest: Attest | None
) -> tuple[Exposure, Levels]:
    rows = ledger.rows(model.dataset)
    levels = all_held(rows.total)
    exposure = Exposure(origin="uploaded", init=init, ancestors=[])
    binding = binding_parents(ledger, model, found.parents, attest.as_of if attest else None)
    if attest:
        people = _attested(ledger, model, attest.as_of)
        sources = [
            *binding,
            *(ancestor for parent in found.parents for ancestor in ledger.ancestors(parent)),
            *ledger.get(ledger.file(init).ancestors if init else None),
        ]
        demand = demand_for(people, Level.UNVERIFIED)
        if holder := next(ledger.falling_short(sources, demand), None):
            raise InvalidInput(
                f"These weights come from {name_of(holder)}, which holds people who were "
                "excluded by the time in `attest`. Train without them, from weights that never "
                "held them, or leave `attest` out."
            )
        levels[people.rows_in(rows)] = Level.ATTESTED
        exposure.attest = attest.as_of
        exposure.attested_by = attest.key_id
    if found.is_copy and binding:
        known = np.minimum.reduce([_as_in(ledger, parent, rows) for parent in binding])
        levels = np.where(known > Level.HELD, known, levels)
        stated = next((parent for parent in binding if parent.attest), exposure)
        exposure.attest = exposure.attest or stated.attest
        exposure.attested_by = exposure.attested_by or stated.attested_by
    # A parent on the same dataset has no rows beyond `levels`, so only its own ancestors count.
    exposure.ancestors = [each.seq for each in binding if each.model.dataset is not model.dataset]
    exposure.parents = [parent.seq for parent in found.parents]
    pass_on(ledger, exposure)
    return exposure, levels


def _attested(ledger: Ledger, model: Model, as_of: datetime) -> People:
    population = model.dataset.population
    return People(
        exclusions.excluded(ledger.session, model.project_id, population, as_of), [population]
    )


def binding_parents(
    ledger: Ledger, model: Model, parents: list[Exposure], as_of: datetime | None
) -> list[Exposure]:
    """Returns those of an upload's parents whose own rows its attestation cannot overrule.

    It can if they were uploaded after `as_of`, and only lacked that attestation. Then the model's
    data must have all their other people, or the ledger would lose track of those.
    """
    if as_of is None:
        return parents
    rows = ledger.rows(model.dataset)
    attested = _attested(ledger, model, as_of).digests
    covered = np.concatenate([rows.people_in(rows.all_train), attested])

    def only_lacked(earlier: Exposure) -> bool:
        theirs = ledger.rows(earlier.model.dataset)
        is_covered = np.isin(theirs.people_in(theirs.all_train), covered).all()
        return bool(earlier.origin == "uploaded" and earlier.created_at > as_of and is_covered)

    return [each for each in parents if not only_lacked(each)]


def pass_on(ledger: Ledger, weights: Exposure) -> None:
    """Gives weights that the service did not train the `init` and ancestors of their parents."""
    for parent in ledger.get(weights.parents):
        _inherit(ledger, weights, parent.init, ledger.get(parent.ancestors))


def _inherit(ledger: Ledger, weights: Exposure, init: str | None, others: list[Exposure]) -> None:
    """Adds an `init` and ancestors. Of a second `init`, what it is known to hold is recorded."""
    weights.init = weights.init or init
    of_init = ledger.file(init).ancestors if init and init != weights.init else None
    numbers = [*weights.ancestors, *(of_init or ()), *(each.seq for each in others)]
    weights.ancestors = [number for number in dict.fromkeys(numbers) if number != weights.seq]


def _as_in(ledger: Ledger, original: Exposure, rows: DatasetRows) -> Levels:
    """Gives each row the level that it, or else its subject, has in the weights' original."""
    theirs = ledger.rows(original.model.dataset)
    known = ledger.levels(original)
    if theirs.dataset is rows.dataset:
        return known
    by_party = all_held(rows.subjects.size).reshape(rows.subjects.shape)
    for level in sorted(np.unique(known[theirs.all_train]), reverse=True):  # the least one wins
        people = theirs.people_in(theirs.all_train & (known == level))
        by_party[np.isin(rows.subjects, people)] = level
    return np.asarray(by_party.max(axis=1))  # a shared row went when either of its people did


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
