"""Reopens people's requests after a change, so that a status is never out of date."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, exists, select, update
from sqlalchemy.orm import Session, defer

from unlearnd.contracts.base import Policy
from unlearnd.core.identity.digests import Digests, load, sharing
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.identity.populations import requests_binding
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level
from unlearnd.core.ledger.recognition import KnownWeights
from unlearnd.core.ledger.recording import pass_on
from unlearnd.store.catalog import lock_requests
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Dataset, Exposure, Model, SubjectRequest


def reconsider(session: Session, project_id: str) -> None:
    """Opens the requests that need attention until a worker has assessed them again.

    Their cause may be gone, and whoever made the change and now waits must not get the old answer.
    """
    stuck = update(SubjectRequest).filter_by(project_id=project_id, status="needs_attention")
    session.execute(stuck.values(status="open"))


def reopen(session: Session, project_id: str, models: Sequence[Model]) -> None:
    """Opens the requests that are done, though one of these models in use does not meet them.

    Their certificates stay: each speaks of the files that it names.
    """
    lock_requests(session, project_id)
    reconsider(session, project_id)
    done = select(SubjectRequest).filter_by(project_id=project_id, status="done")
    done = done.options(defer(SubjectRequest.models)).order_by(SubjectRequest.seq)
    by_demand = defaultdict(list)
    for request in session.scalars(done):
        by_demand[least_level(request), request.population].append(request)
    ledger = Ledger(session)
    for model in (m for m in models if m.is_ready and not m.replaced_by):
        for demand, requests in by_demand.items():
            held = ledger.people_below(ledger.head(model), *demand)
            for at in sharing([request.digests for request in requests], held):
                if requests[at].status == "done":
                    open_again(session, requests[at], model=model.id)


def reopen_for_rows(session: Session, project_id: str, datasets: Sequence[Dataset]) -> None:
    """Opens the requests that are done, though more rows have turned out to be their people's.

    That is so if any model holds them, or if one of `datasets` stores them and the request purges
    or had matched nobody.
    """
    has_ledger = exists().where(Exposure.model_id == Model.id)
    every = select(Model).filter_by(project_id=project_id).where(has_ledger)
    reopen(session, project_id, session.scalars(every).all())
    for dataset in datasets:
        _reopen_if_stored(session, dataset, SubjectRequest.purge | SubjectRequest.accept_not_found)


def reopen_unmatched(session: Session, dataset: Dataset) -> None:
    """Opens the requests that ended because nobody matched, if a new dataset has their people."""
    _reopen_if_stored(session, dataset, SubjectRequest.accept_not_found.is_(True))


def _reopen_if_stored(session: Session, dataset: Dataset, which: ColumnElement[bool]) -> None:
    requests = session.scalars(
        requests_binding(dataset).filter_by(status="done").where(which)
    ).all()
    rows = DatasetRows(dataset)
    for at in sharing([request.digests for request in requests], rows.subjects[: rows.count]):
        open_again(session, requests[at], dataset=dataset.id)


def open_again(session: Session, request: SubjectRequest, **cause: str) -> None:
    """Opens a request that is done, and logs the model or the dataset that is the cause."""
    assert request.certificate is not None
    request.earlier_certificates = [*(request.earlier_certificates or ()), request.certificate]
    request.status = "open"
    request.due_announced = request.accept_not_found = False
    request.finished_at = request.certificate = request.purge_job = None
    audit_log.record(session, audit_log.SERVICE, "request.reopened", request, **cause)


def least_level(request: SubjectRequest) -> Level:
    """Returns the level that a request asks of every model in use.

    Accepting an inconclusive verdict never weakens the policy `exact`.
    """
    accepts = request.accept_inconclusive and request.policy != "exact"
    return Level.UNVERIFIED if accepts else Level.of(request.policy)


def by_level(requests: Iterable[tuple[Policy, bool, bytes]]) -> list[tuple[Digests, Level]]:
    """Groups people by the `least_level` of their requests, with the strictest last.

    Each request is given as its `policy`, `accept_inconclusive` and `digests`.
    """
    stored: defaultdict[tuple[Policy, bool], list[bytes]] = defaultdict(list)
    for policy, accepts, people in requests:
        stored[policy, accepts].append(people)
    found = [
        (
            load(b"".join(people)),
            least_level(SubjectRequest(policy=policy, accept_inconclusive=accepts)),
        )
        for (policy, accepts), people in stored.items()
    ]
    return sorted(found, key=lambda each: each[1])


def note_new_weights(session: Session, model: Model) -> None:
    """Looks for an upload's weights in every `init`, and reopens the requests that it concerns."""
    known = KnownWeights(session, model.project_id)
    if known.update_inits():
        note_new_ancestors(session, known)
    else:
        reopen(session, model.project_id, [model])


def note_new_ancestors(session: Session, known: KnownWeights) -> None:
    """Passes newly found ancestors on to all that was made from their descendants."""
    ledger = Ledger(session)
    for each in known.versions:
        if each.origin != "trained":
            pass_on(ledger, each)
    session.flush()
    models = select(Model).filter_by(project_id=known.project_id)
    reopen(session, known.project_id, session.scalars(models).all())
