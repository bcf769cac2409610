"""Ties a new dataset or model to the deletion requests that were made on the same data."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from unlearnd.data.arrays import pack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store import catalog, family
from unlearnd.store.marks import Marker
from unlearnd.store.tables import Dataset, Job
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers import dataset, model
from unlearnd_worker.handlers.context import model_of


def prepare_dataset(attempt: Attempt) -> Publish:
    publish_dataset = dataset.prepare(attempt)
    prepared = PreparedDataset(attempt.output)
    train, marks = pack(prepared.train), {}
    with attempt.reading() as (session, job):
        own = session.scalars(select(Dataset).filter_by(job_id=job.id)).one()
        marker = Marker.of(session, job.project_id)
        members = family.datasets_of(session, own)
        unmarked = [member for member in members if member.is_ready and member.row_marks is None]
    if own.follows:
        marks[own.id] = marker.of_rows(prepared)
        # No purge can rewrite these meanwhile: a follower that is being prepared blocks it.
        for member in unmarked:
            table = catalog.open_row_table(attempt.store.artifacts, member)
            marks[member.id] = marker.of_rows(table)

    def publish(session: Session, job: Job) -> None:
        publish_dataset(session, job)
        session.execute(update(Dataset).filter_by(id=own.id).values(train=train))
        for id, row_marks in marks.items():
            session.execute(
                update(Dataset).filter_by(id=id, erased=None).values(row_marks=row_marks)
            )

    return publish


def prepare_model(attempt: Attempt) -> Publish:
    publish_model = model.prepare(attempt)

    def publish(session: Session, job: Job) -> None:
        publish_model(session, job)
        made = model_of(session, job)
        made.warnings = [*made.warnings, *family.warnings_for(session, made)]

    return publish
