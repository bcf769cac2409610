"""Reads the fingerprints that the ledger lacks: those of an `init`, and of old versions."""

from sqlalchemy.orm import Session

from unlearnd.core.deletions.scope import model_of
from unlearnd.core.models import fingerprints, trainers
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt, Interrupted, Publish
from unlearnd_worker.payloads.models import Fingerprint


def recognise(attempt: Attempt) -> None:
    """Has the child read what is unread of the job's model, and stores that at once."""
    with attempt.reading() as (session, job):
        model = model_of(session, job)
        unread = fingerprints.unread(session, attempt.store.artifacts, model)
    if not unread:
        return
    payload = Fingerprint(
        list(unread.values()), attempt.settings.max_unpacked_bytes, bool(trainers.name_in(model))
    )
    found = dict(zip(unread, attempt.compute(payload, list), strict=True))
    with attempt.store.database.write() as session:
        if not jobs.is_held(session, attempt.claim):
            raise Interrupted
        fingerprints.store(session, model_of(session, jobs.of(session, attempt.claim)), found)


def run(attempt: Attempt) -> Publish:
    """Handles the job that does only this."""
    recognise(attempt)

    def publish(session: Session, job: Job) -> None:
        fingerprints.link(session, model_of(session, job))

    return publish
