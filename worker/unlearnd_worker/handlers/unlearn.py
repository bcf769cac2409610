"""A deletion request: from the model's head to a judged checkpoint and its report."""

from statistics import fmean

from sqlalchemy.orm import Session

from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.report import ForgetSummary, Provenance, Report, Seconds
from unlearnd.contracts.requests import UnlearnRequest
from unlearnd.data.rules import select
from unlearnd.store import lineage
from unlearnd.store.baselines import baselines_for
from unlearnd.store.tables import Job
from unlearnd_worker import orders
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.handlers.model import add_version


def run(attempt: Attempt) -> Publish:
    with attempt.reading() as (session, job):
        context = ModelContext(session, job, attempt)
        request = UnlearnRequest.model_validate(job.request)
        model, recipe = context.model, context.spec.recipe
        head, anchor = lineage.head_of(session, model.id), lineage.anchor_of(session, model.id)
        baselines = baselines_for(session, model, context.cumulative)
        policy = context.lineage.strictest(request.policy)
        must_retrain = policy == "exact" and not isinstance(request.algorithm, Retrain)
        assert anchor.hits is not None
        order = orders.Unlearn(
            model=context.spec,
            head=context.weights(head.artifact),
            requests=context.requests,
            algorithm=Retrain() if must_retrain else request.algorithm,
            policy=policy,
            seed=request.seed,
            anchor_hits=anchor.hits,
            anchor_removed=lineage.removed_up_to(session, anchor),
            baselines=[context.weights(baseline.artifact) for baseline in baselines],
        )
        summary = _summarise(context, request, attempt.settings.max_rule_depth)
    result = attempt.compute(order, orders.Unlearned)

    retrained = result.weights is not None and isinstance(result.algorithm, Retrain)
    measured = [baseline.seconds for baseline in baselines if baseline.seconds]
    if retrained:
        measured = [result.unlearn_seconds]
    report = Report(
        **dict(result.findings),
        job=job.id,
        model=model.id,
        policy=policy,
        guarantee="exact" if retrained and not order.model.pretrained else "empirical",
        algorithm=result.algorithm.model_dump(),
        forget=summary,
        seconds=Seconds(
            unlearn=result.unlearn_seconds,
            evaluate=result.evaluate_seconds,
            retrain=fmean(measured) if measured else (recipe.seconds if recipe else None),
        ),
        provenance=Provenance(
            input_version=head.number,
            input_sha256=head.sha256,
            output_sha256=result.weights.sha256 if result.weights else head.sha256,
            dataset_sha256=str(model.dataset.sha256),
            seed=request.seed,
            device=result.device,
            versions=result.versions,
        ),
    )

    def publish(session: Session, job: Job) -> None:
        job.verdict, job.report = report.verdict, report.model_dump(mode="json")
        job.checkpoint = job.artifact if result.weights else head.artifact
        if job.deletion is None or report.verdict == "failed":
            return
        lineage.mark_applied(session, job, context.lineage.pending)
        if result.weights:
            add_version(session, job, head.number + 1, result.weights, anchor=retrained)

    return publish


def _summarise(context: ModelContext, request: UnlearnRequest, max_depth: int) -> ForgetSummary:
    dataset = context.dataset
    own = context.selected & dataset.train
    already_forgotten = int((own & context.lineage.forgotten(len(dataset))).sum())
    rows = int(own.sum()) - already_forgotten
    named = select(dataset, request.forget, ignore_unmatched=True, max_depth=max_depth)
    return ForgetSummary(
        rows=rows,
        carried_rows=len(context.partition.forget) - rows,
        cumulative_rows=int(context.cumulative.sum()),
        held_out_only=named.held_out_only,
        already_forgotten=already_forgotten,
        not_found=len(named.unmatched),
        removed_classes=list(context.partition.removed_classes),
        digest=lineage.forget_digest(
            context.session, context.job.project_id, dataset, context.selected
        ),
    )
