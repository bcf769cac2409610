"""Handles an experiment in phases: baselines, runs, reruns of the best settings, and the report.

Each phase's parts are queued behind those of the phase before. The short retrainings run beside
the reruns.
"""

import hashlib
from functools import cached_property
from pathlib import Path
from types import NoneType

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import InvalidInput, UnlearndError
from unlearnd.contracts.experiment_report import (
    ExperimentProtocol,
    ExperimentProvenance,
    ExperimentReport,
)
from unlearnd.contracts.experiments import ExperimentOptions, Part
from unlearnd.core.deletions.intake import without_rule
from unlearnd.core.models import baselines, experiments
from unlearnd.data.arrays import pack, union
from unlearnd.data.selection.partition import partition_rows
from unlearnd.store.db.tables import Baseline, Job
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers.baselines import nothing
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.handlers.training_records import record_for
from unlearnd_worker.payloads import experiments as payloads
from unlearnd_worker.payloads.deletions import Requests


class _Experiment:
    """The state of an experiment, as each part and the final job read it."""

    def __init__(self, session: Session, job: Job, attempt: Attempt) -> None:
        whole = session.scalars(select(Job).filter_by(id=job.part_of or job.id)).one()
        self._parts = select(Job).filter_by(part_of=whole.id).order_by(Job.seq)
        if failed := session.scalar(self._parts.filter_by(status="failed").limit(1)):
            raise UnlearndError(failed.error)
        self.context = context = ModelContext(session, whole, attempt)
        self.request = request = ExperimentOptions.model_validate(without_rule(whole.request))
        self.start = experiments.start_of(session, context.model.id, request.version)

        removed = experiments.removed_rows(session, context.lineage, self.start, context.selected)
        self.requests = Requests(context.requests.to_remove, [pack(rows) for rows in removed])
        dataset = context.dataset
        self._partition = partition_rows(
            dataset,
            union(self.requests.to_remove, len(dataset)),
            union(self.requests.removed, len(dataset)),
        )
        if not len(self._partition.forget):
            raise InvalidInput(
                "A request ahead of this experiment removed its rows, so there is nothing to "
                "compare. Name an earlier `version`."
            )
        self.cumulative = self._partition.excluded & dataset.train
        self.references = experiments.references_of(
            session, context.model, self.cumulative, request
        )

    @cached_property
    def setup(self) -> payloads.ExperimentSetup:
        """The experiment setup that all runs share. Raises if a baseline has gone missing."""
        context, request = self.context, self.request
        stored = [model for model in self.references.baselines if isinstance(model, Baseline)]
        if len(stored) < len(self.references.baselines):
            raise UnlearndError(payloads.CHANGED)
        identity = (
            self.start.sha256,
            self._partition.forget.tobytes(),
            baselines.recipe_key(context.model),
            [baseline.id for baseline in stored],
        )
        return payloads.ExperimentSetup(
            model=context.spec,
            start=context.checkpoint(self.start.artifact),
            requests=self.requests,
            baselines=[context.checkpoint(baseline.artifact) for baseline in stored],
            settings=request.settings(context.dataset.summary.task, context.spec.recipe),
            policy=request.policy,
            stacked=request.stacked,
            digest=hashlib.sha256(repr(identity).encode()).hexdigest(),
        )

    def folders(self, *kinds: JobKind) -> list[Path]:
        """Returns the output folders of the parts of these kinds."""
        parts = self.context.session.scalars(self._parts.where(Job.kind.in_(kinds))).all()
        if not all(part.artifact for part in parts):
            raise UnlearndError(payloads.CHANGED)
        return [self.context.attempt.store.artifacts.local(str(part.artifact)) for part in parts]


def train_baselines(attempt: Attempt) -> Publish:
    """Trains this part's missing baselines, which later jobs use like those of POST /baselines."""
    with attempt.reading() as (session, job):
        experiment = _Experiment(session, job, attempt)
        own = experiment.references.baselines[slice(*Part.model_validate(job.request).items)]
        if not (seeds := [model for model in own if isinstance(model, int)]):
            return nothing
        model, spec = experiment.context.model, experiment.context.spec
        payload = payloads.TrainBaselines(
            spec, experiment.requests, seeds, experiment.request.stacked
        )
    trained = attempt.compute(payload, dict)

    def publish(session: Session, job: Job) -> None:
        key, rows = baselines.forget_key(experiment.cumulative), int(experiment.cumulative.sum())
        for seed, made in trained.items():
            baselines.keep(session, model, made, f"{job.artifact}/{seed}", key, rows, seed)

    return publish


def make_runs(attempt: Attempt) -> Publish:
    """Executes a part that runs settings or measures retrained models."""
    with attempt.reading() as (session, job):
        payload = _payload_for(_Experiment(session, job, attempt), Part.model_validate(job.request))
    attempt.compute(payload, NoneType)
    return nothing


def _payload_for(
    experiment: _Experiment, part: Part
) -> payloads.MeasureRetrained | payloads.MakeRuns | payloads.MakeRivals:
    request, items = experiment.request, slice(*part.items)
    if part.work == "retrained":
        own = experiment.references.held_out[items]
        attacked = experiment.references.held_out[: request.attacked]
        stored = [
            payloads.StoredModel(
                experiment.context.checkpoint(model.artifact),
                model.seed,
                model.seconds,
                model in attacked,
            )
            for model in own
            if isinstance(model, Baseline)
        ]
        seeds = [model for model in own if isinstance(model, int)]
        return payloads.MeasureRetrained(
            experiment.setup, stored, seeds, [seed for seed in seeds if seed in attacked]
        )
    again = part.work == "runs_again"
    first_seed = request.seed + again * request.repeats
    setup, run_seeds = experiment.setup, range(first_seed, first_seed + request.repeats)
    own_seeds, to_attack = run_seeds[slice(*part.repeats)], run_seeds[: request.attacked]
    earlier = [] if part.work == "runs" else experiment.folders(JobKind.EXPERIMENT_RUNS)
    if part.work == "short_retraining":
        return payloads.MakeRivals(setup, items, own_seeds, earlier, to_attack)
    settings = setup.settings if again else setup.settings[items]
    record = record_for(experiment.context, experiment.start, (s.algorithm for s in settings))
    return payloads.MakeRuns(setup, items, own_seeds, earlier if again else None, to_attack, record)


def report(attempt: Attempt) -> Publish:
    """Merges the parts' runs, and publishes the experiment's report."""
    with attempt.reading() as (session, job):
        experiment = _Experiment(session, job, attempt)
        model, request, start = experiment.context.model, experiment.request, experiment.start
        parts = experiment.folders(JobKind.EXPERIMENT_RUNS, JobKind.EXPERIMENT_RERUNS)
        payload = payloads.Conclude(experiment.setup, parts, request.attacked > 0)
    concluded = attempt.compute(payload, payloads.Concluded)

    whole = ExperimentReport(
        **dict(concluded.comparison),
        job=job.id,
        model=model.id,
        task=experiment.context.dataset.summary.task,
        protocol=ExperimentProtocol(
            repeats=request.repeats,
            baselines=len(experiment.references.baselines),
            retrained=len(experiment.references.held_out),
            epochs=request.epochs(experiment.context.spec.recipe),
            seed=request.seed,
            **concluded.rows,
        ),
        provenance=ExperimentProvenance(
            input_version=start.number,
            input_sha256=start.sha256,
            dataset_sha256=str(model.dataset.sha256),
            device=concluded.device,
            versions=concluded.versions,
        ),
    )

    def publish(session: Session, job: Job) -> None:
        job.report = whole.model_dump(mode="json")

    return publish
