"""Sends a stored checkpoint that is intact, with its digest and with Range requests."""

import base64
from typing import Any

from fastapi.responses import FileResponse

from unlearnd.core.models.versions import Download
from unlearnd.store.artifacts.base import Artifacts

_MEDIA_TYPE = "application/octet-stream"
DOCUMENTED: dict[int | str, dict[str, Any]] = {200: {"content": {_MEDIA_TYPE: {}}}}


def checkpoint(artifacts: Artifacts, download: Download) -> FileResponse:
    """Returns a checkpoint's file, with its version and its warnings as headers."""
    path, sha256 = artifacts.checked(download.artifact, f"model.{download.format}")
    headers = warning_headers(download.warnings)
    if download.version:
        headers["Unlearnd-Version"] = str(download.version)
    headers["Repr-Digest"] = f"sha-256=:{base64.b64encode(bytes.fromhex(sha256)).decode()}:"
    response = FileResponse(
        path,
        headers=headers,
        media_type=_MEDIA_TYPE,
        filename=f"{download.name}.{download.format}",
        stat_result=path.stat(),
    )
    response.chunk_size = 2**20  # each chunk costs a hop to a thread
    return response


def warning_headers(warnings: list[str]) -> dict[str, str]:
    """Returns a `Warning` header. The texts must be the service's own, with no name of a user's."""
    return {"Warning": ", ".join(f'299 unlearnd "{text}"' for text in warnings)} if warnings else {}
