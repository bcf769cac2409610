"""Handles baselines and reference pools. Each model is its own job, so workers share the work."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.base import FIRST_POOL_SEED, FIRST_RESERVED_SEED
from unlearnd.contracts.errors import InvalidInput, UnlearndError
from unlearnd.core.models import baselines
from unlearnd.store.db.tables import Job
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers import trainers
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.payloads.deletions import MakeBaseline


def nothing(session: Session, job: Job) -> None:
    """Publishes nothing, for a job that has no result to store in the database."""


def make_one(attempt: Attempt) -> Publish:
    """Trains or registers one baseline or pool fold. A stored one is not trained again."""
    with attempt.reading() as (session, job):
        context = ModelContext(session, job, attempt)
        model, checkpoint = context.model, job.request["checkpoint"]
        pool_size = job.request["pool_size"]
        seed = (FIRST_POOL_SEED if pool_size else FIRST_RESERVED_SEED) + job.request["part"]
        key = (
            baselines.pool_key(pool_size) if pool_size else baselines.forget_key(context.cumulative)
        )
        stored = baselines.baselines_of(model).filter_by(forget_key=key, seed=seed)
        if not checkpoint and session.scalar(stored):
            return nothing
        source = context.upload(checkpoint) if checkpoint else seed
        fold = job.selection if pool_size else None
        payload = MakeBaseline(context.spec, context.requests, source, fold)
        cumulative_rows = int(context.cumulative.sum())
        own_digests = {version.sha256 for version in model.versions}
    made = trainers.make_baseline(attempt, model, payload, context.partition.excluded)
    if checkpoint and made.sha256 in own_digests:
        raise InvalidInput(
            "This checkpoint is a version of the model itself. A baseline must be trained anew, "
            "without the rows."
        )

    def publish(session: Session, job: Job) -> None:
        assert job.artifact is not None
        baselines.keep(
            session, model, made, job.artifact, key, cumulative_rows, None if checkpoint else seed
        )

    return publish


def collect(attempt: Attempt) -> Publish:
    """Ends a baselines request, and fails it if one of its parts failed.

    It is queued behind its parts, so they have all ended when it runs.
    """
    with attempt.reading() as (session, job):
        error = session.scalar(select(Job.error).filter_by(part_of=job.id, status="failed"))
    if error:
        raise UnlearndError(error)
    return nothing
