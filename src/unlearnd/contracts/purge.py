"""How a purge is asked for, and what it says about itself."""

from typing import Literal

from unlearnd.contracts.base import Contract, Reply


class PurgeRequest(Contract):
    dry_run: bool = False
    """Only report what would go, and what stands in the way."""
    accept_inconclusive: bool = False
    """Also take requests whose verdict is `inconclusive`. They can never be checked again."""


class Reason(Reply):
    id: str
    """A job, model, dataset or file."""
    reason: str


class PurgedDataset(Reply):
    id: str
    rows: int
    """Training and held-out rows that go."""
    training_rows: int
    sha256_before: str
    sha256_after: str | None
    """Null in a dry run."""


class PurgedVersion(Reply):
    model: str
    version: int


class Destroyed(Reply):
    datasets: list[PurgedDataset]
    """These are rewritten."""
    files: list[str]
    versions: list[PurgedVersion]
    job_outputs: list[str]
    """Jobs whose weights, scores and pictures go. A head keeps its weights."""
    baselines: list[str]


class PurgeReport(Reply):
    """Like every report, it holds no names or raw ids."""

    format: int = 1
    kind: Literal["purge"] = "purge"
    job: str
    model: str
    dry_run: bool
    requests: list[str]
    """The deletion requests whose rows go."""
    skipped: list[Reason]
    """Requests whose rows stay."""
    blockers: list[Reason]
    """While there is one, a purge fails and destroys nothing."""
    destroyed: Destroyed
    """In a dry run, what would be."""
    kept: list[Reason]
    """What may hold the rows too, and is left alone."""
