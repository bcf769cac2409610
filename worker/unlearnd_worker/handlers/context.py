"""Reads what every job on a model needs."""

from functools import cached_property
from pathlib import Path

from sqlalchemy.orm import Session

from unlearnd.contracts.base import Policy
from unlearnd.core.deletions.scope import JobScope
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import OUTPUTS_FILE, WEIGHTS_FILE
from unlearnd.store.db.tables import File, Job
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.handlers.model_spec import model_spec
from unlearnd_worker.payloads.deletions import Requests


class ModelContext(JobScope):
    """A job's scope, with the local files and descriptions that its child process needs."""

    def __init__(
        self, session: Session, job: Job, attempt: Attempt, policy: Policy | None = None
    ) -> None:
        super().__init__(session, job, attempt.store.artifacts, policy)
        self.attempt = attempt

    @property
    def requests(self) -> Requests:
        """The selections to remove now and those removed earlier, for a payload."""
        return Requests(
            to_remove=self.selections + [request.selection for request in self.lineage.pending],
            removed=[request.selection for request in self.lineage.applied],
        )

    @cached_property
    def spec(self) -> ModelSpec:
        """The model's description for the child process."""
        return model_spec(self.session, self.model, self.attempt)

    def upload(self, file_id: str) -> Path:
        """Returns the local path of one of the project's uploads."""
        file = catalog.get(self.session, File, self.job.project_id, file_id)
        return catalog.upload_path(self.artifacts, file)

    def weights(self, artifact: str) -> Path:
        """Returns the local path of an artifact's weights, with any cached outputs beside them."""
        weights = self.artifacts.file(artifact, WEIGHTS_FILE)
        self.artifacts.fetch_cache(artifact, OUTPUTS_FILE)
        return weights
