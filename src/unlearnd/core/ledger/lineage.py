"""Tracks what a model has been asked to forget, and what it has forgotten."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.base import POLICIES_BY_STRICTNESS, Policy
from unlearnd.core.identity import digests, linked_datasets, populations
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level
from unlearnd.data.arrays import Mask, pack, union, unpack
from unlearnd.store.db.tables import (
    Dataset,
    Deletion,
    Inheritance,
    Job,
    Json,
    Model,
    SubjectRequest,
    Version,
)

# Every admission runs these, and building a statement takes longer than running it.
_ON_LINKED_DATA = (
    select(Deletion, Model.dataset_id)
    .join(Deletion.job)
    .join(Model, Model.id == Job.model_id)
    .join(Model.dataset)
    .where(Dataset.link_root == bindparam("root"), Deletion.purged_by.is_(None))
)
_COUNTED = (Model.dataset_id == bindparam("dataset")) & Deletion.training_rows.is_not(None)
_COUNTS = _ON_LINKED_DATA.with_only_columns(
    func.sum(Deletion.training_rows).filter(_COUNTED), func.count().filter(~_COUNTED)
)


@dataclass(frozen=True)
class Obligation:
    """Rows that a model must forget, with the deletion or the people's request that says so."""

    job_id: str
    policy: Policy
    selection: bytes
    inherited: bool = False
    """Whether it was sent to another model on the same data, or to the whole population."""


@dataclass(frozen=True)
class Lineage:
    """The deletion requests that bind a model."""

    applied: list[Obligation]
    pending: list[Obligation]
    """Requests that are neither withdrawn nor applied. The next request carries their rows."""
    removed_again: list[Obligation] = field(default_factory=list)
    """The applied requests that a new one makes sure of, with just those rows; see `reopened`."""

    def forgotten(self, rows: int) -> Mask:
        """Returns the mask, `rows` long, of the applied requests."""
        return union((request.selection for request in self.applied), rows)

    def carried(self, rows: int) -> Mask:
        """Returns the mask, `rows` long, of the pending requests."""
        return union((request.selection for request in self.pending), rows)

    def strictest(self, policy: Policy) -> Policy:
        """Returns the strictest of `policy` and those of the model's own pending requests."""
        policies = [policy, *(request.policy for request in self.pending if not request.inherited)]
        return max(policies, key=POLICIES_BY_STRICTNESS.index)


def lineage_of(session: Session, model_id: str, before: Job | None = None) -> Lineage:
    """Returns a model's inherited requests and its own: all, or those queued ahead of `before`."""
    query = (
        select(Deletion.state, Job.id, Deletion.policy, Job.selection)
        .join(Deletion.job)
        .where(Job.model_id == model_id, Deletion.state != "withdrawn")
        .order_by(Job.seq)
    )
    if before is not None:
        query = query.where(Job.seq < before.seq)
    lineage = Lineage([], [])
    for state, job_id, policy, selection in session.execute(query):
        assert selection is not None
        requests = lineage.applied if state == "applied" else lineage.pending
        requests.append(Obligation(job_id, policy, selection))
    _add_inherited(session, model_id, lineage)
    return lineage


def reopened(
    session: Session, model: Model, lineage: Lineage, selected: Mask, policy: Policy
) -> Lineage:
    """Returns the lineage as a new request sees it.

    Rows that it or the model's own pending requests select count as forgotten only if their earlier
    removal meets the policy. The others are removed again.
    """
    rows = len(selected)
    asked = selected | union((r.selection for r in lineage.pending if not r.inherited), rows)
    if not (asked & lineage.forgotten(rows)).any():
        return lineage
    weak = Ledger(session).below(model, Level.of(lineage.strictest(policy)))
    applied, removed_again = [], []
    for request in lineage.applied:
        own = unpack(request.selection, rows)
        applied.append(replace(request, selection=pack(own & ~(weak & asked))))
        if (own & weak).any() and not (own & weak & ~asked).any():
            removed_again.append(replace(request, selection=pack(own & weak)))
    return Lineage(applied, lineage.pending, removed_again)


def _add_inherited(session: Session, model_id: str, lineage: Lineage) -> None:
    policy = func.coalesce(Deletion.policy, SubjectRequest.policy)
    met = (
        select(Inheritance.request_id, policy, Inheritance.selection)
        .outerjoin(Deletion, Deletion.job_id == Inheritance.request_id)
        .outerjoin(SubjectRequest, SubjectRequest.id == Inheritance.request_id)
        .where(Inheritance.model_id == model_id)
        .order_by(Inheritance.request_id)
    )
    lineage.applied.extend(Obligation(*row, inherited=True) for row in session.execute(met))
    dataset = session.scalars(select(Model).filter_by(id=model_id)).one().dataset
    lineage.pending.extend(_to_inherit(session, dataset, model_id))


def _to_inherit(session: Session, dataset: Dataset, model_id: str) -> Iterator[Obligation]:
    """Yields the requests that bind a model on this dataset, and that it has not met itself.

    A deletion binds the linked datasets by its rows, and the population by whom it names.
    People's request binds as a whole, and its jobs bind only their own models.
    """
    met = select(Inheritance.request_id).filter_by(model_id=model_id)
    rows = linked_datasets.DatasetRows(dataset)
    unmet = linked_datasets.requests_of(dataset, or_population=True).where(
        Job.model_id != model_id, Job.request_id.is_(None), Job.id.not_in(met)
    )
    others = session.execute(unmet).all()
    linked = {each.id for each in linked_datasets.datasets_of(session, dataset)} if others else ()
    for deletion, made_on in others:
        if made_on in linked:
            bound = rows.inherited_from(deletion, made_on)
        else:
            bound = rows.of_people(digests.load(deletion.digests))
        if bound.any():
            yield Obligation(deletion.job_id, deletion.policy, pack(bound), True)
    served = select(Job.request_id).filter_by(model_id=model_id).join(Job.deletion)
    served = served.where(Job.request_id.is_not(None), Deletion.state != "withdrawn")
    unserved = populations.requests_binding(dataset).where(
        SubjectRequest.id.not_in(met), SubjectRequest.id.not_in(served)
    )
    columns = SubjectRequest.id, SubjectRequest.policy, SubjectRequest.digests
    asked = session.execute(unserved.with_only_columns(*columns)).all()
    named = [people for _, _, people in asked]
    for at in digests.sharing(named, rows.subjects[: rows.count]) if asked else ():
        id, policy, people = asked[at]
        yield Obligation(id, policy, pack(rows.of_people(digests.load(people))), True)


def binding_every_model(session: Session, dataset: Dataset) -> Mask:
    """Returns the rows that a new model on a ready dataset would have to leave out."""
    selections = (request.selection for request in _to_inherit(session, dataset, ""))
    return union(selections, linked_datasets.DatasetRows(dataset).count)


def pending_rows(session: Session, model: Model) -> int:
    """Counts the training rows that the head has yet to forget."""
    if not model.is_ready:
        return 0
    own = select(Job.seq).join(Job.deletion).where(Job.model_id == model.id)
    waits = session.scalar(own.where(Deletion.state == "pending").limit(1)) is not None
    if not (waits or any(_to_inherit(session, model.dataset, model.id))):
        return 0  # without reading the rows of every request that it has met
    lineage, rows = lineage_of(session, model.id), linked_datasets.DatasetRows(model.dataset)
    return int((lineage.carried(rows.count) & ~lineage.forgotten(rows.count) & rows.train).sum())


def most_requested(session: Session, model: Model) -> int:
    """Returns an upper bound on the training rows of the requests that bind a model.

    It adds up stored counts, where a lineage would unpack every request of a long queue.
    """
    dataset = model.dataset
    values = {"dataset": dataset.id, "root": dataset.link_root}
    total, uncounted = session.execute(_COUNTS, values).one()
    rows = linked_datasets.DatasetRows(dataset)
    others = session.execute(_ON_LINKED_DATA.where(~_COUNTED), values).all() if uncounted else []
    return int(total or 0) + sum(int(rows.selected_by(*other).sum()) for other in others)


def mark_applied(
    session: Session, job: Job, carried: list[Obligation], shared: Sequence[str] = ()
) -> None:
    """Records that a job removed its own rows, and those of the `carried` and `shared` requests.

    A first training counts too, since it left the rows out.
    """
    session.add_all(
        Inheritance(
            model_id=job.model_id,
            request_id=request.job_id,
            job_id=job.id,
            selection=request.selection,
        )
        for request in carried
        if request.inherited
    )
    job_ids = [job.id, *shared, *(request.job_id for request in carried if not request.inherited)]
    session.execute(
        update(Deletion)
        .where(Deletion.job_id.in_(job_ids))
        .values(state="applied", applied_by=job.id)
    )


def mark_needless(session: Session, job_ids: Sequence[str]) -> None:
    """Records that these requests of a batch are met, since they had nothing to forget."""
    needless = update(Deletion).where(Deletion.job_id.in_(job_ids))
    session.execute(
        needless.values(state="applied", applied_by=Deletion.job_id),
        execution_options={"synchronize_session": False},
    )


def mark_undone(session: Session, model: Model, held: Mask) -> None:
    """Makes the applied requests pending again whose rows new weights hold."""
    undone = [
        r.job_id
        for r in lineage_of(session, model.id).applied
        if (unpack(r.selection, len(held)) & held).any()
    ]
    own = Deletion.job_id.in_(undone) & Deletion.job.has(model_id=model.id)
    session.execute(update(Deletion).where(own).values(state="pending", applied_by=None))
    session.execute(
        delete(Inheritance).filter_by(model_id=model.id).where(Inheritance.request_id.in_(undone))
    )


def head_of(session: Session, model_id: str) -> Version:
    """Returns a model's latest version."""
    latest = select(Version).filter_by(model_id=model_id).order_by(Version.number.desc())
    return session.scalars(latest.limit(1)).one()


def first_and_latest(session: Session, model_id: str, most: int) -> list[Version]:
    """Returns at most `most` of a model's versions in order: the first, and then the latest."""
    own = select(Version).filter_by(model_id=model_id)
    latest = session.scalars(own.order_by(Version.number.desc()).limit(most)).all()[::-1]
    if len(latest) < most:
        return list(latest)
    return [*session.scalars(own.order_by(Version.number).limit(1)), *latest[1:]]


def reference_of(session: Session, model_id: str) -> Version:
    """Returns the utility reference: the model's first version, or its last retraining."""
    references = select(Version).filter_by(model_id=model_id).where(Version.hits.is_not(None))
    return session.scalars(references.order_by(Version.number.desc()).limit(1)).one()


def removed_up_to(session: Session, version: Version) -> list[bytes]:
    """Returns the selections of the requests that a version and those before it removed."""
    makers = select(Version.job_id).where(
        Version.model_id == version.model_id, Version.number <= version.number
    )
    query = select(Job.selection).join(Job.deletion).where(Deletion.applied_by.in_(makers))
    inherited = select(Inheritance.selection).where(Inheritance.job_id.in_(makers))
    return [*filter(None, session.scalars(query)), *session.scalars(inherited)]


def settings_that_passed(session: Session, model_id: str) -> list[Json]:
    """Returns the settings of the latest passed versions, newest first. Trials do not count.

    A whole retraining counts only where `auto` had found a shorter training not to be enough.
    """
    makers = select(Job.stored_report).join(Version, Version.job_id == Job.id)
    makers = makers.where(Version.model_id == model_id, Job.verdict == "passed")
    makers = makers.order_by(Version.number.desc()).limit(20)
    reports = filter(None, session.scalars(makers))
    return [report["algorithm"] for report in reports if not _was_retrained_untried(report)]


def _was_retrained_untried(report: Json) -> bool:
    algorithm = report["algorithm"]
    is_whole = algorithm["name"] == "retrain" and (algorithm.get("fraction") or 1) == 1
    tried = [candidate["algorithm"] for candidate in report.get("candidates", [])]
    return is_whole and not any((settings.get("fraction") or 1) < 1 for settings in tried)
