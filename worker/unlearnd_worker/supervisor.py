"""Claims a job, runs its handler, and publishes the result in one fenced transaction."""

import logging
import threading
import time
from collections.abc import Callable
from functools import lru_cache

from sqlalchemy.exc import IntegrityError

from unlearnd import logs
from unlearnd.contracts.errors import Unavailable
from unlearnd.core.evidence import certificates, signing
from unlearnd.core.models import states
from unlearnd.core.requests import advancing
from unlearnd.engine.models.memo import Memo
from unlearnd.proof.statement import Statement
from unlearnd.settings import Settings
from unlearnd.store import Store
from unlearnd.store.db import webhooks
from unlearnd.store.db.tables import Job, Lane
from unlearnd.store.queue import batches, jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_worker.attempt import Attempt, ChildDied, Interrupted, Publish
from unlearnd_worker.child import refusal
from unlearnd_worker.handlers import HANDLERS

log = logging.getLogger(__name__)

_RETRY_SECONDS = 600  # how long finished work waits for the database or the store
_MODELS_IN_MIND = 256
_PORTION = 50  # jobs written at a time, since PostgreSQL ends a transaction that falls silent


class Supervisor:
    """Takes jobs from claim to published result, on behalf of one named worker."""

    def __init__(
        self, store: Store, settings: Settings, name: str, notify: jobs.Notify = lambda lane: None
    ) -> None:
        self._store, self._settings, self._name, self._notify = store, settings, name, notify
        self._store_in_doubt = False
        self._advancing = threading.Lock()  # two lanes would fill each other's pauses
        self._memo_of: Callable[[str], Memo] = lru_cache(_MODELS_IN_MIND)(lambda model_id: {})
        self.stopping = threading.Event()
        """Once set, running jobs are handed back and no others are claimed."""

    def run_next(self, lane: Lane) -> bool:
        """Runs the job whose turn it is, and says whether there was one."""
        if self.stopping.is_set():
            return False
        if self._store_in_doubt:
            self._store.artifacts.check()
            self._store_in_doubt = False
        with self._advancing:
            self._advance_requests()
        with self._store.database.write() as session:
            claim = jobs.claim_next(
                session,
                lane,
                self._name,
                self._settings.lease_seconds,
                self._settings.trainer_entries,
            )
        if claim is None:
            return False
        log.info("job %s: attempt %d starts", claim.job_id, claim.attempt, extra=_fields(claim))
        try:
            self._run(claim, lane)
        except Exception as error:
            self._with_retries(self._record_ending, claim, error)
            if isinstance(error, Unavailable):
                self._store_in_doubt = True
                raise
        self._clean_up(claim)
        return True

    def _advance_requests(self) -> None:
        """Moves people's requests on. Workers do that, since only they may have the signing key."""
        with self._store.database.read() as session:
            projects = advancing.projects_due(session)
        for project_id in projects:
            try:
                key = signing.signer(self._store, self._settings.signing_key_file)
                for lane in advancing.advance(self._store, project_id, key):
                    self._notify(lane)
            except Unavailable as error:
                log.warning("%s", logs.outage(error))
            except Exception:  # one project's requests must not stop all jobs
                log.exception("the requests of %s could not be advanced", project_id)

    def _run(self, claim: jobs.Claim, lane: Lane) -> None:
        # The device is for one job at a time, and both lanes may be running.
        device = self._settings.device if lane == "compute" else "cpu"
        artifacts = self._store.artifacts
        with artifacts.scratch() as output, artifacts.joining(claim.scratch_prefix):
            attempt = Attempt(
                self._store, self._settings, claim, output, device, self.stopping, self._notify
            )
            with attempt.reading() as (_, job):
                attempt.memo = self._memo_of(job.model_id) if job.model_id else {}
            with attempt.leased():
                publish = HANDLERS[JobKind(claim.kind)](attempt)
                self._with_retries(attempt.store_output)
                try:
                    self._with_retries(self._publish, claim, publish)
                except IntegrityError:  # another job stored the same baseline at the same moment
                    self._publish(claim, publish)

    def _with_retries(self, step: Callable[..., None], *arguments: object) -> None:
        """Runs a step, and retries it while the database or the store is unavailable.

        Retrying is safe: the fence stops a step whose commit succeeded without an acknowledgement.
        """
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                return step(*arguments)
            except Unavailable as error:
                log.warning("%s", logs.outage(error))
                if time.monotonic() > deadline or self.stopping.wait(1):
                    raise

    def _publish(self, claim: jobs.Claim, publish: Publish) -> None:
        certified = JobKind(claim.kind).certified
        key = signing.signer(self._store, self._settings.signing_key_file) if certified else None
        with self._store.database.write() as session:
            if (job := jobs.succeed(session, claim)) is None:
                return
            members = batches.members(session, job)
            statements: dict[str, Statement | None] = {}
            for some in _portions(members):
                statements |= {member.id: publish(session, member) for member in some}
                session.flush()
            webhooks.jobs_finished(session, members)
            for some in _portions(members):
                certificates.certify(session, some, statements, key)

    def _record_ending(self, claim: jobs.Claim, error: Exception) -> None:
        with self._store.database.write() as session:
            if isinstance(error, Interrupted | Unavailable):
                jobs.hand_back(session, claim)
            elif isinstance(error, ChildDied):
                jobs.crashed(session, claim, str(error))
            else:
                refused = refusal(error)
                if refused.trace:
                    log.error("job %s met an error\n%s", claim.job_id, refused.trace)
                jobs.fail(session, claim, refused.reason)

    def _clean_up(self, claim: jobs.Claim) -> None:
        """Notifies the lanes whose jobs can now start, and destroys unpublished output."""
        with self._store.database.read() as session:
            job, lanes = jobs.of(session, claim), jobs.waiting_lanes(session)
        for lane in lanes:
            self._notify(lane)
        fields = _fields(claim) | {"status": job.status, "verdict": job.verdict}
        log.info("job %s: %s after attempt %d", job.id, job.status, claim.attempt, extra=fields)
        for written in jobs.unpublished_attempts(job, up_to=claim.attempt):
            self._store.artifacts.destroy(written)
        if job.model_id is not None:
            for attempt in range(1, claim.attempt + 1):
                if job.status != "succeeded" or attempt != job.attempts:
                    self._store.artifacts.destroy(states.artifact_of(job, attempt))


def _portions(members: list[Job]) -> list[list[Job]]:
    return [members[at : at + _PORTION] for at in range(0, len(members), _PORTION)]


def _fields(claim: jobs.Claim) -> dict[str, object]:
    return {"job": claim.job_id, "kind": claim.kind, "attempt": claim.attempt}
