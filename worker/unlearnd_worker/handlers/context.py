"""Reads what every job on a model needs."""

from functools import cached_property
from pathlib import Path

from sqlalchemy.orm import Session

from unlearnd.contracts.base import Policy
from unlearnd.contracts.errors import InvalidInput
from unlearnd.core.deletions.scope import JobScope
from unlearnd.core.ledger.recording import Start
from unlearnd.core.models import replay, strategies
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import FOLDER_FILE, OUTPUTS_FILE, WEIGHTS_FILE
from unlearnd.store.db.tables import File, Job
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.handlers.model_spec import model_spec
from unlearnd_worker.payloads.deletions import Requests, StoredNetwork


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
    def start(self) -> Start | replay.Replay | replay.Blocked:
        """What the model's training may begin from."""
        return replay.start_of(self.ledger, self.model, self.attempt.excluded.demand(self.ledger))

    @cached_property
    def spec(self) -> ModelSpec:
        """The model's description for a child that trains it. Raises if it has no usable start."""
        if isinstance(self.start, Start):
            return self.spec_for_any_start
        raise InvalidInput(replay.refusal(self.start))

    @cached_property
    def spec_for_any_start(self) -> ModelSpec:
        """Works like `spec`, but leaves out a recipe that has no usable start."""
        start = self.start if isinstance(self.start, Start) else None
        return model_spec(self.session, self.model, self.attempt, start)

    def upload(self, file_id: str) -> Path:
        """Returns the local path of one of the project's uploads."""
        file = catalog.get(self.session, File, self.job.project_id, file_id)
        return catalog.upload_path(self.artifacts, file)

    def checkpoint(self, artifact: str) -> StoredNetwork:
        """Checks a version's or a baseline's weights, and fetches them with any cached outputs."""
        name = FOLDER_FILE if strategies.is_opaque(self.model) else WEIGHTS_FILE
        outputs = self.artifacts.cache(artifact, OUTPUTS_FILE)
        return StoredNetwork(self.artifacts.content(artifact, name)[0], outputs and outputs.parent)
