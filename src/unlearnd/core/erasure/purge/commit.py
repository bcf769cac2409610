"""Applies a purge to the database, in one transaction.

Before it, nothing has changed. After it, no row refers to the old files, and their tombstones get
them destroyed even after a crash.
"""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.erasure import erasing
from unlearnd.core.erasure.purge import trainer_jobs
from unlearnd.core.erasure.purge.categories import CleanedInput
from unlearnd.core.erasure.purge.names import occurring, redacted
from unlearnd.core.erasure.purge.plan import PurgePlan
from unlearnd.core.erasure.purge.renumbering import Renumbering
from unlearnd.core.erasure.purge.rows import DroppedRows
from unlearnd.core.identity.digests import RowDigests
from unlearnd.core.ledger import exclusions
from unlearnd.core.models import baselines, replay, states
from unlearnd.store import tombstones
from unlearnd.store.artifacts.base import CHECKPOINT_PREFIX, Artifacts
from unlearnd.store.db.tables import (
    OPEN,
    Baseline,
    Dataset,
    File,
    Job,
    Json,
    Model,
    new_id,
)
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind


@dataclass(frozen=True)
class StoredArtifact:
    """An artifact's key, with the digest of its content."""

    artifact: str
    sha256: str


@dataclass(frozen=True)
class Rewritten:
    """A dataset without its purged rows, and what goes with it."""

    dataset: StoredArtifact
    summary: Json
    folds: dict[str, StoredArtifact]
    """Each pool fold's rewritten scores, by baseline id."""
    purged_digests: bytes
    purged_owners: bytes
    words: set[str]
    renumbering: Renumbering


def commit(
    session: Session,
    artifacts: Artifacts,
    plan: PurgePlan,
    rewritten: dict[str, Rewritten],
    inputs: dict[str, CleanedInput],
) -> None:
    """Tombstones what the plan destroys, switches to the rewritten datasets, and redacts texts."""
    _destroy(session, artifacts, plan)
    trainer_jobs.clear(session, plan)
    for model in (model for model in plan.encoders if model.id in inputs):
        _clean_input(session, plan, model, inputs[model.id])
    with session.no_autoflush:  # no query here depends on these changes, and one flush is quicker
        for cut in plan.choice.cuts:
            rewritten[cut.dataset.id].renumbering.apply(session, plan.models_on(cut))
    for cut in plan.choice.cuts:
        _switch(session, plan, cut, rewritten[cut.dataset.id])
    for dataset in (cut.dataset for cut in plan.choice.cuts if cut.dataset.warnings):
        dataset.warnings = exclusions.dataset_warnings(session, dataset)
    _withhold(session, plan, {word for one in rewritten.values() for word in one.words})


def _destroy(session: Session, artifacts: Artifacts, plan: PurgePlan) -> None:
    # What was given up earlier, and is still there, may hold the rows too.
    things: list[Dataset | Model] = [*plan.datasets, *plan.models]
    ids = {id for t in things for id in (t.id, t.job_id, *erasing.files_of(t))}
    ids |= {id for job in plan.jobs for id in (job.id, job.request.get("checkpoint")) if id}
    tombstones.add(session, tombstones.open_keys_of(session, ids))
    for file in plan.uploads.files:
        erasing.erase_file(session, file, "purged")
    for version in plan.versions:
        erasing.erase_version(version, "purged")
    for baseline in plan.baselines:
        erasing.erase_baseline(session, baseline)
    states.discard(session, plan.states)
    replay.discard(session, plan.stages)
    for model in plan.models:
        states.discard_strays(session, artifacts, model.id)
    heads = {jobs.maker_of(v.artifact) for model in plan.models for v in model.kept_versions}
    for job in plan.outputs:
        if job.id not in heads:
            erasing.erase_output(session, job, job.erased or "purged")
            continue
        extras = [
            n for n in artifacts.names(str(job.artifact)) if not n.startswith(CHECKPOINT_PREFIX)
        ]
        tombstones.add(session, [f"{job.artifact}/{name}" for name in extras])
        tombstones.add(session, jobs.unpublished_attempts(job))
        job.erased = "purged"
    erasing.erase_followers(session, plan.models, "purged")
    for job in plan.jobs:
        if job.kind == JobKind.PURGE and job.status not in OPEN:
            tombstones.add(session, jobs.unpublished_attempts(job))
    session.flush()


def _clean_input(session: Session, plan: PurgePlan, model: Model, cleaned: CleanedInput) -> None:
    """Changes a model's `input`. Its baselines stay valid unless its dataset loses rows."""
    former_key = baselines.model_key(model)
    model.input = cleaned.input
    model.warnings = [redacted(warning, cleaned.lost) for warning in model.warnings]
    jobs.start_over(session, [model.job])  # it would publish the `input` that it has read
    erasing.withhold_texts(model.job)
    for job in erasing.jobs_of(session, [model]):
        job.error = job.error and redacted(job.error, cleaned.lost)
    if any(cut.dataset is model.dataset for cut in plan.choice.cuts):
        return
    own, key = select(Baseline).filter_by(project_id=plan.project_id), baselines.model_key(model)
    taken = {(b.forget_key, b.origin) for b in session.scalars(own.filter_by(model_key=key))}
    for baseline in session.scalars(own.filter_by(model_key=former_key)).all():
        if (baseline.forget_key, baseline.origin) in taken:
            erasing.erase_baseline(session, baseline)
        else:
            baseline.model_key = key


def _switch(session: Session, plan: PurgePlan, cut: DroppedRows, new: Rewritten) -> None:
    dataset = cut.dataset
    tombstones.add(session, [jobs.folder_of(dataset.job), str(dataset.job.artifact)])
    dataset.job.artifact, dataset.sha256 = new.dataset.artifact, new.dataset.sha256
    cut.rows.retire(cut.drop)
    dataset.summary = new.summary
    dataset.row_digests = dataset.row_digests and RowDigests(dataset.row_digests).without(cut.drop)
    dataset.purged_rows += int(cut.trained_on.sum())
    dataset.purged_digests = (dataset.purged_digests or b"") + new.purged_digests
    dataset.purged_owners = (dataset.purged_owners or b"") + new.purged_owners
    erasing.withhold_texts(dataset.job)
    for model, fold in plan.pools:
        if model.dataset is dataset:
            _keep_fold(session, model, fold, new.folds[fold.id])


def _keep_fold(session: Session, model: Model, fold: Baseline, scores: StoredArtifact) -> None:
    identity = {
        "project_id": fold.project_id,
        "model_key": baselines.model_key(model),
        "forget_key": fold.forget_key,
        "origin": fold.origin,
    }
    if session.scalar(select(Baseline).filter_by(**identity)) is not None:
        tombstones.add(session, [scores.artifact])
        return
    session.add(
        Baseline(
            **identity,
            id=new_id("baseline"),
            recipe_key=fold.recipe_key,
            seed=fold.seed,
            cumulative_rows=fold.cumulative_rows,
            artifact=scores.artifact,
            sha256=scores.sha256,
            accuracy=fold.accuracy,
            seconds=fold.seconds,
        )
    )


def _withhold(session: Session, plan: PurgePlan, words: set[str]) -> None:
    rejected = (
        [d for d in plan.datasets if d.job.status == "failed"] if plan.choice.requests else []
    )
    for job in (*plan.jobs, *(dataset.job for dataset in (*rejected, *plan.uploads.rejected))):
        erasing.withhold_texts(job)
    files = session.scalars(select(File).filter_by(project_id=plan.project_id, erased=None))
    named: list[Dataset | Model | File] = [*plan.datasets, *plan.uploads.rejected, *plan.models]
    named += files
    warnings = [warning for model in plan.models for warning in model.warnings]
    found = occurring(words, [*(thing.name for thing in named), *warnings])
    for thing in named:
        thing.name = redacted(thing.name, found)
    for model in plan.models:
        model.warnings = [redacted(warning, found) for warning in model.warnings]
    # Some other file that could not be read may have named the same people.
    failed = select(Dataset).filter_by(project_id=plan.project_id).join(Dataset.job)
    for dataset in session.scalars(failed.where(Job.error.is_not(None))):
        dataset.job.error, dataset.job.request = redacted(str(dataset.job.error), words), {}
