"""Shares the shards of `sisa` among free workers.

The job that needs the shards offers them as parts, and works through those that nobody claims. A
part only leaves saved states, so whatever becomes of it, the job computes what it does not find.
"""

import time
from dataclasses import replace

from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Unavailable, UnlearndError
from unlearnd.contracts.strategies import Adoption, Sisa
from unlearnd.data.arrays import pack
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.strategies.manifest import State, chain_of
from unlearnd.store import tombstones
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.handlers.strategies import SavedStates
from unlearnd_worker.payloads.strategies import TrainShards

_MOST_PARTS = 8
_SECONDS_A_PART = 5  # less work does not repay starting a process
_PAUSE_SECONDS = 0.05


def share_out(attempt: Attempt, spec: ModelSpec, saved: SavedStates) -> list[str]:
    """Trains the shards that have work to do on all free workers, if there is enough of it.

    Returns the names of those shards.
    """
    began, strategy = time.monotonic(), spec.recipe and spec.recipe.strategy
    if not isinstance(strategy, Sisa):
        return []
    shards, count = list(range(strategy.shards)), _MOST_PARTS
    if saved.adoption.adopted:
        costs = saved.seconds_to_repeat()
        shards = [shard for shard in shards if chain_of(shard) in costs]
        count = min(count, int(sum(costs.values()) / _SECONDS_A_PART))
    if (count := min(count, len(shards))) < 2:
        return []

    _offer(attempt, [shards[part::count] for part in range(count)], pack(saved.excluded))
    while True:
        attempt.begin("training")
        with attempt.store.database.write() as session:
            part = jobs.take_back_part(session, attempt.claim)
            own = part and part.request["shards"]
            if not own and not jobs.has_open_parts(session, attempt.claim):
                break
        if own:
            _train_own(attempt, spec, saved, own)
        else:
            time.sleep(_PAUSE_SECONDS)
    with attempt.store.database.read() as session:
        saved.reload(session)
    saved.seconds_on_parts = time.monotonic() - began
    return [chain_of(shard) for shard in shards]


def _offer(attempt: Attempt, parts: list[list[int]], excluded: bytes) -> None:
    claim = attempt.claim
    with attempt.store.database.write() as session:
        job = jobs.of(session, claim)
        if not jobs.is_held(session, claim):
            return
        jobs.cancel_parts(session, claim)  # those of an earlier attempt
        for shards in parts:
            jobs.enqueue(
                session,
                job.project_id,
                JobKind.SHARDS,
                model_id=job.model_id,
                part_of=job.id,
                request={"shards": shards, "attempt": claim.attempt},
                selection=excluded,
            )
    attempt.notify(JobKind.SHARDS.lane)


def _train(attempt: Attempt, spec: ModelSpec, saved: SavedStates, shards: list[int]) -> list[State]:
    payload = TrainShards(spec, saved.inputs(map(chain_of, shards)), shards, pack(saved.excluded))
    return attempt.compute(payload, list)


def _train_own(attempt: Attempt, spec: ModelSpec, saved: SavedStates, shards: list[int]) -> None:
    """Gives up sharing on an error. The job's own child meets it again, and may retrain plainly."""
    try:
        saved.add_own(_train(attempt, spec, saved, shards))
    except Unavailable:
        raise
    except UnlearndError:
        with attempt.store.database.write() as session:
            if jobs.is_held(session, attempt.claim):
                jobs.cancel_parts(session, attempt.claim)


def train_part(attempt: Attempt) -> Publish:
    """Trains some shards for another job, and adds their states while that job still waits."""
    with attempt.reading() as (session, job):
        owner = jobs.Claim(str(job.part_of), job.request["attempt"], job.kind)
        if not jobs.is_held(session, owner, lock=False):
            return lambda session, job: None
        context, shards = ModelContext(session, job, attempt), job.request["shards"]
        spec, saved = context.spec, SavedStates(context, context.selected, Adoption())
    change = replace(saved.store(_train(attempt, spec, saved, shards)), slots=None)

    def publish(session: Session, job: Job) -> None:
        if jobs.is_held(session, owner):
            change.apply(session, str(job.model_id))
        else:
            tombstones.add(session, [change.artifact])

    return publish
