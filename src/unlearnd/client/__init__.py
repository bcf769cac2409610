"""The Python client. It needs neither torch nor numpy."""

import os
from typing import Self

from unlearnd.client.base import OnProgress, Rejected
from unlearnd.client.deletions import DeletionCalls
from unlearnd.client.local import LocalService
from unlearnd.client.models import ModelCalls, StaleModelWarning, load_ensemble
from unlearnd.client.people import PeopleCalls
from unlearnd.client.preprocessors import input_from_sklearn
from unlearnd.client.preprocessors.ids import input_from_ids
from unlearnd.client.proof import ProofCalls
from unlearnd.client.recipes import (
    RecipeCallback,
    Recorder,
    recipe_from_optimizer,
    recipe_from_trainer,
    recipe_from_training_arguments,
)
from unlearnd.client.transport import ApiError, Unreachable
from unlearnd.contracts.errors import UnlearndError

__all__ = [
    "ApiError",
    "Client",
    "RecipeCallback",
    "Recorder",
    "Rejected",
    "StaleModelWarning",
    "UnlearndError",
    "Unreachable",
    "input_from_ids",
    "input_from_sklearn",
    "load_ensemble",
    "recipe_from_optimizer",
    "recipe_from_trainer",
    "recipe_from_training_arguments",
]


class Client(ModelCalls, DeletionCalls, ProofCalls, PeopleCalls):
    """A connection to the service, with a method for each of its calls.

    `url` and `api_key` default to UNLEARND_URL and UNLEARND_API_KEY. `on_progress` is told of
    uploads, downloads and running jobs.
    """

    service: LocalService | None = None
    """What `local` started, with the `url` and `api_key` of its dashboard."""

    @classmethod
    def local(
        cls,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        port: int = 0,
        on_progress: OnProgress | None = None,
        **settings: object,
    ) -> Self:
        """Starts a service of its own and connects to it. Closing the client stops it.

        Without `data_dir`, all that it holds is then deleted. `settings` are the service's, such
        as `device="cpu"`; the environment's are not used.
        """
        service = LocalService(data_dir, port, settings)
        client = cls(service.url, service.api_key, on_progress=on_progress)
        client.service = service
        return client

    def close(self) -> None:
        """Closes the connection, and stops a `local` service. Leaving a `with` block does too."""
        super().close()
        if self.service is not None:
            self.service.stop()
