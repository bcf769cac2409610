"""Claims a job, runs its handler, and publishes the result in one fenced transaction."""

import logging
import threading
from dataclasses import replace

from sqlalchemy.exc import OperationalError

from unlearnd.settings import Settings
from unlearnd.store import Store, audit_log, jobs
from unlearnd.store.tables import Lane
from unlearnd_worker.attempt import Attempt, ChildDied, Interrupted, Publish
from unlearnd_worker.child import refusal
from unlearnd_worker.handlers import HANDLERS

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, store: Store, settings: Settings, name: str) -> None:
        self._store, self._settings, self._name = store, settings, name
        self.stopping = threading.Event()
        """Once set, running jobs are handed back and no others are claimed."""

    def run_next(self, lane: Lane) -> bool:
        """Runs the oldest job that may start, and says whether there was one."""
        if self.stopping.is_set():
            return False
        with self._store.database.write() as session:
            claim = jobs.claim_next(session, lane, self._name, self._settings.lease_seconds)
        if claim is None:
            return False
        log.info("job %s: attempt %d starts", claim.job_id, claim.attempt)
        try:
            self._run(claim)
        except OperationalError:
            raise  # not the job's fault: its lease runs out, and it is tried again
        except Exception as error:
            self._record_ending(claim, error)
        self._discard_unpublished(claim)
        return True

    def _run(self, claim: jobs.Claim) -> None:
        with self._store.artifacts.scratch() as output:
            attempt = Attempt(self._store, self._settings, claim, output, self.stopping)
            with attempt.leased():
                publish = HANDLERS[claim.kind](attempt)
                self._store.artifacts.put(claim.artifact, output)
                self._publish(claim, publish)

    def _publish(self, claim: jobs.Claim, publish: Publish) -> None:
        with self._store.database.write() as session:
            if job := jobs.succeed(session, claim):
                publish(session, job)
                details = {"verdict": job.verdict, "version": job.version}
                audit_log.record(session, audit_log.SERVICE, "job.succeeded", job, **details)

    def _record_ending(self, claim: jobs.Claim, error: Exception) -> None:
        with self._store.database.write() as session:
            if isinstance(error, Interrupted):
                jobs.hand_back(session, claim)
            elif isinstance(error, ChildDied):
                jobs.crashed(session, claim, str(error))
            else:
                refused = refusal(error)
                if refused.trace:
                    log.error("job %s met an error\n%s", claim.job_id, refused.trace)
                jobs.fail(session, claim, refused.reason)

    def _discard_unpublished(self, claim: jobs.Claim) -> None:
        """Removes what this attempt and dead ones before it wrote in vain."""
        with self._store.database.read() as session:
            job = jobs.of(session, claim)
        log.info("job %s: %s after attempt %d", job.id, job.status, claim.attempt)
        for attempt in range(1, claim.attempt + 1):
            if (written := replace(claim, attempt=attempt).artifact) != job.artifact:
                self._store.artifacts.delete(written)
