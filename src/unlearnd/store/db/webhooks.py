"""Keeps the outbox of webhooks: an event is written in its own transaction, and sent afterwards."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, delete, insert, select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.webhooks import Event
from unlearnd.store.db.database import clock
from unlearnd.store.db.tables import Delivery, Job, Model, Webhook, new_id, utc_now

MOST_ATTEMPTS = 19
"""With pauses that double from one second, these span about three days."""

_LEASE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Message:
    """One attempt at a delivery."""

    id: str
    attempt: int
    webhook_id: str
    url: str
    secret: bytes
    body: str


@dataclass(frozen=True)
class Answer:
    """How an attempt ended."""

    error: str | None = None
    gone: bool = False
    """Whether the receiver wants no more events."""
    pause: float = 0
    """For how many seconds the receiver wants none."""


def emit(
    session: Session, project_id: str, event: Event, each: Sequence[Mapping[str, object]]
) -> None:
    """Queues an event for each of these `data`. They may hold our ids, and no text of a user's."""
    hooks = select(Webhook.id, Webhook.events).filter_by(project_id=project_id, disabled=False)
    # Locked, or a webhook that is deleted meanwhile would fail the event's transaction.
    locked = hooks.with_for_update(read=True, key_share=True)
    receivers = [id for id, events in session.execute(locked) if event in events]
    head = {"type": event, "timestamp": utc_now().isoformat()}
    rows = [
        {
            "id": new_id("msg"),
            "project_id": project_id,
            "webhook_id": receiver,
            "body": json.dumps(head | {"data": data}, separators=(",", ":")),
        }
        for receiver in receivers
        for data in each
    ]
    if rows:
        session.execute(insert(Delivery), rows)


def jobs_finished(session: Session, ended: Sequence[Job]) -> None:
    """Announces jobs of one project that have ended. The parts of a larger job are left out."""
    each = [
        {
            "id": job.id,
            "kind": job.kind,
            "status": job.status,
            "verdict": job.verdict,
            "model": job.model_id,
            "version": job.version,
            "request": job.request_id,
        }
        for job in ended
        if job.part_of is None
    ]
    emit(session, ended[0].project_id, "job.finished", each)


def model_updated(session: Session, model: Model, version: int, sha256: str) -> None:
    """Announces a model's new head."""
    data = {"id": model.id, "version": version, "sha256": sha256, "replaces": model.replaces}
    emit(session, model.project_id, "model.updated", [data])


def _is_due(session: Session) -> ColumnElement[bool]:
    paused = select(Webhook.id).where(Webhook.paused_until > clock(session))
    return (Delivery.next_at <= clock(session)) & Delivery.webhook_id.not_in(paused)


def with_due_deliveries(session: Session) -> Sequence[str]:
    """Returns the ids of the webhooks that have something to send now."""
    due = select(Delivery.webhook_id).where(_is_due(session))
    return session.scalars(due.distinct()).all()


def claim(session: Session, webhook_id: str) -> Message | None:
    """Leases a webhook's oldest due delivery. If its sender dies, it falls due again."""
    due = select(Delivery).filter_by(webhook_id=webhook_id)
    due = due.where(_is_due(session)).order_by(Delivery.seq).limit(1)
    if (delivery := session.scalar(due.with_for_update(skip_locked=True))) is None:
        return None
    hook = session.scalars(select(Webhook).filter_by(id=webhook_id)).one()
    delivery.attempts += 1
    _put_off(session, delivery.id, _LEASE_SECONDS)
    return Message(delivery.id, delivery.attempts, hook.id, hook.url, hook.secret, delivery.body)


def record(session: Session, message: Message, answer: Answer) -> None:
    """Notes how an attempt ended."""
    error, gone = answer.error, answer.gone
    hook = update(Webhook).filter_by(id=message.webhook_id).values(last_error=error)
    if answer.pause > 0:
        hook = hook.values(paused_until=clock(session) + min(answer.pause, _LONGEST_PAUSE_SECONDS))
    if error and not gone and message.attempt < MOST_ATTEMPTS:
        session.execute(hook)
        _put_off(session, message.id, 2 ** (message.attempt - 1) * random.uniform(1, 1.1))
        return
    session.execute(hook.values(disabled=True) if gone else hook)
    which = {"webhook_id": message.webhook_id} if gone else {"id": message.id}
    dropped = session.scalars(delete(Delivery).filter_by(**which).returning(Delivery.id)).all()
    if error:
        session.execute(hook.values(given_up=Webhook.given_up + len(dropped)))


def _put_off(session: Session, id: str, seconds: float) -> None:
    later = update(Delivery).filter_by(id=id).values(next_at=clock(session) + seconds)
    session.execute(later, execution_options={"synchronize_session": False})
