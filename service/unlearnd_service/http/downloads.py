"""Sends a stored checkpoint that is intact, with its digest and with Range requests."""

import base64
import re
from typing import Any

from fastapi import Request
from fastapi.responses import Response, StreamingResponse

from unlearnd.core.models.versions import Download
from unlearnd.store.artifacts.base import Artifacts

_CHUNK_BYTES = 2**20
_MEDIA_TYPE = "application/octet-stream"
DOCUMENTED: dict[int | str, dict[str, Any]] = {200: {"content": {_MEDIA_TYPE: {}}}}
_ONE_RANGE = re.compile(r"bytes=(?:(\d{1,19})-(\d{0,19})|-(\d{1,19}))", re.ASCII | re.IGNORECASE)


def checkpoint(request: Request, artifacts: Artifacts, download: Download) -> Response:
    """Streams a checkpoint from its pieces, with its version and its warnings as headers."""
    content, sha256 = artifacts.content(download.artifact, f"model.{download.format}")
    headers = warning_headers(download.warnings) | {
        "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(sha256)).decode()}:",
        "ETag": f'"{sha256}"',
        "Accept-Ranges": "bytes",
        "Content-Disposition": f'attachment; filename="{download.name}.{download.format}"',
    }
    if download.version:
        headers["Unlearnd-Version"] = str(download.version)
    status = 200
    is_the_same_file = request.headers.get("if-range") in (None, headers["ETag"])
    if is_the_same_file and (wanted := _range_in(request, content.size)) is not None:
        if not wanted:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{content.size}"})
        headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{content.size}"
        content = content.part(wanted.start, wanted.stop)
        status = 206
    headers["Content-Length"] = str(content.size)
    return StreamingResponse(content.chunks(_CHUNK_BYTES), status, headers, _MEDIA_TYPE)


def _range_in(request: Request, size: int) -> range | None:
    """Returns the bytes that `Range` asks for. Anything but one range is ignored."""
    if not (match := _ONE_RANGE.fullmatch(request.headers.get("range", ""))):
        return None
    first, last, from_the_end = match.groups()
    if from_the_end:
        return range(max(0, size - int(from_the_end)), size)
    return range(int(first), min(size, int(last or size) + 1))


def warning_headers(warnings: list[str]) -> dict[str, str]:
    """Returns a `Warning` header. The texts must be the service's own, with no name of a user's."""
    return {"Warning": ", ".join(f'299 unlearnd "{text}"' for text in warnings)} if warnings else {}
