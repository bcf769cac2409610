"""Works out what became of people in each model and dataset, from stored rows and the lineage."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.people import Attestation, HeldRows, ModelOutcome
from unlearnd.core.identity import digests, purged
from unlearnd.core.identity.digests import Digests
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions
from unlearnd.core.ledger.assurance import Assurance, RemovalStep
from unlearnd.core.ledger.lineage import lineage_of
from unlearnd.data.arrays import Mask
from unlearnd.store.db.tables import (
    OPEN,
    ApiKey,
    Dataset,
    Deletion,
    Job,
    Model,
    SubjectRequest,
    Version,
)


@dataclass(frozen=True)
class People:
    """One person or several."""

    digests: Digests
    """Their digests, of the kinds `subject` and `concerned`."""
    asked_at: datetime | None
    """When a request first concerned them."""
    all_asked: bool = False
    """Whether all their rows are known to be requested, which saves reading the lineage."""

    @classmethod
    def of(cls, request: SubjectRequest) -> "People":
        """Returns the people of a request."""
        return cls(
            digests.load(request.digests),
            request.created_at,
            all_asked=request.status != "withdrawn",
        )


class Outcomes:
    """Answers for any people. It reads each model's history once, so use it for one moment only."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.rows = cache(DatasetRows)
        self.assurance = cache(lambda model: Assurance(session, model))
        self._carried = cache(self._read_carried)
        self._applied_marks = cache(self._read_applied_marks)
        self._attested = cache(self._read_attested)

    def in_dataset(self, dataset: Dataset, people: People) -> HeldRows | None:
        """Counts the people's rows in a dataset. Returns None if it never had any."""
        if not dataset.is_ready:
            return None
        rows = self.rows(dataset)
        own, lost = rows.of_people(people.digests), purged.of_people(dataset, people.digests)
        if not (own.any() or lost):
            return None
        return HeldRows(
            dataset=dataset.id,
            name=dataset.name,
            population=dataset.population,
            training_rows=int((own & rows.train).sum()),
            held_out_rows=int((own & ~rows.train).sum()),
            purged=bool(lost),
        )

    def training_rows(self, model: Model, people: People) -> Mask:
        """Returns the people's training rows that a model's dataset still holds."""
        rows = self.rows(model.dataset)
        return rows.of_people(people.digests) & rows.train

    def in_models(self, models: Sequence[Model], people: People) -> list[ModelOutcome]:
        """Returns the outcome in each of these models, oldest first, that the people concern."""
        listed: list[ModelOutcome] = []
        for model in models:
            if found := self.in_model(model, people, listed):
                listed.append(found)
        return listed

    def in_model(
        self, model: Model, people: People, older: Sequence[ModelOutcome] = ()
    ) -> ModelOutcome | None:
        """Returns what became of the people in a model, or None if its data never had them.

        `older` may hold the outcome in the model that it replaces.
        """
        inherits = any(o.model == model.replaces and (o.rows or o.vouched_by) for o in older)
        if model.erased or model.job.status not in (*OPEN, "succeeded"):
            return None
        own = self.training_rows(model, people)
        found = blank(model, int(own.sum()))
        if not model.is_ready:
            return self._being_prepared(model, people, own, found)
        lost = purged.of_people(model.dataset, people.digests)
        if not (found.rows or lost or inherits or self.in_dataset(model.dataset, people)):
            return None
        removals = self._count(model, people, own, lost, found)
        if removals:
            self._describe(model, removals, found)
        if found.removed_rows < found.rows:
            found.outcome = "partly_removed" if found.removed_rows else "not_requested"
            if people.all_asked or self._is_pending(model, own, found):
                found.outcome = "pending"
        elif not found.rows and inherits and np.isin(people.digests, self._attested(model)).any():
            found.outcome, found.vouched_by = "removed", self._attestation(model)
            found.removed_by, found.removed_at = model.job_id, model.job.finished_at
        elif not found.rows and any(lost.values()) and self._is_unchecked_upload(model):
            return None  # nothing shows whether it was trained on them
        clean_from = found.version if found.removed_rows == found.rows else None
        found.weights_stored = found.rows > 0 and any(
            clean_from is None or version.number < clean_from for version in model.kept_versions
        )
        if model.replaced_by and found.outcome not in ("removed", "not_trained_on"):
            found.outcome = "retired"
        return found

    def _being_prepared(
        self, model: Model, people: People, own: Mask, found: ModelOutcome
    ) -> ModelOutcome | None:
        if not found.rows:
            return None
        asked = own if people.all_asked else own & self._carried(model)
        leaves_out = not model.checkpoint_id and not _predates(model, people)
        if not (leaves_out and asked.sum() == found.rows):
            found.outcome = "pending" if asked.any() else "not_requested"
        return found

    def _count(
        self, model: Model, people: People, own: Mask, lost: dict[int, int], found: ModelOutcome
    ) -> list[RemovalStep]:
        """Adds the removed and the purged rows to `found`, and returns how they were removed."""
        removals, gone = [], sum(lost.values())
        if found.rows:
            assurance = self.assurance(model)
            found.removed_rows = int((own & assurance.removed).sum())
            removals += assurance.removals_of_rows(own)
        if not gone:
            return removals
        concerning = (
            id for id, m in self._applied_marks(model) if np.isin(people.digests, m).any()
        )
        if earlier := self.assurance(model).removals_of_requests(concerning):
            found.rows, found.removed_rows = found.rows + gone, found.removed_rows + gone
        elif model.replaced_by and (model.checkpoint_id or _predates(model, people)):
            found.rows += gone
        elif self._is_unchecked_upload(model) and (model.replaces or self._is_old(model, people)):
            attested = self._attested(model)
            found.rows += sum(rows for who, rows in lost.items() if np.uint64(who) not in attested)
        return removals + earlier

    def _is_unchecked_upload(self, model: Model) -> bool:
        """Tells whether only its owner knows if the model was trained on rows that are purged."""
        return model.checkpoint_id is not None and not self.assurance(model).was_retrained

    def _is_old(self, upload: Model, people: People) -> bool:
        """Tells whether an upload is another model's version from before the people's removal."""
        same = (
            select(Model, Version.number)
            .join(Model.versions)
            .where(
                Model.dataset_id == upload.dataset_id,
                Model.seq < upload.seq,
                Version.sha256 == upload.versions[0].sha256,
                Version.erased == "purged",
            )
        )
        return any(
            found.rows and (found.version is None or number < found.version)
            for other, number in self.session.execute(same).all()
            if (found := self.in_model(other, people))
        )

    def _describe(self, model: Model, removals: list[RemovalStep], found: ModelOutcome) -> None:
        last = max(removals, key=lambda removal: removal.order)
        job = self.session.scalars(select(Job).filter_by(id=last.job_id)).one()
        found.removed_by, found.removed_at, found.version = job.id, job.finished_at, job.version
        policy = min(removal.level for removal in removals).policy
        found.outcome = "removed" if policy else "unverified"
        if any(removal.attested for removal in removals):
            found.vouched_by = self._attestation(model)
        elif job.id == model.job_id:
            found.outcome = "not_trained_on"
        if found.removed_rows == found.rows and not all(r.attested for r in removals):
            found.policy_met = policy

    def _is_pending(self, model: Model, own: Mask, found: ModelOutcome) -> bool:
        left = own & ~self.assurance(model).removed
        holds_purged_rows = found.rows - found.removed_rows > left.sum()
        return bool(holds_purged_rows or (left & self._carried(model)).any())

    def _attestation(self, model: Model) -> Attestation:
        assert model.attest is not None
        key = self.session.scalars(select(ApiKey).filter_by(id=model.attested_by)).one()
        return Attestation(key=key.id, key_name=key.name, as_of=model.attest)

    def _read_carried(self, model: Model) -> Mask:
        return lineage_of(self.session, model.id).carried(self.rows(model.dataset).count)

    def _read_attested(self, model: Model) -> Digests:
        if model.attest is None:
            return digests.load(None)
        population = model.dataset.population
        return exclusions.excluded(self.session, model.project_id, population, model.attest)

    def _read_applied_marks(self, model: Model) -> list[tuple[str, Digests]]:
        deletions = select(Deletion.job_id, Deletion.digests).join(Deletion.job)
        requests = select(SubjectRequest.id, SubjectRequest.digests)
        applied = self.assurance(model).applied
        return [
            (id, digests.load(marks))
            for query, table in ((deletions, Job), (requests, SubjectRequest))
            for id, marks in self.session.execute(query.where(table.project_id == model.project_id))
            if id in applied
        ]


def blank(model: Model, rows: int) -> ModelOutcome:
    """Starts the outcome in a model that has this many of the people's training rows."""
    return ModelOutcome(
        model=model.id,
        name=None if model.erased else model.name,
        dataset=model.dataset_id,
        outcome="deleted" if model.erased else "not_trained_on",
        rows=rows,
        removed_rows=0,
        replaced_by=model.replaced_by,
    )


def _predates(model: Model, people: People) -> bool:
    return people.asked_at is None or model.created_at <= people.asked_at
