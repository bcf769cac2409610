"""The client for admin keys."""

from collections.abc import Iterator
from typing import Literal

from unlearnd.client import Client
from unlearnd.client.base import id_of, with_secret
from unlearnd.contracts.keys import ApiKey, Project, Role
from unlearnd.contracts.proof import SigningKey
from unlearnd.contracts.resources import Job, QueuedJob


class AdminClient(Client):
    """A client that also manages API keys, projects, signing keys and the queue."""

    def create_key(self, name: str, role: Role) -> ApiKey:
        """Creates an API key in this project. Only this reply holds its `secret`."""
        key = self._http.send(ApiKey, "POST", "/keys", {"name": name, "role": role})
        return with_secret(key, "Revoke it, and create another.")

    def keys(self) -> Iterator[ApiKey]:
        """Lists the project's API keys, newest first, without their secrets."""
        return self._http.pages(ApiKey, "/keys")

    def revoke_key(self, key: ApiKey | str) -> ApiKey:
        """Makes an API key stop working."""
        return self._http.call(ApiKey, "DELETE", f"/keys/{id_of(key)}")

    def create_project(self, name: str) -> ApiKey:
        """Creates a project, and returns its first admin key."""
        key = self._http.send(ApiKey, "POST", "/projects", {"name": name})
        return with_secret(key, "Get the project another with `unlearnd key recover`.")

    def signing_keys(self) -> Iterator[SigningKey]:
        """Lists the keys that sign or have signed certificates, newest first."""
        return self._http.pages(SigningKey, "/signing-keys")

    def rotate_signing_key(self) -> SigningKey:
        """Replaces the signing key. Earlier certificates stay valid under their own key."""
        return self._http.call(SigningKey, "POST", "/signing-keys/rotate")

    def projects(self) -> Iterator[Project]:
        """Lists the service's projects, newest first."""
        return self._http.pages(Project, "/projects")

    def queue(self, status: Literal["queued", "running"] | None = None) -> Iterator[QueuedJob]:
        """Lists the open jobs of all projects, newest first."""
        return self._http.pages(QueuedJob, "/queue", status=status)

    def cancel_queued(self, job: QueuedJob | Job | str) -> QueuedJob:
        """Stops an open job of any project. A deletion fails, and its rows stay pending."""
        return self._http.call(QueuedJob, "POST", f"/queue/{id_of(job)}/cancel")
