"""Sends a stored checkpoint, with Range requests."""

from typing import Any

from fastapi.responses import FileResponse

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.resources import CheckpointFormat
from unlearnd.store.artifacts import Artifacts
from unlearnd.store.tables import Model

_MEDIA_TYPE = "application/octet-stream"
DOCUMENTED: dict[int | str, dict[str, Any]] = {200: {"content": {_MEDIA_TYPE: {}}}}


def checkpoint(
    artifacts: Artifacts, artifact: str, format: CheckpointFormat, name: str
) -> FileResponse:
    """`name` is made of our own ids: users' text stays out of headers."""
    path = artifacts.file(artifact, f"model.{format}")
    return FileResponse(path, media_type=_MEDIA_TYPE, filename=f"{name}.{format}")


def check_format(model: Model, format: CheckpointFormat) -> None:
    if format == "zip" and model.architecture["name"] != "huggingface":
        raise InvalidInput("Only a Hugging Face model comes as a folder. Use safetensors or pt.")
