"""Validates and queues the training of baselines and reference pools."""

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.requests import BaselinesRequest
from unlearnd.core.access import ProjectAccess, Transaction
from unlearnd.core.deletions.admission import admit_rule
from unlearnd.core.deletions.intake import without_rule
from unlearnd.core.deletions.suitability import refuse_if_opaque
from unlearnd.core.models import trainers
from unlearnd.core.models.recipes import require_training
from unlearnd.core.models.retirement import refuse_if_retired
from unlearnd.data.arrays import Mask, pack
from unlearnd.data.holdout import folds
from unlearnd.store import catalog
from unlearnd.store.db.tables import File, Job, Model, new_id
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind


def admit_baselines(access: ProjectAccess, request: BaselinesRequest) -> list[Mask]:
    """Validates a baselines request, and returns the rows that each model must not have seen."""
    with access.read() as transaction:
        model = transaction.get_ready(Model, request.model)
        refuse_if_retired(model)
        refuse_if_opaque(model, "A baseline")
        if request.checkpoint:
            transaction.get(File, request.checkpoint)
        else:
            require_training(model)
    count = request.count or 1
    if request.forget is not None:
        return [admit_rule(access, request).selection.rows] * count
    dataset = catalog.open_row_table(access.store.artifacts, model.dataset)
    fold_of_row = folds(dataset.subject_codes, count)
    if len(np.unique(fold_of_row[dataset.train])) < count:
        raise InvalidInput(
            f"The training rows have too few subjects for {count} folds. Lower `count`."
        )
    return [fold_of_row == fold for fold in range(count)]


def submit_baselines(
    transaction: Transaction, request: BaselinesRequest, left_out: list[Mask]
) -> Job:
    """Queues a part for each model, and the job that waits for them."""
    pool_size = request.count if request.forget is None else None
    jobs.lock_queue(transaction.session, request.model)
    trainer = trainers.name_in(transaction.get(Model, request.model))
    job_id = new_id("job")
    for part, rows in enumerate(left_out):
        transaction.enqueue(
            JobKind.BASELINE,
            model_id=request.model,
            part_of=job_id,
            request={"part": part, "checkpoint": request.checkpoint, "pool_size": pool_size},
            selection=pack(rows),
            trainer=None if request.checkpoint else trainer,
        )
    body = without_rule(request.model_dump(mode="json"))
    job = transaction.enqueue(JobKind.BASELINES, id=job_id, model_id=request.model, request=body)
    transaction.record("baselines.requested", job, model=request.model)
    return job
