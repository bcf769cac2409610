"""Answers "what became of this person?", over all models and datasets."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any, Generic, TypeVar

import numpy as np
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from unlearnd.contracts.people import HeldRows, ModelOutcome
from unlearnd.contracts.proof import FoundRequest, PersonOutcome
from unlearnd.core.identity import digests, near_matches
from unlearnd.core.identity.digests import Digester, Digests
from unlearnd.core.identity.people import People
from unlearnd.core.ledger import exclusions, lookup
from unlearnd.core.ledger.outcomes import Outcomes, blank
from unlearnd.store.db.tables import Dataset, Deletion, Job, Model, SubjectRequest

_Record = TypeVar("_Record", Job, SubjectRequest)
_NOT_REMOVED = dict.fromkeys(("removed_by", "removed_at", "removal_verdict", "version"))


@dataclass(frozen=True)
class Person:
    """What became of one person."""

    outcome: PersonOutcome
    models: list[ModelOutcome]
    datasets: list[HeldRows]
    requests: list[SubjectRequest]
    deletions: list[FoundRequest]
    population: str | None
    other_populations: list[str]
    near_matches: list[HeldRows]


@dataclass(frozen=True)
class _Case:
    """The facts from which one person's outcome follows."""

    outcome: PersonOutcome
    people: People
    models: dict[str, ModelOutcome]
    requests: list[SubjectRequest]
    matched: dict[Job, bool]
    """The deletions that concern the person, and whether each selected rows of theirs."""


class Inquiry:
    """Looks up any of some names at one moment. It reads the project's records once for all.

    With no `population`, each is looked up in those where a request concerned that id.
    """

    def __init__(
        self, session: Session, project_id: str, names: list[str], population: str | None
    ) -> None:
        self._session = session
        self._population = population
        self._digester = Digester.of(session, project_id)
        self._outcomes = Outcomes(session, project_id)
        models = session.scalars(select(Model).filter_by(project_id=project_id))
        self._models = {model.id: model for model in models}
        every = select(Dataset.population).filter_by(project_id=project_id).distinct()
        self._populations = sorted(filter(None, session.scalars(every)))
        excluded = exclusions.excluded(session, project_id, population)
        self._excluded = set(compress(names, self._digester.among(names, excluded)))
        wanted = digests.of_people(self._digester, names)
        asked = select(SubjectRequest.seq, SubjectRequest.digests)
        self._requests = _Concerning(session, project_id, SubjectRequest, asked, wanted)
        sent = select(Job.seq, Deletion.digests).join(Job.deletion)
        self._deletions = _Concerning(session, project_id, Job, sent, wanted)
        self._included = cache(lambda own: near_matches.answered(own.near_answers, "include"))

    def outcome(self, subject: str) -> PersonOutcome:
        """Returns what became of one of the names, over all models."""
        return self._case(subject).outcome

    def person(self, subject: str) -> Person:
        """Returns what became of one of the names, in each model and dataset."""
        outcomes = self._outcomes
        case = self._case(subject)
        people = case.people
        within = list(filter(None, people.populations))
        held = list(filter(None, (outcomes.in_dataset(d, people) for d in self._datasets(within))))
        matched = {job.id: has_rows for job, has_rows in case.matched.items()}
        items = [
            _for_the_person(found, matched[found.job], case.models, held)
            for found in lookup.described(self._session, list(case.matched))
        ]
        about = [n for n in within if outcomes.is_known(outcomes.datasets(n), people)] or within
        others = [name for name in self._populations if name not in within]
        own = self._digester.of_names([subject])
        keys = near_matches.keys_of(self._digester, [subject])
        return Person(
            case.outcome,
            list(case.models.values()),
            held,
            case.requests,
            items,
            population=about[0] if len(about) == 1 else None,
            other_populations=[name for name in others if len(outcomes.still_held(name, own))],
            near_matches=[
                rows for name in within for rows in _near_rows(outcomes, name, people.digests, keys)
            ],
        )

    def _case(self, subject: str) -> _Case:
        outcomes = self._outcomes
        own = digests.of_people(self._digester, [subject])
        requests = self._requests.of(own)
        deletions = self._deletions.of(own)
        if self._population:
            counts = (self._population, None)
            requests = [request for request in requests if request.population in counts]
            deletions = [job for job in deletions if self._dataset_of(job).population in counts]
        named = {request.population for request in requests}
        named |= {self._dataset_of(job).population for job in deletions}
        within = sorted(filter(None, {self._population, *named})) or self._populations
        own = np.concatenate([own, *(self._same_person(subject, own, r) for r in requests)])
        people = People(own, within, subject in self._excluded)

        models: dict[str, ModelOutcome] = {}
        for model in sorted({m for n in within for m in outcomes.models(n)}, key=lambda m: m.seq):
            if found := outcomes.in_model(model, people, list(models.values())):
                models[model.id] = found
        matched = {job: self._has_matched(job, subject, own) for job in deletions}
        in_force = [job for job in deletions if job.deletion and job.deletion.state != "withdrawn"]
        for job in filter(matched.get, in_force):
            model = self._models[str(job.model_id)]
            if model.erased and not outcomes.rows(model.dataset).total:
                models[model.id] = blank(model, 0).model_copy(update={"outcome": "deleted"})
        was_asked = bool(in_force) or any(request.status != "withdrawn" for request in requests)
        is_known = (
            any(matched.values())
            or any(not request.not_found_at for request in requests)
            or outcomes.is_known(self._datasets(within), people)
        )
        outcome = _overall(list(models.values()), is_known, was_asked)
        return _Case(outcome, people, models, requests, matched)

    def _same_person(self, subject: str, own: Digests, request: SubjectRequest) -> Digests:
        """Returns the near matches of a name that a request took for the same person."""
        if not len(included := self._included(request)):
            return included
        keys = near_matches.keys_of(self._digester, [subject])
        alike = self._outcomes.near_keys(request.population).alike(own, keys)
        return alike[np.isin(alike, included)]

    def _datasets(self, populations: list[str]) -> list[Dataset]:
        found = (each for name in populations for each in self._outcomes.datasets(name))
        return sorted(found, key=lambda each: each.seq)

    def _dataset_of(self, job: Job) -> Dataset:
        return self._models[str(job.model_id)].dataset

    def _has_matched(self, job: Job, subject: str, own: Digests) -> bool:
        """Tells whether a deletion selected rows of the person, or only named them."""
        if (rows := self._outcomes.rows(self._dataset_of(job))).total:
            return bool(len(rows.positions_of(own)))
        # An earlier release deleted the dataset, and kept no digests of its rows.
        assert job.deletion is not None
        assert job.matches is not None
        stored = digests.load(job.deletion.digests)
        was_named = self._digester.among([subject], stored).any()
        had_rows = np.isin(self._digester.of_names([subject], "matched"), stored).any()
        return bool(had_rows or not was_named or not job.matches["not_found"])


class _Concerning(Generic[_Record]):
    """A project's requests or deletions that have some digests. `query` gives `seq` and digests."""

    def __init__(
        self,
        session: Session,
        project_id: str,
        table: type[_Record],
        query: Select[int, Any],
        wanted: Digests,
    ) -> None:
        self._get: Callable[[int], _Record] = cache(lambda seq: session.get_one(table, seq))
        self._numbers: defaultdict[int, list[int]] = defaultdict(list)
        query = query.where(table.project_id == project_id).execution_options(yield_per=100)
        for part in session.execute(query).partitions():
            for at in digests.sharing([stored for _, stored in part], wanted):
                seq, stored = part[at]
                for digest in np.intersect1d(digests.load(stored), wanted).tolist():
                    self._numbers[digest].append(seq)

    def of(self, own: Digests) -> list[_Record]:
        """Returns those that concern one person, newest first."""
        numbers = {seq for digest in own.tolist() for seq in self._numbers.get(digest, ())}
        return list(map(self._get, sorted(numbers, reverse=True)))


def _near_rows(outcomes: Outcomes, population: str, own: Digests, keys: Digests) -> list[HeldRows]:
    near = People(outcomes.near_matches(population, own, keys), [population], are_excluded=False)
    return list(filter(None, (outcomes.in_dataset(d, near) for d in outcomes.datasets(population))))


def _for_the_person(
    found: FoundRequest, matched: bool, models: dict[str, ModelOutcome], held: Sequence[HeldRows]
) -> FoundRequest:
    """Takes out of a deletion's entry what is true only of its other people."""
    own = models.get(found.model)
    outcome = _overall([own] if own else [], matched, found.deletion != "withdrawn")
    stored = {rows.dataset for rows in held if rows.training_rows or rows.held_out_rows}
    changes: dict[str, object] = {
        "outcome": outcome if matched else "not_found",
        "held_in": [dataset for dataset in found.held_in if dataset in stored],
        "other_models": [
            other
            for other in found.other_models
            if other.model in models and models[other.model].rows
        ],
    }
    if changes["outcome"] in ("not_found", "not_trained_on"):
        changes |= _NOT_REMOVED | {"policy_met": None}
    if not matched and not any(rows.purged for rows in held):
        changes |= {"purged_by": None, "purged_at": None}
    return found.model_copy(update=changes)


def _overall(models: Sequence[ModelOutcome], is_known: bool, was_asked: bool) -> PersonOutcome:
    """Returns the weakest of the models' outcomes, which is the outcome for the person."""
    each = {model.outcome for model in models}
    is_gone = bool(
        each & {"removed", "unverified"} or (was_asked and each & {"retired", "deleted"})
    )
    if "pending" in each:
        return "pending"
    if "partly_removed" in each or (is_gone and "not_requested" in each):
        return "partly_removed"
    if is_gone:
        return "unverified" if "unverified" in each else "removed"
    if not is_known:
        return "not_found"
    return "not_trained_on" if was_asked and "not_requested" not in each else "not_requested"
