"""Prepares an uploaded dataset."""

from pathlib import Path

from sqlalchemy import update
from sqlalchemy.orm import Session

from unlearnd.contracts.datasets import DatasetRequest
from unlearnd.store import catalog
from unlearnd.store.db.tables import Dataset, File, Job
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

    def publish(session: Session, job: Job) -> None:
        values = {"summary": prepared.summary.model_dump(), "sha256": prepared.sha256}
        session.execute(update(Dataset).filter_by(job_id=job.id).values(values))

    return publish
