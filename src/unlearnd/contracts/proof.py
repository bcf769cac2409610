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
    """`file.uploaded`, `.deleted`; `dataset.added`, `.updated`, `.sampled`, `.deleted`;
    `model.added`, `.updated`, `.retired`, `.deleted`; `request.received`, `.retried`,
    `.needs_attention`, `.done`, `.reopened`, `.withdrawn`;
    `exclusions.checked`; `webhook.added`, `.deleted`;
    `unlearn.requested`, `audit.requested`, `baselines.requested`, `experiment.requested`;
    `lookup.made`; `job.succeeded` (with the verdict and the report's digest), `.failed`,
    `.cancelled`; `checkpoint.downloaded`; `pictures.downloaded` (a page with attention maps);
    `completions.downloaded` (a page with sample completions);
    `key.created`, `.revoked`, `.replaced`, `.recovered`; `project.created`; `signing_key.rotated`;
    `purge.requested`, `.committed`; `baseline.discarded`."""
    target: str
    """The id of the thing that the action concerns."""
    details: dict[str, Any]
    previous: str
    """The hash of the entry before, or zeros for the first."""
    hash: str
    """SHA-256 of all other fields, as JSON with sorted keys and no spaces."""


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
    """The statement, in Base64. Its `subject` names checkpoints, which for a people's request are
    `MODEL/FILE`. Where no weights are left, it names `people` or a purge's `report`.

    The `predicate` of a deletion or a purge has `job`, `project`, `model`, `requested_at`,
    `finished_at`, `output` (version and digest), `audit_log` (the `entry` and `hash` of the job's
    result) and `report.sha256`. That is the digest of the bytes that `GET /jobs/{id}/report` sends:
    JSON in UTF-8, with sorted keys and no spaces.

    `urn:unlearnd:deletion:v1` adds `reference`, `input`, `dataset`, `forget` (counts and the keyed
    digest), `method`, `policy`, `guarantee`, `verdict`, `trial`, `carried_requests`,
    `audit_version`, `batch` (as in the report), `scope` (what an exact guarantee leaves out, or
    rests on) and `trainers` (the `name` and `command_sha256` of each trainer that made the weights
    or their start). Older certificates lack some of the last four.

    `urn:unlearnd:purge:v1` adds `requests` (each with `reference` and `forget_digest`),
    `skipped_requests`, `accept_inconclusive`, `destroyed` and `kept`.

    `urn:unlearnd:request:v1` has `request`, `project`, `reference`, `population`, `received_at`,
    `due_at`, `received_on`, `due_on`, `finished_at`, `policy`, `accept_inconclusive`,
    `accept_not_found` (no dataset held any of its people), `subject_count`, `not_found_count`,
    `near_matches`, `people` (a digest of their keyed digests), `guarantee`, `scope`, `audit_log`,
    `purge` and `models`.
    Each model is as in a lookup, with its `head`, its `trainers` and the `removal`
    job's verdict and report digest."""
    signatures: list[Signature]


class SigningKey(Reply):
    """A public key that verifies certificates."""

    keyid: str
    public_key: str
    """In PEM format."""
    created_at: datetime
    retired_at: datetime | None


class LookupRequest(Contract):
    """A search by subject or by reference. Give exactly one of the two."""

    subject: Key | None = None
    reference: Name | None = None
    population: Name | None = None
    """The population whose id the subject is. By default, those in which a request concerned the
    id, or else all."""

    @model_validator(mode="after")
    def _exactly_one_key(self) -> Self:
        if (self.subject is None) == (self.reference is None):
            raise ValueError("give exactly one of subject and reference")
        return self


class Removal(Reply):
    """Whether, and by which job, a request's rows were removed from one model."""

    model: str
    removed_by: str | None
    """The job that removed the rows, which may be a later one than the request's own, or that
    trained the model without them. `null` while none has."""
    removed_at: datetime | None
    removal_verdict: Verdict | None
    """That job's verdict. A first training has none."""
    version: int | None
    """The version that it made."""
    policy_met: Policy | None = None
    """The strictest policy that the model's head now meets for the request's training rows. `null`
    while they are not removed, or only inconclusively."""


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
    """The first purge that covered the request."""
    purged_at: datetime | None
    held_in: list[str]
    """The datasets that still hold rows of the request."""
    outcome: PersonOutcome | None = None
    """In a lookup by subject: what became of that person in this job's model. If the model was not
    trained on them, the item shows no removal."""
