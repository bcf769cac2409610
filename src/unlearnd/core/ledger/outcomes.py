"""Words what the ledger holds of some people as their outcome in each model and dataset."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from sqlalchemy import Text, bindparam, cast, select
from sqlalchemy.orm import Session, undefer

from unlearnd.contracts.people import Attestation, HeldRows, ModelOutcome
from unlearnd.core.identity import digests, populations
from unlearnd.core.identity.near_matches import NearKeys
from unlearnd.core.identity.people import People
from unlearnd.core.ledger import exclusions
from unlearnd.core.ledger.holdings import Holding, Ledger
from unlearnd.core.ledger.levels import Level
from unlearnd.core.ledger.lineage import lineage_of
from unlearnd.data.arrays import Mask
from unlearnd.store.db.tables import OPEN, ApiKey, Dataset, Exposure, Job, Model

_WITH_PEOPLE = [
    undefer(Dataset.train),
    undefer(Dataset.subject_digests),
    undefer(Dataset.gone_train),
    undefer(Dataset.gone_subjects),
    undefer(Dataset.near_digests),
]
_DESCENDANTS = (
    select(Exposure.model_id)
    .join(Exposure.model)
    .where(Model.project_id == bindparam("project"))
    .where(Exposure.init.is_not(None) | (cast(Exposure.ancestors, Text) != "[]"))
)


class Outcomes(Ledger):
    """Answers for any people of one project, at one moment."""

    def __init__(self, session: Session, project_id: str) -> None:
        super().__init__(session)
        self.project_id = project_id
        self.datasets = cache(
            lambda name: populations.datasets_in(session, project_id, name, *_WITH_PEOPLE)
        )
        self.near_keys = cache(lambda name: NearKeys(self.datasets(name)))
        self.models = cache(self._models_of)
        self.job = cache(lambda id: session.scalars(select(Job).filter_by(id=id)).one())
        self._requested = cache(self._read_requested)
        self._attested = cache(self._read_attested)

    def is_known(self, datasets: Sequence[Dataset], people: People) -> bool:
        """Tells whether one of the datasets has or had a row of the people."""
        return any(len(people.rows_in(self.rows(dataset))) for dataset in datasets)

    def still_held(self, population: str | None, people: digests.Digests) -> digests.Digests:
        """Returns those of the people whom a dataset of the population or a model in use holds."""
        stored: set[int] = set()
        known: set[int] = set()
        for rows in map(self.rows, self.datasets(population) if len(people) else ()):
            if len(own := rows.positions_of(people)):
                stored.update(rows.people_in(own[own < rows.count]).tolist())
                known.update(rows.people_in(own).tolist())

        def is_in_weights(person: int) -> bool:
            in_use = (m for m in self.models(population) if m.is_ready and not m.replaced_by)
            heads = (head for model in in_use for head in self.versions(model.id)[-1:])
            one = People(np.array([person], people.dtype), [population])
            return any(self.holding(head, one).held for head in heads)

        found = (each for each in people.tolist() if each in known)
        return np.array(
            [each for each in found if each in stored or is_in_weights(each)], people.dtype
        )

    def near_matches(
        self, population: str | None, people: digests.Digests, keys: digests.Digests
    ) -> digests.Digests:
        """Returns the near matches of some people that are still held. `keys` are their names'."""
        return self.still_held(population, self.near_keys(population).alike(people, keys))

    def in_dataset(self, dataset: Dataset, people: People) -> HeldRows | None:
        """Counts the people's rows in a stored dataset. Returns None if it never had any."""
        rows = self.rows(dataset)
        if not dataset.is_ready or not len(own := people.rows_in(rows)):
            return None
        left = rows.train[own[own < rows.count]]
        return HeldRows(
            dataset=dataset.id,
            name=dataset.name,
            population=dataset.population,
            training_rows=int(left.sum()),
            held_out_rows=int((~left).sum()),
            purged=len(left) < len(own),
        )

    def in_model(
        self, model: Model, people: People, older: Sequence[ModelOutcome] = ()
    ) -> ModelOutcome | None:
        """Returns what became of the people in a model, or None if it has nothing to do with them.

        `older` may hold the outcome in the model that it replaces.
        """
        has_a_past = model.replaces or model.id in self._descendants
        if not (has_a_past or len(people.rows_in(self.rows(model.dataset)))):
            return None
        if model.job.status != "succeeded":
            return self._being_prepared(model, people) if model.job.status in OPEN else None
        if not (history := self.versions(model.id)):  # its data was damaged before it had a ledger
            return None
        head = history[-1]
        holding = self.holding(head, people)
        found = blank(model, holding.rows)
        if holding.rows:
            self._describe(model, people, holding, found)
        elif any(o.model == model.replaces and (o.rows or o.vouched_by) for o in older):
            if head.attest and np.isin(people.digests, self._attested(head)).any():
                self._describe(
                    model, people, Holding(removed_in=history[0], attested_in=head), found
                )
        elif not self.in_dataset(model.dataset, people):
            return None
        if model.erased:
            is_untouched = found.outcome == "not_trained_on"
            return None if is_untouched else found.model_copy(update={"outcome": "deleted"})
        if model.replaced_by and found.outcome not in ("removed", "not_trained_on"):
            found.outcome = "retired"
        return found

    def _describe(
        self, model: Model, people: People, holding: Holding, found: ModelOutcome
    ) -> None:
        found.removed_rows = holding.rows - holding.held
        if first := holding.removed_in:
            job = self.job(first.job_id)
            found.removed_by = job.id
            found.removed_at = job.finished_at
            found.version = first.version
            found.outcome = "unverified" if holding.level == Level.UNVERIFIED else "removed"
            if holding.attested_in:
                found.vouched_by = self._attestation(holding.attested_in)
            elif first.version == 1 and holding.level == Level.EXACT:
                was_exact = self.holding(first, people).level == Level.EXACT
                found.outcome = "not_trained_on" if was_exact else "removed"
        if holding.held:
            found.outcome = "partly_removed" if found.removed_rows else "not_requested"
            if people.are_excluded or self._is_requested(model, people):
                found.outcome = "pending"
        else:
            found.policy_met = holding.level.policy
        first_clean = None if holding.held else found.version
        found.weights_stored = any(
            first_clean is None or version.number < first_clean for version in model.kept_versions
        )

    def _being_prepared(self, model: Model, people: People) -> ModelOutcome | None:
        """Anyone whom a new model's data or `init` may have is pending, if they are requested."""
        rows = self.rows(model.dataset)
        count = int(rows.all_train[people.rows_in(rows)].sum())
        if not count:
            return None
        found = blank(model, count)
        is_requested = people.are_excluded or self._is_requested(model, people)
        found.outcome = "pending" if is_requested else "not_requested"
        return found

    def _models_of(self, population: str | None) -> list[Model]:
        """Returns the models on a population's datasets, and those that descend from them."""
        own = set(self.datasets(population))
        every = select(Model).filter_by(project_id=self.project_id).order_by(Model.seq)

        def descends(model: Model) -> bool:
            versions = self.versions(model.id) if model.id in self._descendants else ()
            return any(a.model.dataset in own for each in versions for a in self.ancestors(each))

        return [m for m in self.session.scalars(every) if m.dataset in own or descends(m)]

    @cached_property
    def _descendants(self) -> set[str]:
        """The ids of the models that have, or once had, an `init` or an ancestor."""
        return set(self.session.scalars(_DESCENDANTS, {"project": self.project_id}))

    def _is_requested(self, model: Model, people: People) -> bool:
        rows = self.rows(model.dataset)
        return not model.erased and bool(
            (rows.of_people(people.digests) & self._requested(model)).any()
        )

    def _read_requested(self, model: Model) -> Mask:
        rows = self.rows(model.dataset)
        lineage = lineage_of(self.session, model.id)
        return lineage.carried(rows.count) & ~lineage.forgotten(rows.count) & rows.train

    def _read_attested(self, weights: Exposure) -> digests.Digests:
        population = weights.model.dataset.population
        return exclusions.excluded(self.session, self.project_id, population, weights.attest)

    def _attestation(self, weights: Exposure) -> Attestation:
        assert weights.attest is not None
        key = self.session.scalars(select(ApiKey).filter_by(id=weights.attested_by)).one()
        return Attestation(key=key.id, key_name=key.name, as_of=weights.attest)


def blank(model: Model, rows: int) -> ModelOutcome:
    """Starts the outcome in a model that has this many of the people's training rows."""
    return ModelOutcome(
        model=model.id,
        name=None if model.erased else model.name,
        dataset=model.dataset_id,
        outcome="not_trained_on",
        rows=rows,
        removed_rows=0,
        replaced_by=model.replaced_by,
    )
