"""Tells whom a request would reach, and in which models and datasets."""

import numpy as np
from sqlalchemy.orm import Session

from unlearnd.contracts.people import ModelRows, NewRequest, PersonPreview, RequestPreview
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import Digester
from unlearnd.core.ledger.levels import Level
from unlearnd.core.ledger.outcomes import People
from unlearnd.core.requests.assessment import Assessor
from unlearnd.core.requests.lifecycle import match_names


def of(session: Session, project_id: str, asked: NewRequest) -> RequestPreview:
    """Counts each person's rows. A model's are those that it has yet to forget under the policy."""
    assessor, digester = Assessor(session, project_id), Digester.of(session, project_id)
    population = populations.choose(session, project_id, asked.population)
    as_stored, _ = match_names(assessor, digester, population, asked.subjects)
    first = dict(reversed(list(zip(as_stored, asked.subjects, strict=True))))
    distinct = list(dict.fromkeys(as_stored))
    wanted = digester.digests("subject", distinct)
    each = [PersonPreview(subject=first[name], models=[], datasets=[]) for name in distinct]

    for dataset in assessor.datasets(population):
        rows = assessor.rows(dataset)
        for at in np.flatnonzero(np.isin(wanted, rows.people_in(rows.positions_of(wanted)))):
            if held := assessor.in_dataset(dataset, People(wanted[at : at + 1], are_excluded=True)):
                each[at].datasets.append(held)
    totals = []
    level = Level.of(asked.policy)
    for model in (m for m in assessor.models(population) if m.is_ready and not m.replaced_by):
        head = assessor.head(model)
        for at in np.flatnonzero(np.isin(wanted, assessor.people_below(head, level))):
            count = assessor.rows_below(head, wanted[at : at + 1], level)
            each[at].models.append(ModelRows(model=model.id, name=model.name, rows=count))
        if total := assessor.rows_below(head, wanted, level):
            totals.append(ModelRows(model=model.id, name=model.name, rows=total))
    return RequestPreview(
        population=population,
        people=[person for person in each if person.datasets or person.models],
        models=totals,
        not_found=[person.subject for person in each if not (person.datasets or person.models)],
    )
