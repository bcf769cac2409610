"""Finds the weights that a model's training may begin from, and the stages to train before that.

The service never trains from an `init` that holds someone excluded. If that `init` is a version of
another model, it trains that model again without them, and begins from the result: a replayed
*stage*. A stage is kept, so a later request replays only the stages that hold its own people.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import InvalidInput
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import Digests
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.identity.people import People
from unlearnd.core.ledger import exclusions, lineage
from unlearnd.core.ledger.changes import by_level
from unlearnd.core.ledger.holdings import Demand, Ledger
from unlearnd.core.ledger.levels import Level, Levels, all_held
from unlearnd.core.ledger.recognition import originals_of
from unlearnd.core.ledger.recording import Start, name_of
from unlearnd.core.models.adapters import is_adapter
from unlearnd.core.models.strategies import training_of
from unlearnd.data.arrays import Mask
from unlearnd.store import tombstones
from unlearnd.store.db.tables import Dataset, Exposure, Model, SubjectRequest, Version


@dataclass(frozen=True)
class Blocked:
    """Says why a model has no start that lacks the excluded people."""

    ancestor: Exposure | None
    reason: str


@dataclass(frozen=True)
class Replay:
    """The next stage to train: `original` again, from a start that is ready."""

    original: Exposure


class Excluded:
    """The demand that weights lack every row that binds all models, as surely as its request asks.

    It reads each dataset's requests once, so that those which arrive meanwhile cannot make a job
    replay for ever.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[str, str | None], Levels] = {}
        self._stricter: list[tuple[People, Level]] = []

    def raise_for(self, people: People, level: Level) -> None:
        """Also demands this level for the rows of these people."""
        self._stricter.append((people, level))

    def demand(self, ledger: Ledger) -> Demand:
        """Returns the demand, for use with this ledger."""

        def demand(rows: DatasetRows) -> Levels:
            dataset = rows.dataset
            if (key := (dataset.id, dataset.job.artifact)) not in self._known:
                wanted = self._known[key] = all_held(rows.total)
                if dataset.population:
                    people = exclusions.excluded(
                        ledger.session, dataset.project_id, dataset.population
                    )
                    wanted[rows.positions_of(people)] = Level.UNVERIFIED
                if dataset.is_ready:
                    bound = lineage.binding_every_model(ledger.session, dataset)
                    wanted[np.flatnonzero(bound)] = Level.UNVERIFIED
                for people, level in _asked_for(ledger.session, dataset):
                    wanted[rows.positions_of(people)] = level
            wanted = self._known[key].copy()
            for asked, level in self._stricter:
                own = asked.rows_in(rows)
                wanted[own] = np.maximum(wanted[own], level)
            return wanted

        return demand


def _asked_for(session: Session, dataset: Dataset) -> list[tuple[Digests, Level]]:
    """Returns the people of the requests that bind a dataset, by level and the strictest last."""
    columns = SubjectRequest.policy, SubjectRequest.accept_inconclusive, SubjectRequest.digests
    binding = populations.requests_binding(dataset).with_only_columns(*columns)
    return by_level(session.execute(binding))


def _holder(ledger: Ledger, weights: list[Exposure], demand: Demand) -> Exposure | None:
    """Returns one of the weights or their ancestors that a replay would bring nearer the demand.

    A training that left the rows out is as near as its model can get, though it keeps buffers.
    """

    def only_left_out(rows: DatasetRows) -> Levels:
        return np.minimum(demand(rows), np.int8(Level.UNVERIFIED))

    short = (each for each in ledger.falling_short(weights, demand) if each.origin != "trained")
    return next(chain(ledger.falling_short(weights, only_left_out), short), None)


def start_of(
    ledger: Ledger, model: Model, demand: Demand, descendants: tuple[Model, ...] = ()
) -> Start | Replay | Blocked:
    """Returns a model's start if one is ready, or else the next stage to replay."""
    training = training_of(model)
    if training is None or training.pretrained_file is None:
        return Start()
    file = ledger.file(training.pretrained_file)
    holder = _holder(ledger, ledger.get(file.ancestors), demand)
    if holder is None and file.erased is None:
        return Start(file=file.id)
    if is_adapter(model):  # on another base, its downloads would not fit the one that is deployed
        why = f"was made from {name_of(holder)}, or is that" if holder else "was destroyed"
        return Blocked(
            holder,
            f"{model.id} is an adapter, and its base {why}. Train it anew on a base that has "
            "forgotten them, and add that with `replaces`.",
        )
    if file.copy_of is None:
        why = f"was made from {name_of(holder)}" if holder else "was destroyed"
        return Blocked(
            holder, f"The `init` of {model.id} {why}, and is no version that can be replayed."
        )
    original = ledger.session.get_one(Exposure, file.copy_of)
    return _in_place_of(ledger, original, demand, (model, *descendants))


def _in_place_of(
    ledger: Ledger, weights: Exposure, demand: Demand, descendants: tuple[Model, ...]
) -> Start | Replay | Blocked:
    """Finds what can stand in for a version, or else for an earlier one that it is a copy of."""
    own = _by_its_model(ledger, weights, demand, descendants)
    originals = originals_of(ledger.session, weights) if isinstance(own, Blocked) else []
    others = (_in_place_of(ledger, each, demand, descendants) for each in originals)
    return next((other for other in others if not isinstance(other, Blocked)), own)


def _by_its_model(
    ledger: Ledger, original: Exposure, demand: Demand, descendants: tuple[Model, ...]
) -> Start | Replay | Blocked:
    for substitute in _substitutes(ledger, original):
        if _holder(ledger, [substitute], demand) is None:
            return Start(substitute=substitute)
    ancestor = original.model
    if ancestor.erased or ancestor.training is None or ancestor in descendants:
        why = "is deleted" if ancestor.erased else "has no recipe that leads to it"
        return Blocked(original, f"It began from {name_of(original)}, and that model {why}.")
    earlier = start_of(ledger, ancestor, demand, descendants)
    return Replay(original) if isinstance(earlier, Start) else earlier


def refusal(start: Replay | Blocked) -> str:
    """Words why the service will not train a model now."""
    if isinstance(start, Blocked):
        return f"Its `training.init` holds people who are excluded, or is gone. {start.reason}"
    return (
        f"`training.init` is {name_of(start.original)}, or descends from it, and holds people "
        "who are excluded. Begin from a version that has forgotten them, such as that model's "
        "head. For a model that exists already, a deletion with `auto` trains a new start."
    )


def require_own_init(ledger: Ledger, model: Model, start: Start | Replay | Blocked) -> None:
    """Refuses a first training that could only begin from other weights than its owner named."""
    if isinstance(start, Start) and start.substitute:
        file = ledger.file((model.training or {})["init"])
        raise InvalidInput(refusal(Replay(ledger.session.get_one(Exposure, file.copy_of))))


def _substitutes(ledger: Ledger, original: Exposure) -> list[Exposure]:
    """Returns the stored stages of a version, and its model's later whole retrainings."""
    stages = select(Exposure).filter_by(replays=original.seq).where(Exposure.artifact.is_not(None))
    retrained = (
        select(Exposure)
        .filter_by(model_id=original.model_id, origin="trained")
        .join(Exposure.published)
        .where(Exposure.seq >= original.seq, Version.erased.is_(None), Version.hits.is_not(None))
        .where(Version.strategy.is_(None))
    )
    found = [each for query in (stages, retrained) for each in ledger.session.scalars(query)]
    return sorted(found, key=lambda each: -each.seq)


def artifact_of(weights: Exposure) -> str:
    """Returns the key under which a stage or a version is stored."""
    return weights.published.artifact if weights.published else str(weights.artifact)


def left_out(ledger: Ledger, original: Exposure, demand: Demand) -> Mask:
    """Returns the stored rows that a stage leaves out: all that its original must lack or did."""
    rows = ledger.rows(original.model.dataset)
    return np.asarray(
        (np.maximum(demand(rows), ledger.levels(original)) > Level.HELD)[: rows.count]
    )


def discard(session: Session, stages: Iterable[Exposure]) -> None:
    """Tombstones the weights of replayed stages. Their exposures stay."""
    for stage in stages:
        tombstones.add(session, filter(None, [stage.artifact]))
        stage.artifact = None


def stages_in(session: Session, project_id: str) -> Sequence[Exposure]:
    """Returns a project's stages whose weights are stored."""
    query = select(Exposure).join(Exposure.model).where(Model.project_id == project_id)
    return session.scalars(query.where(Exposure.artifact.is_not(None)).order_by(Exposure.seq)).all()
