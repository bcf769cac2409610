"""Publishes the result of a deletion or an audit: its guarantee, report, version and statement."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from sqlalchemy.orm import Session

from unlearnd.contracts.report import Check, Outcome, Provenance, Report
from unlearnd.contracts.strategies import Plain
from unlearnd.core.deletions.payloads import AuditPayload, UnlearnPayload
from unlearnd.core.deletions.plan import RunPlan
from unlearnd.core.ledger import changes, lineage, recording, trainers
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level, Levels
from unlearnd.core.ledger.recording import Start
from unlearnd.core.models import states, strategies, versions
from unlearnd.engine.results import Unlearned
from unlearnd.proof import canonical
from unlearnd.proof.statement import Statement
from unlearnd.store import Store
from unlearnd.store.db.tables import DIFFERS_FROM, Exposure, Job, Json, Model


@dataclass(frozen=True)
class _JobReport:
    """One job's report, with what is stored of it and the digest that is signed."""

    whole: Report
    stored: Json
    sha256: str


def _to_store(reports: dict[str, Report], maker: str) -> dict[str, _JobReport]:
    """Shortens the reports behind the maker's to their differences from it, which are few."""
    found: dict[str, _JobReport] = {}
    for id, report in reports.items():
        stored = report.model_dump(mode="json")
        sha256 = canonical.digest(stored)
        if maker in found and (base := found[maker].stored).keys() == stored.keys():
            stored = {name: value for name, value in stored.items() if value != base[name]}
            stored[DIFFERS_FROM] = maker
        found[id] = _JobReport(report, stored, sha256)
    return found


@dataclass(frozen=True)
class Publication:
    """All that `publish` stores. It is built beforehand, so that the transaction is short."""

    plan: RunPlan
    result: Unlearned
    change: states.StateChange | None
    reports: dict[str, _JobReport]
    """Each job's report, by the job's id."""
    new_checkpoints: dict[str, str]
    """The SHA-256 of each of the run's checkpoint files."""
    head_checkpoints: dict[str, str]
    """The same for the head, if a job's download is the head."""
    trainers: list[Json]
    """The trainers that made the result, or weights that it descends from."""

    @classmethod
    def of(
        cls,
        plan: RunPlan,
        result: Unlearned,
        change: states.StateChange | None,
        store: Store,
        checkpoints: dict[str, str],
    ) -> Self:
        """Writes each request's report, and finds the files that its certificate will name."""
        report = _report(plan, result)
        with store.database.read() as session:
            behind = _trainers(Ledger(session), plan, result)
        if isinstance(plan.payload, AuditPayload) and plan.payload.promote and result.weights:
            with store.database.read() as session:
                report.reason += _note_on_promotion(Ledger(session), plan, result)
        reports = plan.shares.reports(report)
        head_stays = not result.weights or (report.verdict == "failed" and len(reports) > 1)
        return cls(
            plan,
            result,
            change,
            _to_store(reports, plan.shares.maker.job_id),
            checkpoints,
            store.artifacts.intact_checkpoints(plan.head.artifact) if head_stays else {},
            behind,
        )


def publish(session: Session, job: Job, publication: Publication) -> Statement:
    """Stores one job's result, and returns the statement that its certificate signs.

    The new weights become the model's head, unless the job is a trial or the verdict is `failed`.
    For a batch it is called with each job, oldest first, and they share that one version.
    """
    plan = publication.plan
    result = publication.result
    own = publication.reports[job.id]
    report = own.whole
    job.stored_report = own.stored
    makes_the_version = job.id == plan.shares.maker.job_id
    is_idle = report.verdict == "nothing_to_forget"
    failed = result.outcome.verdict == "failed"
    has_new_weights = result.weights is not None and not (is_idle and failed)
    job.verdict = report.verdict
    job.checkpoint = job.artifact if has_new_weights else plan.head.artifact
    if job.deletion is not None and result.weights and not (is_idle or failed):
        job.version = plan.head.number + 1
    if job.deletion is not None and makes_the_version:
        others = [share for share in plan.shares.each if share is not plan.shares.maker]
        lineage.mark_needless(session, [share.job_id for share in others if share.is_idle])
        if not failed:
            shared = [share.job_id for share in others if not share.is_idle]
            _advance_head(session, job, publication, shared)
    predicate = _predicate(job, report, plan, publication.trainers)
    predicate["report"] = {"sha256": own.sha256}
    predicate["carried_requests"] = [r.job_id for r in plan.pending] if makes_the_version else []
    files = publication.new_checkpoints if has_new_weights else publication.head_checkpoints
    return Statement("deletion", files, predicate)


def _advance_head(session: Session, job: Job, publication: Publication, shared: list[str]) -> None:
    plan, result, change = publication.plan, publication.result, publication.change
    ledger = Ledger(session)
    model = session.get_one(Model, plan.model.seq)
    if result.weights:
        exposure, levels = _exposure(ledger, model, plan, result)
        if exposure.origin == "uploaded":
            rows = ledger.rows(model.dataset)
            lineage.mark_undone(
                session, model, (rows.all_train & (levels == Level.HELD))[: rows.count]
            )
        record = strategies.record_of(plan.recipe, result.outcome.strategy, change)
        number = plan.head.number + 1
        versions.add(
            ledger,
            model,
            job,
            number,
            result.weights,
            record,
            (exposure, levels),
            reference=result.is_reference,
        )
    lineage.mark_applied(session, job, plan.pending, shared)
    if change:
        change.apply(session, model.id)
    elif plan.recipe is None or isinstance(plan.recipe.strategy, Plain):
        states.discard(session, states.of(session, model.id))
    if result.weights and isinstance(plan.payload, AuditPayload):
        changes.note_new_weights(session, model)


def _exposure(
    ledger: Ledger, model: Model, plan: RunPlan, result: Unlearned
) -> tuple[Exposure, Levels]:
    """Works out whom the run's weights hold."""
    rows = ledger.rows(model.dataset)
    if result.outcome.retrained:
        level = strategies.level_of_training(model)
        return recording.trained(rows, plan.partition.excluded, level, plan.start or Start())
    level = Level.of(plan.policy) if result.outcome.verdict == "passed" else Level.UNVERIFIED
    forget = rows.mask_of(plan.partition.forget)
    payload = plan.payload
    if isinstance(payload, UnlearnPayload):
        return recording.unlearned(ledger, model, forget, level, plan.start or Start())
    assert result.weights is not None
    attest = recording.Attest(payload.attest, str(payload.attested_by)) if payload.attest else None
    audited = plan.partition.forget[: 0 if result.outcome.verdict == "failed" else None]
    exposure, levels = recording.promoted(ledger, model, result.weights, attest, audited)
    levels[np.flatnonzero(~plan.partition.excluded)] = Level.HELD
    levels[forget] = np.where(levels[forget] == Level.HELD, level, levels[forget])
    return exposure, levels


def _note_on_promotion(ledger: Ledger, plan: RunPlan, result: Unlearned) -> str:
    """Says whose removal a promoted checkpoint undoes. Raises if its attestation is untrue."""
    model = ledger.session.get_one(Model, plan.model.seq)
    _, levels = _exposure(ledger, model, plan, result)
    was_removed = ledger.levels(ledger.head(model)) > Level.HELD
    undone = int(
        (ledger.rows(model.dataset).all_train & was_removed & (levels == Level.HELD)).sum()
    )
    if not undone or result.outcome.verdict == "failed":
        return ""
    return (
        f" Nothing shows that the checkpoint lacks the {undone:,} rows of earlier removals, so "
        "those are pending again. If it was trained without everyone excluded, send `attest`."
    )


def _guarantee(plan: RunPlan, outcome: Outcome) -> Literal["exact", "empirical"]:
    """Decides whether the weights are those of a training that never read the rows.

    The certificate's `scope` says that pretrained weights are outside the guarantee.
    """
    is_exact = outcome.retrained and strategies.level_of_training(plan.model) == Level.EXACT
    return "exact" if is_exact else "empirical"


def _report(plan: RunPlan, result: Unlearned) -> Report:
    head = plan.head
    report = Report(
        **dict(result.outcome),
        job=plan.shares.maker.job_id,
        model=plan.model.id,
        policy=plan.policy,
        guarantee=_guarantee(plan, result.outcome),
        forget=plan.shares.maker.forget,
        removed_again=plan.shares.maker.removed_again,
        provenance=Provenance(
            input_version=head.number,
            input_sha256=head.sha256,
            output_sha256=result.weights.sha256 if result.weights else head.sha256,
            dataset_sha256=str(plan.model.dataset.sha256),
            seed=plan.seed if isinstance(plan.payload, UnlearnPayload) else None,
            device=result.device,
            versions=result.versions,
        ),
    )
    if plan.model.dataset.purged_rows and report.checks:
        report.checks.append(_unmeasured(plan.model.dataset.purged_rows))
    return report


def _unmeasured(purged_rows: int) -> Check:
    reason = f"{purged_rows} training rows of earlier requests were purged, and cannot be checked."
    return Check(name="earlier_purged_rows", outcome="not_measured", reason=reason)


def _trainers(ledger: Ledger, plan: RunPlan, result: Unlearned) -> list[Json]:
    start = plan.start or Start()
    sources = ledger.get(ledger.file(start.file).ancestors) if start.file else []
    sources += ledger.get([start.substitute.seq] if start.substitute else None)
    if not (result.weights and result.outcome.retrained):
        sources.append(ledger.head(plan.model))
    own = result.outcome.trainer.model_dump() if result.outcome.trainer else None
    return trainers.distinct([own, *trainers.trainers_behind(ledger, sources)])


def _predicate(job: Job, report: Report, plan: RunPlan, behind: list[Json]) -> dict[str, object]:
    provenance = report.provenance
    is_pretrained = plan.training is not None and plan.training.pretrained_file is not None
    return {
        "reference": job.reference,
        "trial": job.deletion is None,
        "dataset": {"id": plan.model.dataset_id, "sha256": provenance.dataset_sha256},
        "input": {"version": provenance.input_version, "sha256": provenance.input_sha256},
        "output": {"version": job.version, "sha256": provenance.output_sha256},
        "forget": report.forget.model_dump(mode="json"),
        "method": report.algorithm,
        "policy": report.policy,
        "guarantee": report.guarantee,
        "verdict": report.verdict,
        "audit_version": report.audit_version,
        "scope": trainers.scope_of(
            is_pretrained=is_pretrained,
            is_fitted=bool(report.strategy and report.strategy.fitted),
            has_trainer=bool(behind),
        ),
        "trainers": behind,
        "batch": report.batch.model_dump() if report.batch else None,
    }
