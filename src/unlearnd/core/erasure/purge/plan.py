"""Finds all that a purge would destroy, and all that blocks it. Nothing here changes a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload, undefer

from unlearnd.contracts.purge import (
    Destroyed,
    PurgedDataset,
    PurgedVersion,
    PurgeReport,
    PurgeRequest,
    Reason,
)
from unlearnd.core.erasure import erasing
from unlearnd.core.erasure.purge import uploads
from unlearnd.core.erasure.purge.contents import Contents
from unlearnd.core.erasure.purge.rows import (
    Choice,
    DroppedRows,
    ToPurge,
    choose,
    choose_people,
    held_and_doubtful,
    to_purge,
)
from unlearnd.core.identity import linked_datasets, populations
from unlearnd.core.identity.digests import Digester
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.recording import name_of
from unlearnd.core.models import baselines, replay, states
from unlearnd.core.models.retirement import retired_by
from unlearnd.store import catalog
from unlearnd.store.db.tables import (
    OPEN,
    Baseline,
    Dataset,
    Exposure,
    File,
    Job,
    Model,
    SavedState,
    SubjectRequest,
    Version,
)
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind

BLOCKED = "The purge is blocked, and has destroyed nothing."


@dataclass(frozen=True)
class PurgePlan:
    """What a purge would destroy, rewrite and keep, and what blocks it."""

    project_id: str
    choice: Choice
    datasets: list[Dataset]
    """The model's dataset and all that are linked to it, or else those of the population."""
    models: list[Model]
    """The models on the datasets that lose rows, all that hold the rows, and retired ones."""
    encoders: list[Model]
    """The project's models that have `input.columns`, which may list a purged category."""
    jobs: list[Job]
    """The jobs of those models, and the purges that belong to no model."""
    versions: list[Version]
    outputs: list[Job]
    followers: list[tuple[int, str]]
    """The `seq` and id of each job whose output is that of its batch's leader."""
    baselines: list[Baseline]
    states: list[SavedState]
    stages: list[Exposure]
    pools: list[tuple[Model, Baseline]]
    """Pool folds whose scores for the remaining rows are kept, under the model's new key."""
    uploads: uploads.Uploads
    blockers: list[Reason]
    must_wait: bool
    """Whether some of the blockers will end by themselves."""

    def models_on(self, cut: DroppedRows) -> list[Model]:
        """Returns the models on the dataset that `cut` takes rows from."""
        return [model for model in self.models if model.dataset is cut.dataset]

    @property
    def basis(self) -> object:
        """A value that is equal for two plans if the files rewritten for one serve the other."""
        return (
            [(cut.dataset.job.artifact, cut.drop.tobytes()) for cut in self.choice.cuts],
            [(model.id, model.input, model.dataset.sha256) for model in self.encoders],
            [(model.id, fold.id) for model, fold in self.pools],
        )

    def report(self, job: Job, dry_run: bool) -> PurgeReport:
        """Describes the plan as a report. The commit fills in the new datasets' digests."""
        datasets = [
            PurgedDataset(
                id=cut.dataset.id,
                rows=int(cut.drop.sum()),
                training_rows=int(cut.trained_on.sum()),
                sha256_before=str(cut.dataset.sha256),
                sha256_after=None,
            )
            for cut in self.choice.cuts
        ]
        outputs = [(output.seq, output.id) for output in self.outputs if output.artifact]
        return PurgeReport(
            job=job.id,
            model=job.model_id or "",
            dry_run=dry_run,
            requests=self.choice.requests,
            skipped=self.choice.skipped,
            blockers=self.blockers,
            destroyed=Destroyed(
                datasets=datasets,
                files=[file.id for file in self.uploads.files],
                inits=[file.id for file in self.uploads.inits],
                versions=[PurgedVersion(model=v.model_id, version=v.number) for v in self.versions],
                job_outputs=[id for _, id in sorted([*outputs, *self.followers])],
                baselines=[baseline.id for baseline in self.baselines],
                states=[f"{state.model_id}/{state.slot}" for state in self.states],
                stages=[str(stage.artifact) for stage in self.stages],
            ),
            kept=self.uploads.kept,
        )


def is_blocked(purge: Job) -> bool:
    """Tells whether a purge has failed for its blockers."""
    return (purge.error or "").startswith(BLOCKED)


def make_plan(session: Session, purge: Job, contents: Contents) -> PurgePlan:
    """Plans a purge: of the rows that its model has forgotten, or else of its requests' people."""
    if purge.model_id is None:
        in_force = (SubjectRequest.purge_job == purge.id) & (SubjectRequest.status != "withdrawn")
        requests = to_purge(session, in_force)
        return plan_for_requests(session, purge.project_id, requests, contents)
    model = catalog.get(session, Model, purge.project_id, purge.model_id)
    accept = PurgeRequest.model_validate(purge.request).accept_inconclusive
    choice = choose(session, model, purge, accept, contents)
    datasets = linked_datasets.datasets_of(session, model.dataset)
    datasets += [
        other
        for other in populations.datasets_in(session, model.project_id, model.dataset.population)
        if other.erased
        and other not in datasets
        and len(linked_datasets.DatasetRows(other).positions_of(choice.named))
    ]
    return _plan(
        session, purge.project_id, choice, datasets, retired_by(session, model), accept, contents
    )


def plan_for_requests(
    session: Session, project_id: str, requests: Sequence[ToPurge], contents: Contents
) -> PurgePlan:
    """Plans the purge of the people of some requests, which have the same population."""
    population = requests[0].population if requests else None
    own = populations.datasets_in(session, project_id, population, undefer("*"))
    roots = {dataset.link_root for dataset in own}
    unknown = select(Dataset).filter_by(project_id=project_id, population=None)
    datasets = [
        *own,
        *(
            dataset
            for dataset in session.scalars(unknown.order_by(Dataset.seq))
            if dataset.job.status in OPEN or (not dataset.is_ready and dataset.link_root in roots)
        ),
    ]
    retired = [model for model in populations.models_on(session, own) if model.replaced_by]
    accept = all(request.accept_inconclusive for request in requests)
    choice = choose_people(own, requests, contents)
    return _plan(session, project_id, choice, datasets, retired, accept, contents)


def _plan(
    session: Session,
    project_id: str,
    choice: Choice,
    datasets: list[Dataset],
    retired: list[Model],
    accept: bool,
    contents: Contents,
) -> PurgePlan:
    deleted = [d for d in datasets if d.erased and d.job.status == "succeeded"]
    touched = [*(cut.dataset for cut in choice.cuts), *filter(choice.may_have_been_in, deleted)]
    with_weights = [model for model in retired if model.kept_versions]
    ledger = Ledger(session)

    demand = cache(choice.demand)

    def hold_the_rows(weights: list[Exposure]) -> bool:
        return any(ledger.falling_short(weights, demand))

    in_project = erasing.models_in(session, project_id, selectinload(Model.versions))
    # Weights may hold the rows by inheritance, or from before the rows were purged.
    others = [
        model
        for model in in_project
        if hold_the_rows(
            [
                e
                for v, e in zip(model.versions, ledger.versions(model.id), strict=False)
                if not v.erased
            ]
        )
    ]
    uploaded = (
        select(Model).filter_by(project_id=project_id).where(Model.checkpoint_id.is_not(None))
    )
    gone = session.scalars(uploaded.where(Model.erased.is_not(None))).all()
    others_gone = [model for model in gone if hold_the_rows(ledger.versions(model.id))]
    on_touched = populations.models_on(session, touched)
    models = list(dict.fromkeys([*on_touched, *with_weights, *others, *others_gone]))
    inits = (
        select(File)
        .filter_by(project_id=project_id, erased=None)
        .where(File.ancestors.is_not(None))
    )
    held_in = {
        file.id for file in session.scalars(inits) if hold_the_rows(ledger.get(file.ancestors))
    }
    for_people = select(Job).filter_by(project_id=project_id, kind=JobKind.PURGE, model_id=None)
    their_jobs = [*erasing.jobs_of(session, models), *session.scalars(for_people)]

    versions = [version for m in models for version in uploads.superseded(m.kept_versions, m)]
    former_heads = {jobs.maker_of(version.artifact) for version in versions}
    ended = [job for job in their_jobs if job.status not in OPEN and job.kind != JobKind.PURGE]
    outputs = [job for job in ended if job.erased is None or job.id in former_heads]
    followers = select(Job.seq, Job.id).where(erasing.followers_in(models), Job.erased.is_(None))
    sources = set[str]().union(*map(erasing.files_of, touched), *map(erasing.files_of, models))
    sources |= {job.request["checkpoint"] for job in ended if job.request.get("checkpoint")}
    people = choice.named if choice.concerned is None else choice.concerned

    def names_them(file: File) -> bool:
        names = contents.names_in(file, Digester.of(session, project_id))
        return bool(choice.requests and np.isin(people, names).any())

    found = uploads.find(
        session,
        project_id,
        sources | held_in,
        datasets,
        models,
        held_in,
        names_them,
        cleared=set[str]().union(*(erasing.files_of(d) for d in deleted if d not in touched)),
    )

    stored = erasing.baselines_in(session, project_id)
    keys = {m: baselines.model_key(m) for m in in_project}
    ours = {key: m for m, key in keys.items() if m in models}
    only_ours = ours.keys() - {key for m, key in keys.items() if m not in models}
    makers = {job.id for job in outputs}
    unfinished = [
        *(_unfinished(datasets, their_jobs) if choice.requests else []),
        *_still_at_work(models, their_jobs),
    ]
    blockers = [
        *(b for cut in choice.cuts for b in _not_forgotten(ledger, cut, models, accept)),
        *_inheriting(ledger, others, choice),
        *unfinished,
        *found.blockers,
    ]
    return PurgePlan(
        project_id=project_id,
        choice=choice,
        datasets=datasets,
        models=models,
        encoders=sorted(
            (model for model in keys if choice.requests and model.input.get("columns")),
            key=lambda model: model.seq,
        ),
        jobs=their_jobs,
        versions=versions,
        outputs=outputs,
        followers=[(seq, id) for seq, id in session.execute(followers)],
        baselines=[
            b for b in stored if b.model_key in only_ours or jobs.maker_of(b.artifact) in makers
        ],
        states=[state for model in models for state in _states_to_go(session, model, choice.cuts)],
        stages=[stage for stage in replay.stages_in(session, project_id) if hold_the_rows([stage])],
        pools=[
            (ours[fold.model_key], fold)
            for fold in stored
            if fold.model_key in ours and baselines.is_pool_model(fold)
        ],
        uploads=found,
        blockers=list({blocker.id: blocker for blocker in blockers}.values()),
        must_wait=bool(unfinished),
    )


def _states_to_go(session: Session, model: Model, cuts: list[DroppedRows]) -> Sequence[SavedState]:
    stored = states.of(session, model.id)
    if model.replaced_by:
        return stored
    return [s for c in cuts if c.dataset is model.dataset for s in states.holding(stored, c.drop)]


def _not_forgotten(
    ledger: Ledger, cut: DroppedRows, models: list[Model], accept_inconclusive: bool
) -> Iterator[Reason]:
    """Yields a blocker for a dataset left empty, and for each model that may hold the rows."""
    if not (cut.rows.train & ~cut.drop).any():
        yield Reason(id=cut.dataset.id, reason="It would have no training row left. Delete it.")
    for model in (m for m in models if m.dataset is cut.dataset and cut.trained_on.any()):
        if model.checkpoint_id and model.job.status in OPEN:
            reason = "It is being prepared, and was trained on the rows. Send it the request next."
            yield Reason(id=model.id, reason=reason)
        if not model.is_ready or model.replaced_by:
            continue
        held, doubtful = held_and_doubtful(ledger, model)
        if rows := int((cut.trained_on & held).sum()):
            reason = f"It has not forgotten {rows} of the rows. Send it the request, or delete it."
            yield Reason(id=model.id, reason=reason)
        elif (rows := int((cut.drop & doubtful).sum())) and not accept_inconclusive:
            reason = (
                f"Its removal of {rows} of the rows is inconclusive. See `accept_inconclusive`."
            )
            yield Reason(id=model.id, reason=reason)


def _inheriting(ledger: Ledger, models: list[Model], choice: Choice) -> Iterator[Reason]:
    """Yields a blocker for each model in use whose head has the rows from an ancestor."""
    for model in (model for model in models if not model.replaced_by):
        if holder := next(
            ledger.falling_short(ledger.ancestors(ledger.head(model)), choice.demand), None
        ):
            reason = (
                f"It descends from {name_of(holder)}, which holds the rows. Send it the request."
            )
            yield Reason(id=model.id, reason=reason)


def _unfinished(datasets: list[Dataset], their_jobs: list[Job]) -> Iterator[Reason]:
    """Yields a blocker for each dataset being prepared, and each job with finished parts.

    Any other open job starts again on the rewritten data.
    """
    for dataset in datasets:
        if dataset.job.status in OPEN:
            yield Reason(id=dataset.id, reason="It is being prepared. Wait until it is ready.")
    begun = {job.part_of for job in their_jobs if job.status == "succeeded"}
    for job in their_jobs:
        if job.id in begun and job.status in OPEN:
            yield Reason(id=job.id, reason="It is half done. Wait for it, or cancel it.")


def _still_at_work(models: list[Model], their_jobs: list[Job]) -> Iterator[Reason]:
    """Yields a blocker for each open job that needs a retired model's weights."""
    retired = {model.id for model in models if model.replaced_by}
    for job in their_jobs:
        if job.model_id in retired and job.status in OPEN and job.kind != JobKind.PURGE:
            yield Reason(
                id=job.id, reason="It works on a retired model. Wait for it, or cancel it."
            )
