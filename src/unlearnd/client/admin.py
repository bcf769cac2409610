"""The client for admin keys."""

from collections.abc import Iterator
from urllib.parse import quote

from unlearnd.client import Client
from unlearnd.contracts.errors import UnlearndError
from unlearnd.contracts.keys import ApiKey, Project, Role
from unlearnd.contracts.proof import SigningKey


class AdminClient(Client):
    """Also manages keys and projects."""

    def create_key(self, name: str, role: Role) -> ApiKey:
        """Its `secret` cannot be had again."""
        key = self._http.send(ApiKey, "POST", "/keys", {"name": name, "role": role})
        return _with_secret(key, "Revoke it, and create another.")

    def keys(self) -> Iterator[ApiKey]:
        return self._http.pages(ApiKey, "/keys")

    def revoke_key(self, key: ApiKey | str) -> ApiKey:
        id = quote(key, safe="") if isinstance(key, str) else key.id
        return self._http.call(ApiKey, "DELETE", f"/keys/{id}")

    def create_project(self, name: str) -> ApiKey:
        """Gives the new project's first admin key."""
        key = self._http.send(ApiKey, "POST", "/projects", {"name": name})
        return _with_secret(key, "Get the project another with `unlearnd key recover`.")

    def signing_keys(self) -> Iterator[SigningKey]:
        return self._http.pages(SigningKey, "/signing-keys")

    def rotate_signing_key(self) -> SigningKey:
        """Earlier certificates stay valid, under their own key."""
        return self._http.call(SigningKey, "POST", "/signing-keys/rotate")

    def projects(self) -> Iterator[Project]:
        return self._http.pages(Project, "/projects")


def _with_secret(key: ApiKey, mend: str) -> ApiKey:
    if key.secret is None:
        raise UnlearndError(
            f"{key.id} was created, but the answer with its secret was lost. {mend}"
        )
    return key
