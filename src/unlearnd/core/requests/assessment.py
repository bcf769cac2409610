"""Compares a request with the present state of its population's models. Nothing here writes."""

from dataclasses import dataclass, field
from functools import cache

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.people import AttentionCode, Guarantee, ModelOutcome, RequestModel
from unlearnd.core.identity import populations
from unlearnd.core.ledger.assurance import Level
from unlearnd.core.ledger.outcomes import Outcomes, People, blank
from unlearnd.store.db.tables import OPEN, Dataset, Job, Json, Model, SubjectRequest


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

    def ask(self, code: AttentionCode, model: str | None = None, job: str | None = None) -> None:
        """Notes something that only a user can resolve."""
        self.attention.append({"code": code, "model": model, "job": job})

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to do."""
        return not (self.to_run or self.attention or self.waits)


class Assessor(Outcomes):
    """Assesses any number of one project's requests at one moment."""

    def __init__(self, session: Session, project_id: str) -> None:
        super().__init__(session)
        self.datasets = cache(lambda name: populations.datasets_in(session, project_id, name))
        self.models = cache(lambda name: populations.models_on(session, self.datasets(name)))

    def holding(self, request: SubjectRequest) -> list[Dataset]:
        """Returns the datasets that still store rows of a request's people."""
        digests, datasets = People.of(request).digests, self.datasets(request.population)
        return [d for d in datasets if d.is_ready and self.rows(d).of_people(digests).any()]

    def assess(
        self, request: SubjectRequest, latest: dict[str, Job], *, again: bool = False
    ) -> Assessment:
        """Assesses a request, given its `latest_jobs`. With `again`, what fell short runs again.

        Read the jobs first: then every job that has ended shows in the models' histories.
        """
        people, assessment = People.of(request), Assessment()
        for model in self.models(request.population):
            job = latest.get(model.id)
            found: ModelOutcome | None
            if job and job.status in OPEN:
                found = blank(model, _training_rows(job))
                found.outcome, found.weights_stored, assessment.waits = "pending", True, True
            elif job and model.erased:
                found = blank(model, _training_rows(job))
            else:
                found = self.in_model(model, people, assessment.models)
                tried = (
                    job if job and job.deletion and job.deletion.policy == request.policy else None
                )
                if found and not _is_met(request, found, tried):
                    self._choose_next_step(
                        request, model, found, None if again else tried, assessment
                    )
            if found:
                facts = dict(found) | {"job": job and job.id, "guarantee": _guarantee(found)}
                assessment.models.append(RequestModel(**facts))
        if len(request.not_found_at) == request.subject_count and not any(
            self.in_dataset(dataset, people) for dataset in self.datasets(request.population)
        ):
            assessment.ask("nobody_matched")
        return assessment

    def _choose_next_step(
        self,
        request: SubjectRequest,
        model: Model,
        found: ModelOutcome,
        job: Job | None,
        assessment: Assessment,
    ) -> None:
        """Decides what to do about a model that does not meet the request."""
        if not model.is_ready:
            assessment.waits = True
        elif not self.training_rows(model, People.of(request)).any():
            assessment.ask("rows_purged", model.id)
        elif job is not None:
            assessment.ask(_why_not(job, found), model.id, job.id)
        elif can_run(request, model):
            assessment.to_run.append(model)
        else:
            assessment.ask("no_recipe", model.id)


def can_run(request: SubjectRequest, model: Model) -> bool:
    """Tells whether a job on the model could meet the request's policy."""
    return request.policy != "exact" or model.training is not None


def latest_jobs(session: Session, request: SubjectRequest) -> dict[str, Job]:
    """Returns a request's latest job on each model, by the model's id."""
    own = select(Job).filter_by(request_id=request.id).order_by(Job.seq)
    return {str(job.model_id): job for job in session.scalars(own)}


def _training_rows(job: Job) -> int:
    return (job.deletion and job.deletion.training_rows) or 0


def _is_met(request: SubjectRequest, found: ModelOutcome, job: Job | None) -> bool:
    if found.outcome in ("retired", "not_trained_on"):
        return True
    if found.outcome == "pending":
        return False
    if found.policy_met is None and found.outcome == "removed":  # its owner attests all rows
        return True
    level = Level.of(found.policy_met) if found.policy_met else Level.UNVERIFIED
    wanted = Level.of(request.policy)
    if job and job.verdict == "passed":  # retraining from pretrained weights is not `exact`
        wanted = min(wanted, Level.WEIGHTS)
    return level >= wanted or (request.accept_inconclusive and level == Level.UNVERIFIED)


def _why_not(job: Job, found: ModelOutcome) -> AttentionCode:
    if job.status == "cancelled" or (job.deletion and job.deletion.state == "withdrawn"):
        return "job_cancelled"
    if job.status == "failed":
        return "job_failed"
    if job.verdict == "failed":
        return "verdict_failed"
    return "rows_purged" if found.outcome == "pending" else "inconclusive"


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
