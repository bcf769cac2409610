"""Tells what is true now of a request's people, one by one or together. Nothing here writes."""

from itertools import compress

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.people import CheckedNames, NameOutcome, RequestHoldings
from unlearnd.core.identity import near_matches, populations
from unlearnd.core.identity.digests import Digester, load
from unlearnd.core.identity.people import People
from unlearnd.core.ledger.person import Inquiry
from unlearnd.core.requests.assessment import Assessor, latest_jobs
from unlearnd.store.db.tables import UNFINISHED, Deletion, Job, SubjectRequest


def check(session: Session, request: SubjectRequest, subjects: list[str]) -> CheckedNames:
    """Returns the outcome of each name. The request stores no names, so the caller gives them."""
    project_id = request.project_id
    populations.resolve(session, project_id, None)  # refuses while a dataset's people are unknown
    digester = Digester.of(session, project_id)
    distinct = list(dict.fromkeys(subjects))
    names = list(compress(distinct, digester.among(distinct, load(request.digests))))
    inquiry = Inquiry(session, project_id, names, request.population)
    outcomes = {name: inquiry.outcome(name) for name in names}
    near: list[str] = []
    if request.status in UNFINISHED:
        assessor = Assessor(session, project_id)
        keys = assessor.near_keys(request.population).of(assessor.unanswered(request))
        near += compress(names, np.isin(near_matches.keys_of(digester, names), keys))
    items = [NameOutcome(subject=n, outcome=outcomes.get(n, "not_in_request")) for n in subjects]
    return CheckedNames(items=items, near_matches=near)


def holdings(session: Session, request: SubjectRequest) -> RequestHoldings:
    """Returns what each model and dataset holds of a request's people, and what purged them."""
    latest = latest_jobs(session, request)
    assessor = Assessor(session, request.project_id)
    people = People.of(request)
    held = (assessor.in_dataset(each, people) for each in assessor.datasets(request.population))
    of_jobs = select(Deletion.purged_by).join(Deletion.job).where(Job.request_id == request.id)
    purges = [*session.scalars(of_jobs.order_by(Job.seq)), request.purged_by]
    return RequestHoldings(
        models=assessor.assess(request, latest).models,
        datasets=list(filter(None, held)),
        purges=list(dict.fromkeys(filter(None, purges))),
    )
