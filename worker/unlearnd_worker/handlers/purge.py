"""Handles a purge: rewrites, commits, destroys, and only then certifies.

This is the only handler that changes rows before it publishes, since it must not succeed while an
old file is left. An attempt that finds the commit already made resumes from there. From
then on no error ends the job: it is tried again until it is certified.
"""

import time
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Unavailable, UnlearndError
from unlearnd.contracts.purge import PurgeReport, PurgeRequest, Reason
from unlearnd.core.erasure import inventory, strays
from unlearnd.core.erasure.purge import lifecycle, remains
from unlearnd.core.erasure.purge.categories import CleanedInput, cleaned_inputs
from unlearnd.core.erasure.purge.commit import Rewritten, StoredArtifact
from unlearnd.core.erasure.purge.contents import Contents
from unlearnd.core.erasure.purge.names import words_in
from unlearnd.core.erasure.purge.plan import PurgePlan, make_plan
from unlearnd.core.erasure.purge.renumbering import Renumbering
from unlearnd.core.erasure.purge.rows import DroppedRows
from unlearnd.core.identity import owners, purged
from unlearnd.core.identity.digests import Digester, Digests
from unlearnd.core.ledger import lineage
from unlearnd.data.arrays import pack
from unlearnd.store import catalog, tombstones
from unlearnd.store.db.database import VACUUM, clock
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt, Interrupted, Publish
from unlearnd_worker.payloads.purge import DatasetRewritten, Rewrite

_SILENT_CACHE_SECONDS = 30  # a process that is quiet for longer cleans up when it comes back
_PAUSE_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 60  # then other jobs get the worker, until the next attempt
_OLD_READER = "An older transaction that can still read the old values, such as a backup's,"
_NOT_VACUUMED = Reason(
    id="database",
    reason="PostgreSQL skipped the VACUUM, as it does for a role that does not own the tables, so "
    f"they may still hold old names and messages. As their owner, run: {VACUUM}",
)


def run(attempt: Attempt) -> Publish:
    """Plans and executes a purge, or only reports the plan for a dry run."""
    contents = Contents(attempt.store.artifacts)
    attempt.begin("planning")
    with attempt.reading() as (session, job):
        plan = make_plan(session, job, contents) if job.artifact is None else None
        is_dry_run = PurgeRequest.model_validate(job.request).dry_run
        if plan and not is_dry_run:
            lifecycle.refuse_unless_allowed(session, job, plan, [])
        staying = remains.items_of(session, job, plan) if plan else []
        digester = Digester.of(session, job.project_id)
        subjects = {cut.dataset.id: cut.rows.subjects for cut in (plan.choice.cuts if plan else ())}
    if plan and is_dry_run:
        report = lifecycle.report_of(job, plan, _strays(attempt, plan), dry_run=True)
        report.blockers += remains.damage_in(attempt.store.artifacts, staying)
        return _only_reported(report)
    if plan:
        _require_intact(attempt, staying)
        rewritten = {
            cut.dataset.id: _rewrite(attempt, plan, cut, digester, subjects[cut.dataset.id])
            for cut in plan.choice.cuts
        }
        words = {word for one in rewritten.values() for word in one.words}
        inputs = cleaned_inputs(attempt.store.artifacts, plan, words, digester)
        attempt.store_output()
        _require_intact(attempt, [inventory.Item("output", job.id, attempt.claim.artifact)])
        found = _strays(attempt, plan)
        while newer := _commit(attempt, contents, plan.basis, rewritten, inputs, found, staying):
            _require_intact(attempt, newer)
            staying += newer
    try:
        kept = _destroy(attempt)
    except Unavailable as outage:  # a plain requeueing would show nothing, and let no other job by
        raise UnlearndError(str(outage)) from outage
    with attempt.reading() as (session, job):
        head = lineage.head_of(session, job.model_id) if job.model_id else None
    if head and not head.erased:
        output = {"version": head.number, "sha256": head.sha256}
        checkpoints = attempt.store.artifacts.checkpoints_on_record(head.artifact)
    else:
        output, checkpoints = None, {}
    return lambda session, job: lifecycle.publish(session, job, kept, output, checkpoints)


def _strays(attempt: Attempt, plan: PurgePlan) -> list[strays.Stray]:
    """Finds the strays, apart from the purge's own earlier attempts, which its worker clears."""
    found = strays.find(attempt.store, plan.project_id) if plan.choice.requests else []
    return [stray for stray in found if jobs.maker_of(stray.key) != attempt.claim.job_id]


def _only_reported(report: PurgeReport) -> Publish:
    def publish(session: Session, job: Job) -> None:
        job.report = report.model_dump(mode="json")

    return publish


def _require_intact(attempt: Attempt, items: list[inventory.Item]) -> None:
    attempt.begin("checking")
    if damage := remains.damage_in(attempt.store.artifacts, items):
        listed = " ".join(f"{each.id}: {each.reason}" for each in damage)
        raise UnlearndError(f"The purge has destroyed nothing, as what stays is damaged. {listed}")


def _rewrite(
    attempt: Attempt, plan: PurgePlan, cut: DroppedRows, digester: Digester, subjects: Digests
) -> Rewritten:
    artifacts, name = attempt.store.artifacts, f"{cut.dataset.id}/data"
    old = catalog.open_dataset(artifacts, cut.dataset, afresh=True)
    folds = {
        f"{m.dataset_id}/{fold.id}": fold for m, fold in plan.pools if m.dataset is cut.dataset
    }
    payload = Rewrite(
        dataset=old.folder,
        drop=pack(cut.drop),
        name=name,
        folds={
            folder: artifacts.local(fold.artifact, afresh=True) for folder, fold in folds.items()
        },
    )
    new = attempt.compute(payload, DatasetRewritten)
    renumbering = Renumbering(cut)
    with attempt.store.database.read() as session:
        renumbering.prepare(session, plan.models_on(cut))
    return Rewritten(
        dataset=StoredArtifact(f"{attempt.claim.artifact}/{name}", new.sha256),
        summary=new.summary.model_dump(),
        folds={
            fold.id: StoredArtifact(f"{attempt.claim.artifact}/{folder}", new.folds[folder])
            for folder, fold in folds.items()
        },
        purged_digests=purged.remember(digester, old, cut.drop),
        purged_owners=owners.remember(digester, old, subjects, cut.drop),
        words=words_in(old, cut.drop),
        renumbering=renumbering,
    )


def _commit(
    attempt: Attempt,
    contents: Contents,
    basis: object,
    rewritten: dict[str, Rewritten],
    inputs: dict[str, CleanedInput],
    found: list[strays.Stray],
    checked: list[inventory.Item],
) -> list[inventory.Item]:
    """Commits the purge, or else returns what has been made since the check and needs one too."""
    claim, lease = attempt.claim, attempt.settings.lease_seconds
    with attempt.store.database.write() as session:
        job = jobs.of(session, claim)
        plan = lifecycle.locked_plan(session, job, contents, found)
        if plan.basis != basis:  # another job finished meanwhile
            raise Interrupted
        if newer := [item for item in remains.items_of(session, job, plan) if item not in checked]:
            return newer
        report = lifecycle.carry_out(
            session, attempt.store.artifacts, job, plan, rewritten, inputs, found
        )
        if not jobs.renew(session, claim, lease, {"stage": "destroying", "fraction": 0}):
            raise Interrupted
        lifecycle.note_committed(session, job, claim.artifact, report)
    return []


def _destroy(attempt: Attempt) -> list[Reason]:
    """Destroys what the commit gave up, and returns what it has no right to reach."""
    store = attempt.store
    kept: list[Reason] = []

    def until(done: Callable[[], bool], stage: str, obstacle: str) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        attempt.begin(stage)
        while not done():
            if time.monotonic() > deadline:
                raise UnlearndError(f"{obstacle} keeps it from {stage}.")
            time.sleep(_PAUSE_SECONDS)
            attempt.begin(stage)

    def database_is_wiped() -> bool:
        if (wiping := store.database.wipe_free_space(committed)) == "skipped":
            kept.append(_NOT_VACUUMED)
        return wiping != "busy"

    def caches_are_clean() -> bool:
        tombstones.drop_copies(store)
        with store.database.read() as session:
            return not tombstones.caches_behind(session, destroyed_at, _SILENT_CACHE_SECONDS)

    attempt.begin("destroying")
    committed = store.database.next_transaction()
    tombstones.destroy_due(store, attempt.claim.job_id)
    store.artifacts.clear_abandoned()
    with store.database.read() as session:
        destroyed_at = session.scalars(select(clock(session))).one()
    until(caches_are_clean, "clearing caches", "Another process")
    until(database_is_wiped, "compacting the database", _OLD_READER)
    return kept
