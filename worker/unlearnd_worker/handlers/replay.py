"""Trains the stages that a model's start needs, one after the other."""

from dataclasses import replace

from unlearnd.contracts.strategies import Plain
from unlearnd.core.deletions.scope import model_of
from unlearnd.core.ledger import recording
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.models import replay, strategies
from unlearnd.data.arrays import pack
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import CHECKPOINT_PREFIX, remove
from unlearnd.store.db.tables import Exposure, new_id
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt, Interrupted
from unlearnd_worker.handlers import trainers
from unlearnd_worker.handlers.model_spec import model_spec
from unlearnd_worker.payloads.models import PrepareModel
from unlearnd_worker.payloads.strategies import StrategyInputs


def replay_stages(attempt: Attempt) -> None:
    """Replays stages until the job's model has a start, or none can be had."""
    while _replay_next(attempt):
        pass


def _replay_next(attempt: Attempt) -> bool:
    with attempt.reading() as (session, job):
        ledger = Ledger(session)
        demand = attempt.excluded.demand(ledger)
        step = replay.start_of(ledger, model_of(session, job), demand)
        if not isinstance(step, replay.Replay):
            return False
        model = step.original.model
        start = replay.start_of(ledger, model, demand)
        assert isinstance(start, recording.Start)
        without = replay.left_out(ledger, step.original, demand)
        spec = model_spec(session, model, attempt, start)
        seed, key = strategies.seeds_of(session, model)
        payload = PrepareModel(spec, None, seed, [pack(without)])
        if spec.recipe and not isinstance(spec.recipe.strategy, Plain):
            adoption = strategies.adoption_of(session, model)
            given = StrategyInputs(seed, key, [], adoption, may_fit=False)
            payload = replace(payload, strategy=given)
        stage, levels = recording.trained(
            ledger.rows(model.dataset), without, strategies.level_of_training(model), start
        )
    weights = trainers.prepare(attempt, model, payload).weights
    stage.tensors = weights.tensors
    stage.trainer = weights.trainer.model_dump() if weights.trainer else None
    stage.replays = step.original.seq
    stage.artifact = f"stages/{job.id}-{attempt.claim.attempt}/{new_id('stage')}"
    _store(attempt, stage.artifact, model.id)
    with attempt.store.database.write() as session:
        catalog.hold(session, model.project_id)
        now = session.get_one(Exposure, step.original.seq).model
        is_current = now.is_ready and now.dataset.job.artifact == model.dataset.job.artifact
        if is_current := is_current and jobs.is_held(session, attempt.claim):
            recording.store(Ledger(session), now, job.id, stage, levels)
        else:
            replay.discard(session, [stage])
    if not is_current:  # a purge or a deletion came between
        raise Interrupted
    return True


def _store(attempt: Attempt, artifact: str, model_id: str) -> None:
    """Stores the checkpoint that the child wrote, and empties the output folder for the next."""
    with attempt.store.artifacts.scratch() as folder:
        for path in list(attempt.output.iterdir()):
            if path.name.startswith(CHECKPOINT_PREFIX):
                path.rename(folder / path.name)
            else:
                remove(path)
        attempt.store.artifacts.put(artifact, folder, model_id=model_id)
