"""Tells whom a request would reach, and in which models and datasets."""

import numpy as np
from sqlalchemy.orm import Session

from unlearnd.contracts.people import HeldRows, ModelRows, NewRequest, PersonPreview, RequestPreview
from unlearnd.core.identity import populations, purged
from unlearnd.core.identity.digests import Digester
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.requests.assessment import Assessor
from unlearnd.core.requests.lifecycle import match_names
from unlearnd.data.arrays import Mask


def of(session: Session, project_id: str, asked: NewRequest) -> RequestPreview:
    """Counts each person's rows. A model's are those that it has yet to forget under the policy."""
    assessor, digester = Assessor(session, project_id), Digester.of(session, project_id)
    population = populations.choose(session, project_id, asked.population)
    as_stored, _ = match_names(assessor, digester, population, asked.subjects)
    first = dict(reversed(list(zip(as_stored, asked.subjects, strict=True))))
    distinct = list(dict.fromkeys(as_stored))
    wanted = digester.digests("subject", distinct)
    each = [PersonPreview(subject=first[name], models=[], datasets=[]) for name in distinct]

    def counts(rows: DatasetRows, among: Mask) -> list[int]:
        ordered = np.sort(rows.subjects[among & rows.of_people(wanted)])
        found = np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted)
        return list(found.tolist())

    for dataset in (d for d in assessor.datasets(population) if d.is_ready):
        rows, lost = assessor.rows(dataset), purged.of_people(dataset, wanted)
        split = counts(rows, rows.train), counts(rows, ~rows.train)
        for person, digest, trained, held_out in zip(each, wanted.tolist(), *split, strict=True):
            if trained or held_out or digest in lost:
                person.datasets.append(
                    HeldRows(
                        dataset=dataset.id,
                        name=dataset.name,
                        population=population,
                        training_rows=trained,
                        held_out_rows=held_out,
                        purged=digest in lost,
                    )
                )
    totals = []
    for model in (m for m in assessor.models(population) if m.is_ready and not m.replaced_by):
        rows, assurance = assessor.rows(model.dataset), assessor.assurance(model)
        held = counts(rows, rows.train & (~assurance.removed | assurance.short_of(asked.policy)))
        for person, count in zip(each, held, strict=True):
            if count:
                person.models.append(ModelRows(model=model.id, name=model.name, rows=count))
        if any(held):
            totals.append(ModelRows(model=model.id, name=model.name, rows=sum(held)))
    return RequestPreview(
        population=population,
        people=[person for person in each if person.datasets],
        models=totals,
        not_found=[person.subject for person in each if not person.datasets],
    )
