"""Tells whom a request would reach, and in which models and datasets."""

from itertools import compress

import numpy as np
from sqlalchemy.orm import Session

from unlearnd.contracts.people import ModelRows, NewRequest, PersonPreview, RequestPreview
from unlearnd.core.identity import near_matches, populations
from unlearnd.core.identity.digests import Digester
from unlearnd.core.identity.people import People
from unlearnd.core.ledger.levels import Level
from unlearnd.core.requests.assessment import Assessor
from unlearnd.data.people import person_id


def of(session: Session, project_id: str, asked: NewRequest) -> RequestPreview:
    """Counts each person's rows. A model's are those that it has yet to forget under the policy."""
    assessor, digester = Assessor(session, project_id), Digester.of(session, project_id)
    population = populations.choose(session, project_id, asked.population)
    first: dict[str, str] = {}
    for name in asked.subjects:
        first.setdefault(person_id(name), name)
    names = list(first.values())
    wanted = digester.digests("subject", first)
    everyone = digester.of_names(asked.subjects)
    each = [PersonPreview(subject=name, models=[], datasets=[]) for name in names]

    for dataset in assessor.datasets(population):
        rows = assessor.rows(dataset)
        known = rows.people_in(rows.positions_of(everyone))
        for at in np.flatnonzero(digester.among(names, known)) if len(known) else ():
            person = People(digester.of_names([names[at]]), [population])
            if held := assessor.in_dataset(dataset, person):
                each[at].datasets.append(held)
    keys = near_matches.keys_of(digester, names)
    near = assessor.near_matches(population, everyone, keys)
    has_near_match = np.isin(keys, assessor.near_keys(population).of(near))
    totals = []
    level = Level.of(asked.policy)
    for model in (m for m in assessor.models(population) if m.is_ready and not m.replaced_by):
        head = assessor.head(model)
        for at in np.flatnonzero(np.isin(wanted, assessor.people_below(head, level, population))):
            count = assessor.rows_below(head, People(wanted[at : at + 1], [population]), level)
            each[at].models.append(ModelRows(model=model.id, name=model.name, rows=count))
        if total := assessor.rows_below(head, People(wanted, [population]), level):
            totals.append(ModelRows(model=model.id, name=model.name, rows=total))
    return RequestPreview(
        population=population,
        people=[person for person in each if person.datasets or person.models],
        models=totals,
        not_found=[person.subject for person in each if not (person.datasets or person.models)],
        near_matches=list(compress(names, has_near_match)),
    )
