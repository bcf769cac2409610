"""Sends a stored checkpoint that is intact, with its digest and with Range requests."""

import base64
from typing import Any

from fastapi.responses import FileResponse

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.resources import CheckpointFormat
from unlearnd.core.ledger.staleness import as_headers
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.db.tables import Model

_MEDIA_TYPE = "application/octet-stream"
DOCUMENTED: dict[int | str, dict[str, Any]] = {200: {"content": {_MEDIA_TYPE: {}}}}


def checkpoint(
    artifacts: Artifacts,
    artifact: str,
    format: CheckpointFormat,
    name: str,
    version: int | None,
    warnings: list[str],
) -> FileResponse:
    """Returns a checkpoint as a download, with its version if it is one, and its warnings.

    `name` goes into a header, so it must be made of the service's ids and never of users' text.
    """
    path, sha256 = artifacts.checked(artifact, f"model.{format}")
    headers = as_headers(warnings) | ({"Unlearnd-Version": str(version)} if version else {})
    headers["Repr-Digest"] = f"sha-256=:{base64.b64encode(bytes.fromhex(sha256)).decode()}:"
    response = FileResponse(
        path,
        headers=headers,
        media_type=_MEDIA_TYPE,
        filename=f"{name}.{format}",
        stat_result=path.stat(),
    )
    response.chunk_size = 2**20  # each chunk costs a hop to a thread
    return response


def check_format(model: Model, format: CheckpointFormat) -> None:
    """Refuses the zip format for any model but a Hugging Face one."""
    if format == "zip" and model.architecture["name"] != "huggingface":
        raise InvalidInput("Only a Hugging Face model comes as a folder. Use safetensors or pt.")
