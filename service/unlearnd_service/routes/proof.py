"""Routes for the audit log and the signing keys."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from unlearnd.contracts import proof
from unlearnd.contracts.base import Name
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.resources import Page
from unlearnd.core.evidence import certificates, signing
from unlearnd.store.db import audit_log, listing
from unlearnd.store.db.tables import AuditEntry, SigningKey
from unlearnd_service.access import Access, Service
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import keys as key_views

router = APIRouter(tags=["proof"])

Digest = Annotated[str | None, Query(pattern=r"^[0-9a-f]{64}$")]


@router.get("/audit-log")
def list_entries(
    access: Access,
    paging: Paging,
    target: Annotated[Name | None, Query()] = None,
    action: Annotated[Name | None, Query()] = None,
    actor: Annotated[Name | None, Query()] = None,
) -> Page[proof.LogEntry]:
    """Lists the project's audit log, newest first."""
    own = access.caller.project_id
    query = listing.rows(AuditEntry, project_id=own, target=target, action=action, actor=actor)
    with access.read() as transaction:
        return paging.across_projects(
            transaction, AuditEntry, lambda _, row: audit_log.entry_of(row), query
        )


@router.get("/audit-log/verify")
def verify_log(
    access: Access, entry: Annotated[int | None, Query(ge=1)] = None, hash: Digest = None
) -> proof.LogIntegrity:
    """Verifies the audit log's hash chain, and checks it against every stored certificate.

    To check it against a certificate that you kept too, pass the `entry` and `hash` of that
    certificate's `audit_log`.
    """
    if (entry is None) != (hash is None):
        raise InvalidInput("Give both `entry` and `hash`, from a certificate's `audit_log`.")
    kept = [proof.LogHead(entry=entry, hash=hash)] if entry and hash else []
    with access.read() as transaction:
        return certificates.verify_log(transaction.session, access.caller.project_id, kept)


@router.get("/public-key", response_class=PlainTextResponse)
def get_public_key(request: Request, keyid: Annotated[Name | None, Query()] = None) -> Response:
    """Returns the current public signing key as PEM, or the one with a certificate's `keyid`."""
    service: Service = request.app.state.service
    service.startup.complete()
    return PlainTextResponse(signing.public_key(service.store, keyid))


@router.get("/signing-keys")
def list_signing_keys(access: Access, paging: Paging) -> Page[proof.SigningKey]:
    """Lists the public signing keys, newest first, including retired ones."""
    with access.read() as transaction:
        query = listing.rows(SigningKey)
        return paging.across_projects(
            transaction, SigningKey, lambda _, row: key_views.signing_key(row), query
        )


@router.post("/signing-keys/rotate")
def rotate_signing_key(access: Access) -> proof.SigningKey:
    """Replaces the signing key, and destroys the old private key. Its certificates stay valid."""
    access.caller.require_operator()
    return key_views.signing_key(signing.rotate(access.store, access.caller.key_id))
