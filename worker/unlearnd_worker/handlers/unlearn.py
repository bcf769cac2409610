"""Handles a deletion request or an audit: from the model's head to a checkpoint and its report."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from sqlalchemy.orm import Session

from unlearnd.contracts.base import MAX_UTILITY_LOSS, Policy
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Auto, ConcreteMethod, asks_for_the_recipe
from unlearnd.contracts.report import Check, Outcome, Provenance, Report
from unlearnd.contracts.requests import AuditRequest, UnlearnRequest
from unlearnd.contracts.strategies import PRETRAINED_SCOPE, Plain
from unlearnd.core.deletions.shares import Shares
from unlearnd.core.evidence.certificates import checkpoints_in, intact_checkpoints
from unlearnd.core.ledger import lineage
from unlearnd.core.models import figures, states, strategies
from unlearnd.core.models.baselines import baselines_for, pool_of
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.proof.statement import Statement
from unlearnd.store.db.tables import Job, Version
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.handlers.model import add_version
from unlearnd_worker.handlers.shards import share_out
from unlearnd_worker.handlers.strategies import SavedStates
from unlearnd_worker.handlers.training_records import record_for
from unlearnd_worker.payloads.deletions import Unlearn, Unlearned


def run(attempt: Attempt) -> Publish:
    """Has the child unlearn or audit, and publishes the report and the statement to certify.

    Unless it is a trial or its verdict is `failed`, new weights become the model's head. A batch's
    requests share the run and that version, and each gets a report and a statement of its own.
    """
    with attempt.reading() as (session, job):
        request_type = AuditRequest if job.kind == JobKind.AUDIT else UnlearnRequest
        request = request_type.model_validate(job.request)
        context = ModelContext(session, job, attempt, request.policy)
        model, recipe = context.model, context.spec.recipe
        head = lineage.head_of(session, model.id)
        reference = lineage.reference_of(session, model.id)
        policy = context.lineage.strictest(request.policy)
        saved = _saved_states(context, request, policy, head)
        baselines = [] if saved else baselines_for(session, model, context.cumulative)
        pool = [] if saved else pool_of(session, model)
        measured = [baseline.seconds for baseline in baselines if baseline.seconds]
        seed = request.seed if isinstance(request, UnlearnRequest) else None
        assert reference.hits is not None
        payload = Unlearn(
            model=context.spec,
            head=context.weights(head.artifact),
            requests=context.requests,
            source=_source(context, request, policy),
            policy=policy,
            seed=seed or 0,
            reference_correct=reference.hits,
            reference_confidence=figures.least_confidence(reference.accuracy),
            reference_removed=lineage.removed_up_to(session, reference),
            baselines=[context.weights(baseline.artifact) for baseline in baselines],
            pool=[attempt.store.artifacts.local(fold.artifact) for fold in pool],
            retrain_seconds=fmean(measured) if measured else (recipe.seconds if recipe else None),
            worked_before=lineage.settings_that_passed(session, model.id),
            attention_maps=request.attention_maps,
            max_utility_loss=getattr(request, "max_utility_loss", MAX_UTILITY_LOSS),
            head_sha256=head.sha256,
        )
        if saved is None and policy != "exact" and isinstance(request, UnlearnRequest):
            payload = replace(payload, record=record_for(context, head, [request.algorithm]))
        shares = Shares.of(context)
    if saved is None:
        result = attempt.compute(payload, Unlearned)
    else:
        trains = shares.rows > 0 and not saved.standing.rules_out(payload.max_utility_loss)
        result = _by_strategy(attempt, payload, saved, trains, request.promote)

    report = Report(
        **dict(result.outcome),
        job=shares.carrier.job_id,
        model=model.id,
        policy=policy,
        guarantee="exact" if _is_exact(result.outcome, payload.model) else "empirical",
        forget=shares.carrier.forget,
        removed_again=shares.carrier.removed_again,
        provenance=Provenance(
            input_version=head.number,
            input_sha256=head.sha256,
            output_sha256=result.weights.sha256 if result.weights else head.sha256,
            dataset_sha256=str(model.dataset.sha256),
            seed=seed,
            device=result.device,
            versions=result.versions,
        ),
    )
    if model.dataset.purged_rows and report.checks:
        report.checks.append(_unmeasured(model.dataset.purged_rows))
    reports = shares.reports(report)
    stored = {job_id: own.model_dump(mode="json") for job_id, own in reports.items()}
    failed, carried = report.verdict == "failed", context.lineage.pending
    head_stays = not result.weights or (failed and len(reports) > 1)
    kept = intact_checkpoints(attempt.store.artifacts, head.artifact) if head_stays else {}
    made = checkpoints_in(attempt.output)

    def apply(session: Session, carrier: Job) -> None:
        others = [share for share in shares.each if share is not shares.carrier]
        lineage.mark_needless(session, [share.job_id for share in others if share.is_idle])
        if failed:
            return
        lineage.mark_applied(session, carrier, carried, [s.job_id for s in others if not s.is_idle])
        if result.weights:
            number, is_reference = head.number + 1, result.is_reference
            record = saved.record(recipe, report.strategy) if saved else None
            add_version(session, carrier, number, result.weights, record, reference=is_reference)
        if saved and result.states:
            saved.publish(session, result.states.states)
        elif recipe is None or isinstance(recipe.strategy, Plain):
            states.discard(session, states.of(session, model.id))

    def publish(session: Session, job: Job) -> Statement:
        own, carries = reports[job.id], job.id == shares.carrier.job_id
        idle = own.verdict == "nothing_to_forget"
        has_new_weights = result.weights is not None and not (idle and failed)
        job.verdict, job.report = own.verdict, stored[job.id]
        job.checkpoint = job.artifact if has_new_weights else head.artifact
        if job.deletion is not None and result.weights and not (idle or failed):
            job.version = head.number + 1
        if job.deletion is not None and carries:
            apply(session, job)
        predicate = _certified(job, own, model.dataset_id)
        predicate["carried_requests"] = [request.job_id for request in carried] if carries else []
        return Statement("deletion", made if has_new_weights else kept, predicate)

    return publish


def _saved_states(
    context: ModelContext, request: AuditRequest | UnlearnRequest, policy: Policy, head: Version
) -> SavedStates | None:
    """Returns the model's states if its strategy is to serve the request, and else None.

    An ensemble is replaced in the same way, even if the strategy is now `plain`.
    """
    recipe = context.spec.recipe
    if recipe is None or not isinstance(request, UnlearnRequest):
        return None
    if isinstance(recipe.strategy, Plain) and not strategies.is_ensemble(head):
        return None
    standing = strategies.standing_of(context.session, context.model)
    if not asks_for_the_recipe(request.algorithm, policy, adopted=standing.saves_work):
        return None
    return SavedStates(context, context.partition.excluded, standing)


def _by_strategy(
    attempt: Attempt, payload: Unlearn, saved: SavedStates, trains: bool, promote: bool
) -> Unlearned:
    """Runs the request with the saved states, and stores the new ones of a new head."""
    shards = share_out(attempt, payload.model, saved) if trains and promote else []
    result = attempt.compute(replace(payload, strategy=saved.inputs()), Unlearned)
    is_kept = promote and result.outcome.verdict != "failed"
    saved.store(result.states.states if result.states and is_kept else [])
    result.outcome.seconds.unlearn += saved.seconds_on_parts
    if use := result.outcome.strategy:
        use.retrained = list(dict.fromkeys([*shards, *use.retrained]))
    return result


def _is_exact(outcome: Outcome, model: ModelSpec) -> bool:
    """A strategy's report and certificate say that pretrained weights are outside the guarantee."""
    if outcome.strategy and outcome.strategy.made_the_result:
        return not model.keeps_buffers
    return outcome.retrained and model.starts_clean


def _source(
    context: ModelContext, request: AuditRequest | UnlearnRequest, policy: Policy
) -> Auto | ConcreteMethod | Path:
    if isinstance(request, UnlearnRequest):
        return request.algorithm
    if policy == "exact":
        raise InvalidInput(
            "An earlier request with the policy `exact` failed, and no audit can meet it. "
            "Send that request again, or withdraw it."
        )
    return context.upload(request.checkpoint)


def _unmeasured(purged_rows: int) -> Check:
    reason = f"{purged_rows} training rows of earlier requests were purged, and cannot be checked."
    return Check(name="earlier_purged_rows", outcome="not_measured", reason=reason)


def _certified(job: Job, report: Report, dataset_id: str) -> dict[str, object]:
    provenance, use = report.provenance, report.strategy
    return {
        "reference": job.reference,
        "trial": job.deletion is None,
        "dataset": {"id": dataset_id, "sha256": provenance.dataset_sha256},
        "input": {"version": provenance.input_version, "sha256": provenance.input_sha256},
        "output": {"version": job.version, "sha256": provenance.output_sha256},
        "forget": report.forget.model_dump(mode="json"),
        "method": report.algorithm,
        "policy": report.policy,
        "guarantee": report.guarantee,
        "verdict": report.verdict,
        "audit_version": report.audit_version,
        "scope": PRETRAINED_SCOPE if use and use.pretrained and use.made_the_result else None,
        "batch": report.batch.model_dump() if report.batch else None,
    }
