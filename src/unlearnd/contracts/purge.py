"""The request and the report of a purge."""

from typing import Literal

from unlearnd.contracts.base import Contract, Reply, ResourceId


class PurgeRequest(Contract):
    """A request to destroy forgotten rows, and the stored files and weights derived from them."""

    dry_run: bool = False
    """Only report what would be destroyed, and what blocks the purge."""
    accept_inconclusive: bool = False
    """Also purge requests whose verdict is `inconclusive`. They can never be checked again."""
    confirm: ResourceId | None = None
    """The job of a dry run. If the purge would now destroy anything that the dry run did not show,
    it fails and destroys nothing."""


class Reason(Reply):
    """A resource, and why it is listed."""

    id: str
    """The id of a job, model, dataset or file, or else `database` or `store`."""
    reason: str


class PurgedDataset(Reply):
    """A dataset that a purge rewrites without the rows."""

    id: str
    rows: int
    """How many training and held-out rows are destroyed."""
    training_rows: int
    sha256_before: str
    sha256_after: str | None
    """Null in a dry run."""


class PurgedVersion(Reply):
    """A model version whose weights a purge destroys."""

    model: str
    version: int


class Destroyed(Reply):
    """What a purge destroys."""

    datasets: list[PurgedDataset]
    """Datasets that are rewritten without the rows, held-out ones too. The other rows keep their
    ids, order and splits. A class with no training row left loses its held-out rows and its
    name."""
    files: list[str]
    """The uploads of the data, also of deleted datasets that may have held the rows. The
    checkpoints of models, audits and baselines, and unused copies of these or of older versions.
    They then answer 410."""
    inits: list[str] = []
    """Those of `files` that a recipe named as `training.init`, and that hold the rows."""
    versions: list[PurgedVersion]
    """All but each model's head, and all of a retired model. Their checkpoints then answer 410, and
    their figures stay."""
    job_outputs: list[str]
    """Jobs whose trial or failed weights, per-row scores, points and pictures are destroyed. A head
    keeps its weights."""
    baselines: list[str]
    """All of them. A reference pool holds no weights, so its scores for the other rows stay."""
    states: list[str] = []
    """Saved states that depend on the rows, each as `MODEL/SLOT`. They include a training's record,
    and whatever a killed job left behind. A deletion by the strategy has replaced its own already,
    so the next one is as cheap as before."""
    stages: list[str] = []
    """Replayed stages of warm starts that hold the rows."""
    unknown_files: list[str] = []
    """The keys of what the store held and the database did not know, such as what a restore or a
    killed job left. Nothing tells whose rows they held."""


class PurgeReport(Reply):
    """The report of a purge. Like every report, it holds no names or raw ids."""

    format: int = 1
    kind: Literal["purge"] = "purge"
    job: str
    model: str
    """Empty for the purge of people's requests, which covers a whole population."""
    dry_run: bool
    requests: list[str]
    """The deletion requests whose rows are destroyed."""
    skipped: list[Reason]
    """Requests whose rows are kept."""
    blockers: list[Reason]
    """What blocks the purge. While there is any, it fails and destroys nothing."""
    destroyed: Destroyed
    """What was destroyed or, in a dry run, would be."""
    kept: list[Reason]
    """What may hold the rows too, and is left alone."""
