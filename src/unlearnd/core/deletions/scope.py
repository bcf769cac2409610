"""Works out which rows a job removes, which are removed already, and which stay."""

from functools import cached_property

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from unlearnd.contracts.base import Policy
from unlearnd.core.identity.digests import load
from unlearnd.core.identity.people import People
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.lineage import Lineage, lineage_of, reopened
from unlearnd.data.arrays import Mask, union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.db.tables import Deletion, Job, Model, SubjectRequest
from unlearnd.store.queue import batches


def model_of(session: Session, job: Job) -> Model:
    """Returns the model that a job works on."""
    assert job.model_id is not None
    return catalog.get(session, Model, job.project_id, job.model_id)


class JobScope:
    """A job's model, dataset and rows, each read on first use."""

    def __init__(
        self, session: Session, job: Job, artifacts: Artifacts, policy: Policy | None = None
    ) -> None:
        """Rows whose earlier removal falls short of a deletion's `policy` are removed again."""
        self.session = session
        self.job = job
        self.artifacts = artifacts
        self.policy = policy
        self.ledger = Ledger(session)

    @cached_property
    def model(self) -> Model:
        """The job's model."""
        return model_of(self.session, self.job)

    @cached_property
    def dataset(self) -> PreparedDataset:
        """The model's prepared dataset."""
        return catalog.open_dataset(self.artifacts, self.model.dataset)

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
    def selections(self) -> list[bytes]:
        """The packed rows of each job in the run."""
        return [job.selection for job in self.members if job.selection is not None]

    @cached_property
    def selected(self) -> Mask:
        """The rows of this job's own rule, and of those that share its run."""
        assert self.job.selection is not None
        return union(self.selections, len(self.dataset))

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

    @cached_property
    def people(self) -> People:
        """Everyone whom the run's deletions and their requests name."""
        ids = [job.id for job in self.members if job.deletion]
        named = select(Deletion.digests).where(Deletion.job_id.in_(ids))
        asked = select(SubjectRequest.digests).where(
            SubjectRequest.id.in_({job.request_id for job in self.members})
        )
        stored = b"".join(filter(None, self.session.scalars(named.union_all(asked))))
        return People(load(stored), [self.model.dataset.population])
