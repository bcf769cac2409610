"""Compares a request with the present state of its population's models. Nothing here writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Self

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from unlearnd.contracts.people import AttentionCode, Guarantee, ModelOutcome, RequestModel
from unlearnd.core.identity.digests import Digests, load
from unlearnd.core.identity.near_matches import answered
from unlearnd.core.identity.people import People
from unlearnd.core.ledger.changes import least_level
from unlearnd.core.ledger.holdings import demand_for
from unlearnd.core.ledger.levels import Level
from unlearnd.core.ledger.outcomes import Outcomes, blank
from unlearnd.core.models import replay
from unlearnd.store.db.tables import OPEN, Dataset, Job, Json, Model, SubjectRequest
from unlearnd.store.queue.job_kinds import JobKind


@dataclass
class Assessment:
    """How far the removals of one request have come."""

    models: list[RequestModel] = field(default_factory=list)
    to_run: list[Model] = field(default_factory=list)
    """The models that need a job."""
    attention: list[Json] = field(default_factory=list)
    """Codes and ids. The words are made when it is shown, since a purge may redact names."""
    waits: bool = False
    """Whether a job that it depends on is open."""
    nobody_matched: bool = False
    """Whether no dataset of its population has or had any of its people."""

    def ask(
        self, code: AttentionCode, model: str | None = None, job: str | None = None, **more: str
    ) -> None:
        """Notes something that only a user can resolve."""
        self.attention.append({"code": code, "model": model, "job": job, **more})

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to do."""
        return not (self.to_run or self.attention or self.waits)


class Assessor(Outcomes):
    """Assesses any number of one project's requests at one moment."""

    @classmethod
    def of(cls, session: Session, project_id: str) -> Self:
        """Returns the session's assessor. It serves while no weights or rows change."""
        if (key := ("assessor", project_id)) not in session.info:
            session.info[key] = cls(session, project_id)
        assessor: Self = session.info[key]
        return assessor

    def storing(self, request: SubjectRequest) -> list[Dataset]:
        """Returns the datasets that still store rows of a request's people."""
        people = People.of(request)
        found = ((d, self.in_dataset(d, people)) for d in self.datasets(request.population))
        return [d for d, rows in found if rows and (rows.training_rows or rows.held_out_rows)]

    def unanswered(self, request: SubjectRequest) -> Digests:
        """Returns the near matches of a request's people that nobody has included or ignored."""
        keys = load(request.near_digests)
        found = self.near_matches(request.population, load(request.digests), keys)
        return (
            np.setdiff1d(found, answered(request.near_answers, "ignore")) if len(found) else found
        )

    def still_not_found(self, request: SubjectRequest) -> list[int]:
        """Returns a request's `not_found_at`, less the names that a later dataset has matched.

        Only a name's near key is stored by its place, so a name that shares its key stays listed.
        """
        keys = load(request.near_digests)
        if not (request.not_found_at and len(keys)):
            return request.not_found_at
        people = load(request.digests)
        datasets = map(self.rows, self.datasets(request.population))
        in_rows = [rows.people_in(rows.positions_of(people)) for rows in datasets]
        known = np.intersect1d(np.concatenate([people[:0], *in_rows]), people)
        distinct, counts = np.unique(keys, return_counts=True)
        matched = np.intersect1d(
            distinct[counts == 1], self.near_keys(request.population).of(known)
        )
        is_matched = np.isin(keys, matched)
        return [at for at in request.not_found_at if not is_matched[at]]

    def assess(
        self, request: SubjectRequest, latest: dict[str, Job], *, again: bool = False
    ) -> Assessment:
        """Assesses a request, given its `latest_jobs`. With `again`, what fell short runs again.

        Read the jobs first: then every job that has ended shows in the ledger.
        """
        people = People.of(request)
        assessment = Assessment(waits=self._is_recognising)
        for model in self.models(request.population):
            job = latest.get(model.id)
            found: ModelOutcome | None
            if job and job.status in OPEN:
                found = blank(model, (job.deletion and job.deletion.training_rows) or 0)
                found.outcome = "pending"
                found.weights_stored = assessment.waits = True
            else:
                found = self.in_model(model, people, assessment.models)
                if found and not _is_met(request, found):
                    tried = None if again else self._as_evidence(job, request, model, found)
                    self._choose_next_step(request, model, tried, assessment)
            if found:
                facts = dict(found) | {"job": job and job.id, "guarantee": _guarantee(found)}
                assessment.models.append(RequestModel(**facts))
        datasets = self.datasets(request.population)
        is_unmatched = len(request.not_found_at) == request.subject_count or not datasets
        assessment.nobody_matched = is_unmatched and not self.is_known(datasets, people)
        if len(near := self.unanswered(request)):
            first = next(each for each in datasets if len(self.rows(each).positions_of(near)))
            assessment.ask("near_match", id=first.id, reason=str(len(near)))
        elif assessment.nobody_matched and not request.accept_not_found:
            assessment.ask("nobody_matched")
        return assessment

    def _as_evidence(
        self, job: Job | None, request: SubjectRequest, model: Model, found: ModelOutcome
    ) -> Job | None:
        """Returns the request's last job on a model, unless another could end differently.

        One could if the policy has changed, if more rows have turned out to be the people's, or if
        weights have come in that the job did not see.
        """
        if job is None or job.deletion is None or job.deletion.policy != request.policy:
            return None
        rows = self.rows(model.dataset)
        if (
            job.selection
            and (rows.of_people(load(request.digests)) & ~rows.unpack(job.selection)).any()
        ):
            return None
        has_served = job.status == "succeeded" and job.verdict != "failed"
        is_stale = self._news_at and job.finished_at and job.finished_at < self._news_at
        return None if has_served and is_stale and found.outcome == "pending" else job

    def _choose_next_step(
        self, request: SubjectRequest, model: Model, job: Job | None, assessment: Assessment
    ) -> None:
        """Decides what to do about a model that does not meet the request."""
        if not model.is_ready:
            assessment.waits = True
            return
        people = People.of(request)
        head = self.head(model)
        level = least_level(request)
        ancestor = next(self.falling_short(self.ancestors(head), demand_for(people, level)), None)
        needs_retraining = ancestor or self.holds_purged(head, people, level)
        start = None
        if needs_retraining or request.policy == "exact":
            start = replay.start_of(self, model, self._excluded.demand(self))
        if isinstance(start, replay.Blocked):
            blocker = start.ancestor or ancestor or head
            assessment.ask("inherited", blocker.model_id, id=model.id, reason=start.reason)
        elif ancestor and model.training is None:
            why = f"{model.id} has no recipe."
            assessment.ask("inherited", ancestor.model_id, id=model.id, reason=why)
        elif needs_retraining and model.training is None:
            assessment.ask("rows_purged", model.id)
        elif job is not None:
            assessment.ask(_why_not(job), model.id, job.id)
        elif can_run(request, model):
            assessment.to_run.append(model)
        else:
            assessment.ask("no_recipe", model.id)

    @cached_property
    def _excluded(self) -> replay.Excluded:
        return replay.Excluded()

    @cached_property
    def _news_at(self) -> datetime | None:
        """When weights from outside last came in, or were last recognised."""
        kinds = (JobKind.MODEL, JobKind.AUDIT, JobKind.RECOGNISE)
        ended = select(func.max(Job.finished_at)).filter_by(
            project_id=self.project_id, status="succeeded"
        )
        return self.session.scalar(ended.where(Job.kind.in_(kinds)))

    @cached_property
    def _is_recognising(self) -> bool:
        """Whether a job has yet to read weights, in which it may find an ancestor."""
        own = select(Job.seq).filter_by(project_id=self.project_id, kind=JobKind.RECOGNISE)
        return self.session.scalar(own.where(Job.status.in_(OPEN)).limit(1)) is not None


def can_run(request: SubjectRequest, model: Model) -> bool:
    """Tells whether a job on the model could meet the request's policy."""
    return request.policy != "exact" or model.training is not None


def latest_jobs(session: Session, request: SubjectRequest) -> dict[str, Job]:
    """Returns a request's latest job on each model, by the model's id."""
    return latest_jobs_of(session, [request])[request.id]


def latest_jobs_of(
    session: Session, requests: Sequence[SubjectRequest]
) -> dict[str, dict[str, Job]]:
    """Returns the `latest_jobs` of each request, by its id."""
    latest: dict[str, dict[str, Job]] = {request.id: {} for request in requests}
    for job in session.scalars(select(Job).where(Job.request_id.in_(latest)).order_by(Job.seq)):
        latest[str(job.request_id)][str(job.model_id)] = job
    return latest


def _is_met(request: SubjectRequest, found: ModelOutcome) -> bool:
    if found.outcome in ("retired", "deleted", "not_trained_on"):
        return True
    if found.outcome not in ("removed", "unverified"):
        return False
    if found.policy_met is None:  # attested, or else inconclusive
        return found.outcome == "removed" or least_level(request) == Level.UNVERIFIED
    return Level.of(found.policy_met) >= least_level(request)


def _why_not(job: Job) -> AttentionCode:
    if job.status == "cancelled" or (job.deletion and job.deletion.state == "withdrawn"):
        return "job_cancelled"
    if job.status == "failed":
        return "job_failed"
    if job.verdict == "failed":
        return "verdict_failed"
    return "inconclusive"


def _guarantee(found: ModelOutcome) -> Guarantee | None:
    if found.outcome not in ("removed", "unverified"):
        return None
    if found.vouched_by:
        return "attested"
    return "exact" if found.policy_met == "exact" else "empirical"


def weakest(models: list[RequestModel]) -> Guarantee | None:
    """Returns the weakest of the models' guarantees."""
    order: tuple[Guarantee, ...] = ("attested", "empirical", "exact")
    return next((g for g in order if any(model.guarantee == g for model in models)), None)
