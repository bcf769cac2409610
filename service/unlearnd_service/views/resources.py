"""Converts files, datasets, models, jobs and baselines to API replies."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts import datasets, resources
from unlearnd.contracts.resources import JobStatus, Progress, Readiness
from unlearnd.core.erasure import erasing
from unlearnd.core.erasure.purge.plan import is_blocked
from unlearnd.core.ledger import first_audit, lineage, staleness
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.models import figures, recipe_checks, removed_classes, strategies, trainers
from unlearnd.core.models.anatomy import record_size
from unlearnd.core.models.baselines import is_pool_model
from unlearnd.store.db import tables
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.views import reply_of

_READINESS: dict[JobStatus, Readiness] = {
    "queued": "preparing",
    "running": "preparing",
    "succeeded": "ready",
    "failed": "rejected",
    "cancelled": "rejected",
}


def _readiness(job: tables.Job) -> tables.Json:
    """Returns the fields of a dataset's or a model's reply that tell how its job went."""
    cancelled = job.status == "cancelled"
    error = f"{job.error or 'Its job was cancelled.'} Add it again." if cancelled else job.error
    return {"status": _READINESS[job.status], "error": error, "cancelled": cancelled}


def file(
    session: Session,
    row: tables.File,
    users: Sequence[tables.Dataset | tables.Model | tables.Job] | None = None,
) -> resources.File:
    """Returns a file's reply. What uses it is looked up, unless it is given."""
    if users is None:
        users = erasing.users_of_files(session, row.project_id)[row.id]
    used_by = [
        resources.FileUse(id=user.id, name=None, status=user.status)
        if isinstance(user, tables.Job)
        else resources.FileUse(id=user.id, name=user.name, status=_READINESS[user.job.status])
        for user in users
    ]
    return reply_of(resources.File, row, used_by=used_by)


def dataset(_: Session, row: tables.Dataset) -> datasets.Dataset:
    """Returns a dataset's reply, with its summary once it is prepared."""
    shown = {k: v for k, v in (row.summary or {}).items() if k in datasets.Dataset.model_fields}
    shown["warnings"] = [*shown.get("warnings", []), *(row.warnings or [])]
    return reply_of(datasets.Dataset, row, **_readiness(row.job), **shown)


def version(session: Session, row: tables.Version) -> resources.Version:
    """Returns a version's reply."""
    return reply_of(
        resources.Version,
        row,
        version=row.number,
        **figures.in_reply(row.accuracy),
        metrics=figures.metrics(row.accuracy),
        purged=row.erased is not None,
        parents=_parents(session, row),
        fitted_strategy=(row.strategy or {}).get("fitted"),
        removed_classes=removed_classes.of_version(session, row),
    )


def _parents(session: Session, row: tables.Version) -> list[resources.Parent]:
    ledger = Ledger(session)
    own = session.scalar(
        select(tables.Exposure).filter_by(model_id=row.model_id, version=row.number)
    )
    if own is None:
        return []
    from_init = ledger.file(own.init).ancestors if own.init and own.origin != "unlearned" else None
    return [
        resources.Parent(
            model=each.model_id,
            version=each.version or session.get_one(tables.Exposure, each.replays).version,
            replayed=each.version is None,
        )
        for each in ledger.get(list(dict.fromkeys([*own.parents, *(from_init or ())])))
    ]


def model(session: Session, row: tables.Model) -> resources.Model:
    """Returns a model's reply, with its first and latest versions and its pending rows."""
    shown = lineage.first_and_latest(session, row.id, resources.MOST_VERSIONS_SHOWN)
    versions = [version(session, each) for each in shown]
    check = recipe_checks.of(session, row)
    return reply_of(
        resources.Model,
        row,
        recipe_check=check,
        **_readiness(row.job),
        accuracy=versions[-1].accuracy if versions else None,
        rmse=versions[-1].rmse if versions else None,
        head=versions[-1].version if versions else None,
        versions=versions,
        pending_rows=lineage.pending_rows(session, row),
        estimate=strategies.usual_estimate(session, row),
        record_bytes=size.bytes if (size := record_size(session, row)) else None,
        warnings=[
            *row.warnings,
            *first_audit.warnings_for(session, row),
            *_untaken(session, row.job),
            *recipe_checks.warnings_for(check),
        ],
    )


def _untaken(session: Session, row: tables.Job) -> list[str]:
    """Returns a warning if no worker can take a queued job."""
    if row.status != "queued" or (trainer := trainers.awaited_by(session, row)) is None:
        return []
    return [
        f"No worker can take this job, since none that is running has the trainer {trainer!r} for "
        "this project. It waits until one starts with that trainer in UNLEARND_TRAINERS."
    ]


def _progress(row: tables.Job) -> Progress:
    if row.status == "succeeded":
        return Progress(stage="done", fraction=1)
    if row.status == "running":
        return Progress(**row.progress) if row.progress else Progress(stage="starting", fraction=0)
    return Progress(stage=row.status, fraction=0)


def _state_of(session: Session, row: tables.Job) -> tuple[JobStatus, Progress, datetime | None]:
    """Returns a job's status, progress and start. A job with parts shows theirs, combined.

    A request in a batch shows the progress of its leader.
    """
    status, progress, started_at = row.status, _progress(row), row.started_at
    if row.status == "running" and row.batch_id not in (None, row.id):
        progress = _progress(session.scalars(select(tables.Job).filter_by(id=row.batch_id)).one())
    # A job with parts waits in the queue while they work.
    if row.status == "queued" and row.deletion is None:
        parts = session.scalars(select(tables.Job).filter_by(part_of=row.id)).all()
        if starts := [part.started_at for part in parts if part.started_at]:
            done = sum(1 if p.stage == "evaluating" else p.fraction for p in map(_progress, parts))
            status, started_at = "running", min(starts)
            stage = "comparing" if row.kind == JobKind.EXPERIMENT else "training"
            progress = Progress(stage=stage, fraction=done / len(parts))
    if _untaken(session, row):
        progress = Progress(stage="waiting for a worker with its trainer", fraction=0)
    return status, progress, started_at


def job(session: Session, row: tables.Job) -> resources.Job:
    """Returns a job's reply."""
    status, progress, started_at = _state_of(session, row)
    superseded_by, warnings = staleness.of_job(session, row)
    is_purge = row.kind == JobKind.PURGE
    has_rule = row.kind in (JobKind.UNLEARN, JobKind.AUDIT)
    return reply_of(
        resources.Job,
        row,
        status=status,
        progress=progress,
        deletion=row.deletion.state if row.deletion else None,
        not_found=row.matches["not_found"] if has_rule and row.matches else 0,
        dry_run=is_purge and row.request.get("dry_run", False),
        blocked=is_purge and (is_blocked(row) or bool((row.report or {}).get("blockers"))),
        superseded_by=superseded_by,
        warnings=warnings + _untaken(session, row),
        log=None,
        started_at=started_at,
    )


def job_with_log(session: Session, row: tables.Job) -> resources.Job:
    """Returns a job's reply with the log of its run, or of a part: a failed one, or the last."""
    table = tables.Job
    own = (table.id == (row.batch_id or row.id)) | (table.part_of == row.id)
    logs = select(table.log).where(own, table.log.is_not(None))
    first = logs.order_by(table.status != "failed", table.seq.desc()).limit(1)
    return job(session, row).model_copy(update={"log": session.scalar(first)})


def baseline(_: Session, row: tables.Baseline) -> resources.Baseline:
    """Returns a baseline's reply."""
    source: Literal["registered", "trained"] = "registered" if row.seed is None else "trained"
    return reply_of(
        resources.Baseline,
        row,
        source="pool" if is_pool_model(row) else source,
        **figures.in_reply(row.accuracy),
    )


def queued_job(session: Session, row: tables.Job) -> resources.QueuedJob:
    """Returns what the operator sees of an open job."""
    status, progress, started_at = _state_of(session, row)
    return reply_of(
        resources.QueuedJob,
        row,
        project_name=session.scalars(
            select(tables.Project.name).filter_by(id=row.project_id)
        ).one(),
        status=status,
        progress=progress,
        started_at=started_at,
    )
