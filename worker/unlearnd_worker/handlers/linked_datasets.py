"""Ties a new dataset or model to the deletion requests that were made on the same data."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from unlearnd.core.identity import linked_datasets, populations
from unlearnd.core.identity.digests import Digester, RowDigests, ids_are_positions
from unlearnd.core.ledger import exclusions
from unlearnd.data.arrays import pack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store import catalog
from unlearnd.store.db.tables import Dataset, Job
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers import dataset, model
from unlearnd_worker.handlers.context import model_of


def prepare_dataset(attempt: Attempt) -> Publish:
    """Prepares a dataset, with the digests that tie it to earlier requests and linked datasets."""
    publish_dataset = dataset.prepare(attempt)
    prepared = PreparedDataset(attempt.output)
    with attempt.reading() as (session, job):
        own = session.scalars(select(Dataset).filter_by(job_id=job.id)).one()
        searched = job.request["subject"] if job.request.get("subject_pattern") else None
        digester = Digester.of(session, job.project_id)
        # No purge can rewrite the followed dataset meanwhile: this open job blocks purges.
        followed = session.scalar(select(Dataset).filter_by(id=own.follows))
        earlier_digests = followed.row_marks if followed else None
    numbering, digests, new_digests = own.id if ids_are_positions(prepared) else None, None, None
    if followed:
        if earlier_digests is None:
            table = catalog.open_row_table(attempt.store.artifacts, followed)
            earlier_digests = new_digests = digester.of_rows(table)
        digests = digester.of_rows(prepared)
        kept = RowDigests(digests).keeps_ids_of(RowDigests(earlier_digests))
        # If the datasets share no row, a position is assumed to mean the same row in both.
        if kept or (kept is None and numbering and followed.numbering):
            numbering = followed.numbering
    values = {"train": pack(prepared.train), "numbering": numbering, "row_marks": digests}
    values["subject_marks"] = subjects = digester.of_subjects(prepared)
    default = (followed and followed.population) or populations.default_for(prepared, searched)

    def publish(session: Session, job: Job) -> None:
        publish_dataset(session, job)
        session.execute(update(Dataset).filter_by(id=own.id).values(values))
        if new_digests:
            session.execute(update(Dataset).filter_by(id=own.follows).values(row_marks=new_digests))
        ready = session.get_one(Dataset, own.seq, populate_existing=True)
        named, ready.population = ready.population, None
        if subjects:
            populations.assign(session, ready, named or default)
            ready.warnings = exclusions.dataset_warnings(session, ready)

    return publish


def prepare_model(attempt: Attempt) -> Publish:
    """Prepares a model, and adds warnings about earlier deletions on its data."""
    publish_model = model.prepare(attempt)

    def publish(session: Session, job: Job) -> None:
        publish_model(session, job)
        made = model_of(session, job)
        made.warnings = [
            *made.warnings,
            *linked_datasets.warnings_for(session, made),
            *exclusions.model_warnings(session, made),
        ]

    return publish
