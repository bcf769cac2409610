"""The audit log, certificates and their keys, and the answer to "was this person removed?"."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import model_validator

from unlearnd.contracts.base import Contract, Key, Name, Policy, Reply
from unlearnd.contracts.report import Verdict
from unlearnd.contracts.resources import DeletionState, JobStatus

PersonOutcome = Literal[
    "removed",
    "unverified",
    "partly_removed",
    "pending",
    "not_trained_on",
    "not_found",
    "not_requested",
]
"""Whether a person was removed from the models, and if not, why."""


class LogEntry(Reply):
    """An entry of a project's hash-chained audit log."""

    project: str
    number: int
    """Its place in the project's log, from 1."""
    at: str
    """UTC, in ISO 8601. It is a string because the hash covers its exact form."""
    actor: str
    """An API key's id, or `service`."""
    action: str
    target: str
    details: dict[str, Any]
    previous: str
    hash: str
    """SHA-256 of all other fields, as canonical JSON."""


class LogHead(Reply):
    """The number and hash of the last entry of a log."""

    entry: int
    hash: str


class LogIntegrity(Reply):
    """The result of verifying a project's audit log."""

    intact: bool
    entries: int
    """How many entries are intact, counted from the first."""
    head: LogHead | None
    """The last intact entry."""
    broken_at: int | None
    """The number of the first entry that is wrong or missing."""
    reason: str | None
    certificates: int
    """How many certificates the log was checked against."""


class Signature(Reply):
    """A signature in a DSSE envelope."""

    keyid: str
    sig: str


class Certificate(Reply):
    """A DSSE envelope around an in-toto statement."""

    payloadType: str
    payload: str
    signatures: list[Signature]


class SigningKey(Reply):
    """A public key that verifies certificates."""

    keyid: str
    public_key: str
    """In PEM format."""
    created_at: datetime
    retired_at: datetime | None


class LookupRequest(Contract):
    """A search for deletion requests by subject or by reference. Give exactly one field."""

    subject: Key | None = None
    reference: Name | None = None
    population: Name | None = None
    """Whose id the subject is. By default, of the populations in which a request concerned it."""

    @model_validator(mode="after")
    def _exactly_one_key(self) -> Self:
        if (self.subject is None) == (self.reference is None):
            raise ValueError("give exactly one of subject and reference")
        return self


class Removal(Reply):
    """Whether, and by which job, a request's rows were removed from one model."""

    model: str
    removed_by: str | None
    """The job that removed the rows, or trained the model without them. Null while none has."""
    removed_at: datetime | None
    removal_verdict: Verdict | None
    """That job's verdict. A first training has none."""
    version: int | None
    """The version that it made."""
    policy_met: Policy | None = None
    """The strictest policy that the model's head now meets for the request's training rows."""


class FoundRequest(Removal):
    """A deletion request that a lookup found, and how far its removal has come."""

    job: str
    reference: str | None
    requested_at: datetime
    status: JobStatus
    verdict: Verdict | None
    deletion: DeletionState
    other_models: list[Removal]
    """Other models on the same data to which the request applies."""
    purged_by: str | None
    purged_at: datetime | None
    held_in: list[str]
    """The datasets that still hold rows of the request."""
    outcome: PersonOutcome | None = None
    """In a lookup by subject: what became of that person in this job's model."""
