"""Answers a caller's questions about people."""

from sqlalchemy import select

from unlearnd.contracts.people import ExclusionCheck, Exclusions, Lookup
from unlearnd.contracts.proof import LookupRequest
from unlearnd.core.access import ProjectAccess, Transaction
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import Digester
from unlearnd.core.ledger import exclusions, lookup, person
from unlearnd.data.people import person_id
from unlearnd.store.db.tables import SubjectRequest, utc_now


def look_up(
    transaction: Transaction, asked: LookupRequest
) -> tuple[Lookup, list[SubjectRequest], dict[str, str]]:
    """Returns a lookup's answer, the requests that belong to it, and its digest for the log."""
    session = transaction.session
    project_id = transaction.caller.project_id
    digester = Digester.of(session, project_id)
    if asked.subject is None:
        reference = str(asked.reference)
        answer = Lookup(items=lookup.by_reference(session, project_id, reference), next_cursor=None)
        query = select(SubjectRequest).filter_by(project_id=project_id, reference=reference)
        requests = list(session.scalars(query.order_by(SubjectRequest.seq.desc())))
        return answer, requests, {"reference_digest": digester.text("reference", reference)}
    population = populations.resolve(session, project_id, asked.population)
    found = person.Inquiry(session, project_id, [asked.subject], population).person(asked.subject)
    answer = Lookup(
        items=found.deletions,
        next_cursor=None,
        outcome=found.outcome,
        models=found.models,
        datasets=found.datasets,
        population=found.population,
        other_populations=found.other_populations,
        near_matches=found.near_matches,
    )
    digest = digester.text("concerned", person_id(asked.subject))
    return answer, found.requests, {"subject_digest": digest}


def check_exclusions(access: ProjectAccess, asked: ExclusionCheck) -> Exclusions:
    """Tells which of these people no training may use, and logs the time of the answer."""
    project_id = access.caller.project_id
    # Exclusive, so that every request with an earlier time has been committed.
    with access.write(exclusive=True) as transaction:
        population = populations.resolve(transaction.session, project_id, asked.population)
        as_of = utc_now()
        count = len(asked.subjects)
        transaction.record_on_project("exclusions.checked", subjects=count, as_of=as_of.isoformat())
    with access.read() as transaction:
        session = transaction.session
        found = exclusions.among(session, project_id, asked.subjects, population, as_of)
    return Exclusions(excluded=found, as_of=as_of)
