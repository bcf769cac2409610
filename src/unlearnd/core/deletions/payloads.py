"""Defines what a deletion job stores of its request: the options, and never the forget rule."""

from datetime import datetime
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from unlearnd.contracts.base import MAX_UTILITY_LOSS, Policy
from unlearnd.contracts.digested import method_fields
from unlearnd.contracts.methods import Algorithm, Auto
from unlearnd.proof import canonical
from unlearnd.store.db.tables import Job
from unlearnd.store.queue.job_kinds import JobKind


class _Payload(BaseModel):
    # Earlier releases stored the whole request, with a placeholder for its rule.
    model_config = ConfigDict(extra="ignore", frozen=True)

    model: str
    policy: Policy = "weights"
    promote: bool = True
    attention_maps: bool = False
    sample_completions: bool = False
    max_utility_loss: float = MAX_UTILITY_LOSS

    @classmethod
    def of(cls, request: BaseModel) -> Self:
        """Takes the options from the body of a request."""
        return cls.model_validate(dict(request))


class UnlearnPayload(_Payload):
    """The options of a job that runs a method or a strategy."""

    kind: ClassVar[JobKind] = JobKind.UNLEARN

    algorithm: Algorithm = Auto()
    seed: int = 0

    def batch_key(self) -> str:
        """Returns a digest that is equal for jobs whose runs would differ only in their rows."""
        options = self.model_dump(mode="json") | {"algorithm": method_fields(self.algorithm)}
        if not self.sample_completions:  # so that the key is that of earlier releases
            del options["sample_completions"]
        return canonical.digest(options)


class AuditPayload(_Payload):
    """The options of a job that checks an uploaded checkpoint."""

    kind: ClassVar[JobKind] = JobKind.AUDIT

    checkpoint: str
    attest: datetime | None = None
    attested_by: str | None = None
    """The id of the API key that made that statement."""


Payload = UnlearnPayload | AuditPayload


def payload_of(job: Job) -> Payload:
    """Reads the payload of a stored deletion or audit."""
    kind = AuditPayload if job.kind == JobKind.AUDIT else UnlearnPayload
    return kind.model_validate(job.request)
