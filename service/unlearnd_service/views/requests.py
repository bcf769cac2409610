"""Converts people's requests and webhooks to API replies."""

import base64
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from unlearnd.contracts import people, webhooks
from unlearnd.contracts.people import Attention, AttentionCode, RequestModel
from unlearnd.core.identity import near_matches
from unlearnd.core.models import trainers
from unlearnd.core.requests.assessment import Assessor, latest_jobs, weakest
from unlearnd.store.db import tables
from unlearnd.store.db.tables import UNFINISHED
from unlearnd_service.views import reply_of
from unlearnd_service.views.names import names_of

_REPLACE = "or retrain the model yourself without them, and add it as an attested replacement"
_WORDS: dict[AttentionCode, tuple[str, str]] = {
    "nobody_matched": (
        "No dataset of the population holds any of these people.",
        "Check their ids and the population. If they were wrong, withdraw this request and send "
        "it again. If they are right, retry with `accept_not_found`: the request then ends with a "
        "certificate that says so, and the people stay excluded from all training.",
    ),
    "near_match": (
        "Another spelling may be the same person. Ids that differ from a requested one only in "
        "letter case or leading zeros: {error}, first in the dataset {name}.",
        "Retry with `near_matches`: `include` if they are the same people, and `ignore` if not. A "
        "check of the request's names shows which names have a near match.",
    ),
    "inconclusive": (
        "The checks could not show that the model {name} has forgotten them.",
        "Retry with the policy `exact`, which needs the model's recipe; accept the inconclusive "
        f"result; {_REPLACE}.",
    ),
    "verdict_failed": (
        "The removal from the model {name} failed its checks, so the model is unchanged.",
        f"Read the job's report. Correct the model's recipe and retry, {_REPLACE}.",
    ),
    "job_failed": ("The job on the model {name} failed. {error}", "Settle the cause, then retry."),
    "job_cancelled": (
        "The job on the model {name} was cancelled.",
        "Retry, or withdraw the request.",
    ),
    "no_recipe": (
        "The policy `exact` needs retraining, and the model {name} has no recipe.",
        f"Give the model its recipe, retry with a weaker policy, {_REPLACE}.",
    ),
    "rows_purged": (
        "The model {name} may not have forgotten them as the policy asks, and their rows are "
        "purged, so only retraining can remove them.",
        f"Give the model its recipe, replace it with one that the service trains, {_REPLACE}.",
    ),
    "inherited": (
        "A model in use descends from the model {name}, which holds them. {error}",
        "Give every model of that chain its recipe and its `training.init`, or replace the "
        "model in use with one that does not descend from it.",
    ),
    "purge_blocked": (
        "The purge is blocked by {name}. {error}",
        "Settle that, and the purge starts by itself.",
    ),
    "purge_failed": ("The purge did not finish. {error}", "Settle the cause, then retry."),
}


def request(session: Session, row: tables.SubjectRequest) -> people.SubjectRequest:
    """Returns a request's reply. An open one is assessed anew."""
    warnings = []
    if row.status == "open":
        latest = latest_jobs(session, row)
        warnings = _untaken(session, row, latest)
        models = Assessor.of(session, row.project_id).assess(row, latest).models
    else:
        names = names_of(session, row.project_id, [model["model"] for model in row.models])
        models = [RequestModel(**model, name=names.get(model["model"])) for model in row.models]
    attention = row.attention if row.status == "needs_attention" else []
    jobs = select(tables.Job.id).filter_by(request_id=row.id).order_by(tables.Job.seq)
    return reply_of(
        people.SubjectRequest,
        row,
        overdue=row.status in UNFINISHED and row.due_at < tables.utc_now(),
        closed_late=row.finished_at is not None and row.finished_at > row.due_at,
        warnings=warnings,
        not_found_count=len(row.not_found_at),
        near_matches=near_matches.counts(row),
        jobs=[*session.scalars(jobs), *filter(None, [row.purge_job])],
        models=models,
        guarantee=weakest(models) if row.status == "done" else None,
        attention=[_attention(session, row, stored) for stored in attention],
    )


def new_request(
    session: Session, row: tables.SubjectRequest, subjects: Sequence[str]
) -> people.SubjectRequest:
    """Returns the reply to the POST that named these subjects, with those that matched nobody."""
    not_found = [subjects[at] for at in row.not_found_at]
    return request(session, row).model_copy(update={"not_found": not_found})


def _attention(session: Session, row: tables.SubjectRequest, stored: tables.Json) -> Attention:
    model, job, about = stored.get("model"), stored.get("job"), stored.get("id")
    error = stored.get("reason") or session.scalar(select(tables.Job.error).filter_by(id=job))
    thing = model or about or ""
    name = names_of(session, row.project_id, [thing]).get(thing)
    reason, next_step = _WORDS[stored["code"]]
    reason = reason.format(name=f'"{name}"' if name else thing, error=error or "").strip()
    facts = {"model": model, "job": job, "about": about, "detail": error}
    return Attention(code=stored["code"], reason=reason, next_step=next_step, **facts)


def _untaken(
    session: Session, row: tables.SubjectRequest, latest: dict[str, tables.Job]
) -> list[str]:
    """Warns of each model whose job waits for a trainer that no running worker has."""
    with_trainer = {model: job for model, job in latest.items() if job.trainer}
    awaited = {m: t for m, job in with_trainer.items() if (t := trainers.awaited_by(session, job))}
    names = names_of(session, row.project_id, list(awaited)) if awaited else {}
    return [
        f'No running worker has the trainer "{trainer}", which the model "{names.get(model)}" '
        "needs. The request waits until the service's operator starts one that has it."
        for model, trainer in awaited.items()
    ]


def webhook(
    session: Session, row: tables.Webhook, *, with_secret: bool = False
) -> webhooks.Webhook:
    """Returns a webhook's reply."""
    waiting = select(func.count(tables.Delivery.seq)).filter_by(webhook_id=row.id)
    return reply_of(
        webhooks.Webhook,
        row,
        secret=f"whsec_{base64.b64encode(row.secret).decode()}" if with_secret else None,
        waiting=session.scalars(waiting).one(),
    )
