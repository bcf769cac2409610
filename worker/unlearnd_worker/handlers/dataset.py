"""Prepares an uploaded dataset."""

from pathlib import Path

from unlearnd.contracts.datasets import DatasetRequest
from unlearnd.core.models import datasets
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store import catalog
from unlearnd.store.db.tables import File
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.payloads.datasets import DatasetPrepared, PrepareDataset


def prepare(attempt: Attempt) -> Publish:
    """Has the child prepare the dataset, and publishes its summary and digest."""
    with attempt.reading() as (session, job):
        request = DatasetRequest.model_validate(job.request)

        def path(file_id: str) -> Path:
            file = catalog.get(session, File, job.project_id, file_id)
            return catalog.upload_path(attempt.store.artifacts, file)

        payload = PrepareDataset(
            file=path(request.file),
            test_file=path(request.test_file) if request.test_file else None,
            request=request,
            max_unpacked_bytes=attempt.settings.max_unpacked_bytes,
        )
    prepared = attempt.compute(payload, DatasetPrepared)
    index = datasets.RowIndex.of(attempt.store, job, request, PreparedDataset(attempt.output))
    return lambda session, job: datasets.publish(
        session, job, prepared.summary, prepared.sha256, index
    )
