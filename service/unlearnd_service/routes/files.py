"""Routes that upload, list and describe files."""

import hashlib
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from unlearnd.contracts import resources
from unlearnd.contracts.base import Name
from unlearnd.contracts.errors import InvalidInput
from unlearnd.core.erasure import erasing, strays
from unlearnd.store.db.tables import UPLOAD_NAME, File, new_id
from unlearnd_service.access import Access, Id
from unlearnd_service.http.blanks import refuse_blank
from unlearnd_service.http.idempotency import Replay
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["files"])

RAW_BODY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@router.post("/files", status_code=201, openapi_extra={"requestBody": {"content": RAW_BODY}})
async def upload(
    access: Access, request: Request, name: Annotated[Name, Query()] = "upload"
) -> resources.File:
    """Stores the raw body as a file. The name is only a label: the content decides the format."""
    refuse_blank(name=name)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InvalidInput(
            "Send the file itself as the body, not a form: curl --data-binary @FILE."
        )
    with access.store.artifacts.scratch() as folder:
        sha256, size = await _receive(request, folder / UPLOAD_NAME)
        file = File(id=new_id("file"), name=name, sha256=sha256, size=size)
        return await run_in_threadpool(_keep, access, file, folder)


async def _receive(request: Request, path: Path) -> tuple[str, int]:
    digest = hashlib.sha256()
    with path.open("wb") as output:

        def write(chunk: bytes) -> None:
            output.write(chunk)
            digest.update(chunk)

        try:
            async for chunk in request.stream():
                await run_in_threadpool(write, chunk)
        except ClientDisconnect as error:
            raise InvalidInput("The upload broke off. Send the file again.") from error
        if output.tell() == 0:
            raise InvalidInput(
                "The body is empty. Send the file in it: curl --data-binary @FILE.",
                code="empty_upload",
            )
        return digest.hexdigest(), output.tell()


def _keep(access: Access, file: File, folder: Path) -> resources.File:
    access, artifacts = access.with_body(file.sha256), access.store.artifacts
    artifacts.put(file.artifact, folder, {UPLOAD_NAME: file.sha256})
    try:
        with access.write() as transaction:
            strays.claim_upload(transaction.session, file)
            transaction.add(file, "file.uploaded", sha256=file.sha256)
            return views.file(transaction.session, file, [])
    except (Replay, InvalidInput):  # a request with the same key came first
        artifacts.destroy(file.artifact)
        raise


@router.get("/files")
def list_files(access: Access, paging: Paging) -> resources.Page[resources.File]:
    """Lists the project's uploads, newest first, each with what uses it."""
    with access.read() as transaction:
        users = erasing.users_of_files(transaction.session, access.caller.project_id)
        return paging.page(transaction, File, lambda s, row: views.file(s, row, users[row.id]))


@router.get("/files/{id}")
def get_file(access: Access, id: Id) -> resources.File:
    """Returns a file's name, size and SHA-256, and what uses it."""
    with access.read() as transaction:
        return views.file(transaction.session, transaction.get(File, id))
