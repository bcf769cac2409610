"""Reads what every job on a model needs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sqlalchemy.orm import Session, undefer

from unlearnd.contracts.base import Policy
from unlearnd.core.ledger.lineage import Lineage, lineage_of, reopened
from unlearnd.data.arrays import Mask, union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import OUTPUTS_FILE, WEIGHTS_FILE
from unlearnd.store.db.tables import File, Job, Model
from unlearnd.store.queue import batches
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.handlers.model_spec import model_spec
from unlearnd_worker.payloads.deletions import Requests


def model_of(session: Session, job: Job) -> Model:
    """Returns the model that a job works on."""
    assert job.model_id is not None
    return catalog.get(session, Model, job.project_id, job.model_id)


@dataclass
class ModelContext:
    """A job's model, dataset and requests, each read on first use."""

    session: Session
    job: Job
    attempt: Attempt
    policy: Policy | None = None
    """A deletion's or an audit's. Rows whose earlier removal does not meet it are removed again."""

    @cached_property
    def model(self) -> Model:
        """The job's model."""
        return model_of(self.session, self.job)

    @cached_property
    def dataset(self) -> PreparedDataset:
        """The model's prepared dataset."""
        return catalog.open_dataset(self.attempt.store.artifacts, self.model.dataset)

    @cached_property
    def members(self) -> list[Job]:
        """The job, and the requests that share its run."""
        return batches.members(self.session, self.job, undefer(Job.selection), undefer(Job.matches))

    @cached_property
    def history(self) -> Lineage:
        """The model's requests ahead of this job, and those that it inherits."""
        return lineage_of(self.session, self.model.id, before=self.job)

    @cached_property
    def lineage(self) -> Lineage:
        """The history as this job sees it: rows that it removes again are not yet forgotten."""
        if self.policy is None:
            return self.history
        return reopened(self.session, self.model, self.history, self.selected, self.policy)

    @property
    def _selections(self) -> list[bytes]:
        return [job.selection for job in self.members if job.selection is not None]

    @cached_property
    def selected(self) -> Mask:
        """The rows of this job's own rule, and of those that share its run."""
        assert self.job.selection is not None
        return union(self._selections, len(self.dataset))

    @cached_property
    def partition(self) -> Partition:
        """The rows split by this job's rule and by the pending and applied requests."""
        rows = len(self.dataset)
        requested = self.selected | self.lineage.carried(rows)
        return partition_rows(self.dataset, requested, self.lineage.forgotten(rows))

    @property
    def cumulative(self) -> Mask:
        """The training rows of this and all earlier requests."""
        return self.partition.excluded & self.dataset.train

    @property
    def requests(self) -> Requests:
        """The selections to remove now and those removed earlier, for a payload."""
        return Requests(
            to_remove=self._selections + [request.selection for request in self.lineage.pending],
            removed=[request.selection for request in self.lineage.applied],
        )

    @cached_property
    def spec(self) -> ModelSpec:
        """The model's description for the child process."""
        return model_spec(self.session, self.model, self.attempt)

    def upload(self, file_id: str) -> Path:
        """Returns the local path of one of the project's uploads."""
        file = catalog.get(self.session, File, self.job.project_id, file_id)
        return catalog.upload_path(self.attempt.store.artifacts, file)

    def weights(self, artifact: str) -> Path:
        """Returns the local path of an artifact's weights, with any cached outputs beside them."""
        artifacts = self.attempt.store.artifacts
        weights = artifacts.file(artifact, WEIGHTS_FILE)
        artifacts.fetch_cache(artifact, OUTPUTS_FILE)
        return weights
