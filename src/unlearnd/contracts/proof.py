"""The audit log, certificates and their keys, and the answer to "was this person removed?"."""

from datetime import datetime
from typing import Any, Self

from pydantic import model_validator

from unlearnd.contracts.base import Contract, Key, Name, Reply
from unlearnd.contracts.report import Verdict
from unlearnd.contracts.resources import DeletionState, JobStatus


class LogEntry(Reply):
    project: str
    number: int
    """Its place in the project's log, from 1."""
    at: str
    """UTC, in ISO 8601. A text, because the hash covers its spelling."""
    actor: str
    """An API key's id, or `service`."""
    action: str
    target: str
    details: dict[str, Any]
    previous: str
    hash: str
    """SHA-256 of all other fields, as canonical JSON."""


class LogHead(Reply):
    entry: int
    hash: str


class LogIntegrity(Reply):
    intact: bool
    entries: int
    """How many were found in order, from the first."""
    head: LogHead | None
    """The last of these."""
    broken_at: int | None
    """The number of the first entry that is wrong or missing."""
    reason: str | None
    certificates: int
    """How many certificates the log was held against."""


class Signature(Reply):
    keyid: str
    sig: str


class Certificate(Reply):
    """A DSSE envelope around an in-toto statement."""

    payloadType: str
    payload: str
    signatures: list[Signature]


class SigningKey(Reply):
    keyid: str
    public_key: str
    """PEM."""
    created_at: datetime
    retired_at: datetime | None


class LookupRequest(Contract):
    subject: Key | None = None
    reference: Name | None = None

    @model_validator(mode="after")
    def _exactly_one_key(self) -> Self:
        if (self.subject is None) == (self.reference is None):
            raise ValueError("give exactly one of subject and reference")
        return self


class Removal(Reply):
    """Whether one model is rid of a request's rows."""

    model: str
    removed_by: str | None
    """The job that removed the rows, or trained the model without them. Null while none has."""
    removed_at: datetime | None
    removal_verdict: Verdict | None
    """That job's verdict. A first training has none."""
    version: int | None
    """The version that it made."""


class FoundRequest(Removal):
    job: str
    reference: str | None
    requested_at: datetime
    status: JobStatus
    verdict: Verdict | None
    deletion: DeletionState
    other_models: list[Removal]
    """Models on the same data that the request binds too."""
    purged_by: str | None
    purged_at: datetime | None
    held_in: list[str]
    """The datasets that still hold rows of the request."""
