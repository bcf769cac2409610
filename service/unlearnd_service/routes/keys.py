"""Routes that manage API keys and projects."""

from fastapi import APIRouter

from unlearnd.contracts.keys import ApiKey, KeyRequest, Project, ProjectRequest
from unlearnd.contracts.resources import Page
from unlearnd.store.db import keys, listing, tables
from unlearnd_service.access import Access, Id
from unlearnd_service.http.blanks import refuse_blank
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import keys as key_views

router = APIRouter(tags=["keys"])


@router.post("/keys", status_code=201)
def create_key(access: Access, request: KeyRequest) -> ApiKey:
    """Creates a key for the caller's project. Only this response shows its `secret`."""
    refuse_blank(name=request.name)
    secret, project_id = keys.new_secret(), access.caller.project_id
    with access.write() as transaction:
        key = keys.create(transaction.session, project_id, request.name, request.role, secret)
        transaction.record("key.created", key, role=key.role)
        return key_views.key(transaction.session, key, secret)


@router.get("/keys")
def list_keys(access: Access, paging: Paging) -> Page[ApiKey]:
    """Lists the project's keys, newest first, including revoked ones."""
    with access.read() as transaction:
        return paging.page(transaction, tables.ApiKey, key_views.key)


@router.get("/keys/{id}")
def get_key(access: Access, id: Id) -> ApiKey:
    """Returns a key, without its secret."""
    with access.read() as transaction:
        return key_views.key(transaction.session, transaction.get(tables.ApiKey, id))


@router.delete("/keys/{id}")
def revoke_key(access: Access, id: Id) -> ApiKey:
    """Revokes a key, with immediate effect. It stays listed, since the audit log names it."""
    with access.write() as transaction:
        key = transaction.get(tables.ApiKey, id)
        keys.revoke(transaction.session, key, access.caller.key_id)
        return key_views.key(transaction.session, key)


@router.post("/projects", status_code=201)
def create_project(access: Access, request: ProjectRequest) -> ApiKey:
    """Creates a project, and returns its first admin key.

    Needs an admin key of the default project, which gains no access to the new one.
    """
    access.caller.require_operator()
    refuse_blank(name=request.name)
    secret = keys.new_secret()
    with access.write() as transaction:
        project = keys.create_project(transaction.session, request.name)
        key = keys.create(transaction.session, project.id, "first admin key", "admin", secret)
        transaction.record("project.created", key)
        return key_views.key(transaction.session, key, secret)


@router.get("/projects")
def list_projects(access: Access, paging: Paging) -> Page[Project]:
    """Lists all projects, newest first. Needs an admin key of the default project."""
    access.caller.require_operator()
    with access.read() as transaction:
        query = listing.rows(tables.Project)
        return paging.across_projects(transaction, tables.Project, key_views.project, query)
