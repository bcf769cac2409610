"""Requests and replies about webhooks."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from unlearnd.contracts.base import Contract, Reply

Event = Literal[
    "job.finished", "model.updated", "request.done", "request.needs_attention", "request.due"
]
EVENTS: tuple[Event, ...] = get_args(Event)


class WebhookRequest(Contract):
    """A request to have events sent to a URL."""

    url: str = Field(min_length=1, max_length=2000)
    """Its host must be in UNLEARND_WEBHOOK_HOSTS. Every key of the project can read it."""
    events: list[Event] = Field(default=list(EVENTS), min_length=1)


class Webhook(Reply):
    """A URL that receives events, signed as the Standard Webhooks specification says."""

    id: str
    url: str
    events: list[Event]
    secret: str | None = None
    """Only in the reply that creates it."""
    waiting: int
    """Events that are yet to be delivered."""
    given_up: int
    """Events that failed in every attempt."""
    last_error: str | None
    """Why the latest attempt failed. `null` if it succeeded."""
    disabled: bool
    """Whether the receiver has answered 410, which ends all deliveries."""
    created_at: datetime
