"""Answers "what became of this person?", over all models and datasets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from unlearnd.contracts.people import HeldRows, ModelOutcome
from unlearnd.contracts.proof import FoundRequest, PersonOutcome
from unlearnd.core.identity import digests, near_matches
from unlearnd.core.identity.digests import Digester, Digests
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.identity.people import People
from unlearnd.core.ledger import exclusions, lookup
from unlearnd.core.ledger.outcomes import Outcomes, blank
from unlearnd.store.db.tables import Dataset, Deletion, Job, Model, SubjectRequest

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


def look_up(session: Session, project_id: str, subject: str, population: str | None) -> Person:
    """Looks a person up. With no `population`, in those where a request concerned that id."""
    digester = Digester.of(session, project_id)
    names = [subject]
    own = digests.of_people(digester, names)
    outcomes = Outcomes(session, project_id)
    all_models = {m.id: m for m in session.scalars(select(Model).filter_by(project_id=project_id))}
    requests, deletions = _concerning(session, project_id, own)

    def population_of(job: Job) -> str | None:
        return all_models[str(job.model_id)].dataset.population

    if population:
        requests = [r for r in requests if r.population in (population, None)]
        deletions = [job for job in deletions if population_of(job) in (population, None)]
    named = {population, *(r.population for r in requests), *map(population_of, deletions)} - {None}
    every = select(Dataset.population).filter_by(project_id=project_id).distinct()
    all_populations = sorted(filter(None, session.scalars(every)))
    within = sorted(filter(None, named)) or all_populations
    datasets = sorted((d for name in within for d in outcomes.datasets(name)), key=lambda d: d.seq)

    in_force = [job for job in deletions if job.deletion and job.deletion.state != "withdrawn"]
    was_asked = bool(in_force) or any(request.status != "withdrawn" for request in requests)
    excluded = exclusions.excluded(session, project_id, population)
    people = People(own, within, bool(digester.among(names, excluded).any()))
    held = list(filter(None, (outcomes.in_dataset(dataset, people) for dataset in datasets)))
    models: dict[str, ModelOutcome] = {}
    for model in sorted({m for name in within for m in outcomes.models(name)}, key=lambda m: m.seq):
        if found := outcomes.in_model(model, people, list(models.values())):
            models[model.id] = found
    matched = {
        job.id: _matched(job, outcomes.rows(all_models[str(job.model_id)].dataset), digester, names)
        for job in deletions
    }
    for job in (job for job in in_force if matched[job.id]):
        if (model := all_models[str(job.model_id)]).erased and not outcomes.rows(
            model.dataset
        ).total:
            models[model.id] = blank(model, 0).model_copy(update={"outcome": "deleted"})
    items = [
        _for_the_person(found, matched[found.job], models, held)
        for found in lookup.described(session, deletions)
    ]
    is_known = outcomes.is_known(datasets, people) or any(matched.values())
    is_known = is_known or any(not request.not_found_at for request in requests)
    outcome = _overall(list(models.values()), is_known, was_asked)
    about = [
        name for name in within if outcomes.is_known(outcomes.datasets(name), people)
    ] or within
    others = [name for name in all_populations if name not in within]
    keys = near_matches.keys_of(digester, names)
    return Person(
        outcome,
        list(models.values()),
        held,
        requests,
        items,
        population=about[0] if len(about) == 1 else None,
        other_populations=[name for name in others if len(outcomes.still_held(name, own))],
        near_matches=[rows for name in within for rows in _near_rows(outcomes, name, own, keys)],
    )


def _near_rows(outcomes: Outcomes, population: str, own: Digests, keys: Digests) -> list[HeldRows]:
    near = People(outcomes.near_matches(population, own, keys), [population], are_excluded=False)
    return list(filter(None, (outcomes.in_dataset(d, near) for d in outcomes.datasets(population))))


def _concerning(
    session: Session, project_id: str, own: Digests
) -> tuple[list[SubjectRequest], list[Job]]:
    """Returns the requests and the deletions that concern a person, newest first."""

    def matching(table: type[Job | SubjectRequest], query: Select[int, Any]) -> list[int]:
        query = query.where(table.project_id == project_id).order_by(table.seq.desc())
        parts = session.execute(query.execution_options(yield_per=100)).partitions()
        return [part[at][0] for part in parts for at in digests.sharing([r[1] for r in part], own)]

    requests = matching(SubjectRequest, select(SubjectRequest.seq, SubjectRequest.digests))
    deletions = matching(Job, select(Job.seq, Deletion.digests).join(Job.deletion))
    return (
        [session.get_one(SubjectRequest, seq) for seq in requests],
        [session.get_one(Job, seq) for seq in deletions],
    )


def _matched(job: Job, rows: DatasetRows, digester: Digester, names: list[str]) -> bool:
    """Tells whether a deletion selected rows of the person, or only named them."""
    if rows.total:
        return bool(len(rows.positions_of(digester.of_names(names))))
    # An earlier release deleted the dataset, and kept no digests of its rows.
    assert job.deletion is not None
    assert job.matches is not None
    stored = digests.load(job.deletion.digests)
    was_named = digester.among(names, stored).any()
    had_rows = np.isin(digester.of_names(names, "matched"), stored).any()
    return bool(had_rows or not was_named or not job.matches["not_found"])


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
