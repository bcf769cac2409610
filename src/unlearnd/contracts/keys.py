"""API keys and projects."""

from datetime import datetime
from typing import Literal

from unlearnd.contracts.base import Contract, Name, Reply

Role = Literal["read", "write", "admin"]
ROLES_BY_POWER: tuple[Role, ...] = ("read", "write", "admin")


class KeyRequest(Contract):
    """A request to create an API key."""

    name: Name
    """Who or what will use it."""
    role: Role
    """`read` may `GET` everything but keys, projects and the queue, checkpoints included, and
    `POST` the two previews, `/lookup`, `/exclusions/check` and `/lists`. `write` may also upload,
    add, change, request deletions, cancel, purge and delete, and fetch the few rows that a model is
    checked on. `admin` may also create, list and revoke its project's keys, and list the signing
    keys."""


class ProjectRequest(Contract):
    """A request to create a project."""

    name: Name


class ApiKey(Reply):
    """An API key, with its role in one project."""

    id: str
    name: str
    role: Role
    project: str
    secret: str | None
    """Given once, when the key is created. The service keeps only its digest."""
    created_at: datetime
    revoked_at: datetime | None


class Project(Reply):
    """A project: the scope of API keys and of the resources that they can reach."""

    id: str
    name: str
    created_at: datetime
