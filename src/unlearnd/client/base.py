"""The connection, uploads and waiting: what every part of the client needs."""

import hashlib
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, Self, TypeVar
from urllib.parse import quote

from unlearnd.client.replies import AnyReply
from unlearnd.client.transport import (
    TRANSIENT_STATUSES,
    ApiError,
    JsonObject,
    Transport,
    Unreachable,
)
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.errors import UnlearndError
from unlearnd.contracts.keys import ApiKey
from unlearnd.contracts.resources import UNSETTLED, DeletionState, File, Job, Model
from unlearnd.contracts.webhooks import Webhook

DEFAULT_URL = "http://127.0.0.1:8000"
CHUNK_BYTES = 2**20
_PATIENCE_SECONDS = 120  # how long a wait outlasts a service that is restarting

FileSource = str | os.PathLike[str] | File
"""A path to upload, or a file that is already uploaded."""
OnProgress = Callable[[str, float], None]
"""A callback that gets the current activity's name, and the fraction of it that is done."""
_WithSecret = TypeVar("_WithSecret", ApiKey, Webhook)


class _Resource(Protocol):
    id: str


class Rejected(UnlearndError):
    """A dataset or model was uploaded, but cannot be used."""


class BaseClient:
    """Holds the connection, uploads files and follows jobs."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        on_progress: OnProgress | None = None,
    ) -> None:
        api_key = (api_key or os.environ.get("UNLEARND_API_KEY", "")).strip()
        if not api_key:
            raise UnlearndError(
                "No API key. Set UNLEARND_API_KEY; `unlearnd serve` keeps the first one in the "
                "file api-key of its data folder."
            )
        self._on_progress = on_progress or (lambda what, fraction: None)
        self._http = Transport(url or os.environ.get("UNLEARND_URL") or DEFAULT_URL, api_key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Leaving a `with` block does so too."""
        self._http.close()

    def upload(self, path: str | os.PathLike[str]) -> File:
        """Uploads a file, and checks by its SHA-256 that it arrived intact."""
        path = Path(path)
        digest = hashlib.sha256()
        size = path.stat().st_size

        def chunks() -> Iterator[bytes]:
            with path.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    digest.update(chunk)
                    yield chunk
                    self._on_progress(f"uploading {path.name}", file.tell() / max(size, 1))

        stored = self._http.call(
            File, "POST", "/files", params={"name": path.name}, content=chunks()
        )
        if stored.sha256 != digest.hexdigest():
            raise UnlearndError(f"{path} was damaged on its way. Upload it again.")
        return stored

    def wait(self, job: Job | str, *, timeout: float | None = None) -> Job:
        """Waits until a job has ended, and returns it even if it failed or was cancelled.

        It keeps waiting through a restart of the service. After `timeout` seconds it raises
        `TimeoutError`, and the job goes on.
        """

        def progress_of(seen: Job) -> tuple[str, float] | None:
            if seen.status not in UNSETTLED:
                return None
            if seen.error:  # a committed purge that is held up
                warnings.warn(seen.error, stacklevel=4)
            for text in seen.warnings:  # no worker has its trainer
                warnings.warn(text, stacklevel=4)
            return seen.progress.stage, seen.progress.fraction

        return self._poll(Job, "job", id_of(job), progress_of, timeout)

    def _poll(
        self,
        reply: type[AnyReply],
        noun: str,
        id: str,
        progress_of: Callable[[AnyReply], tuple[str, float] | None],
        timeout: float | None,
    ) -> AnyReply:
        """Fetches a job or a request until `progress_of` returns None for it."""
        began = answered = time.monotonic()
        while True:
            try:
                seen = self._http.call(reply, "GET", f"/{noun}s/{id}", params={"wait": 0.5})
            except (Unreachable, ApiError) as error:
                transient = isinstance(error, Unreachable) or error.status in TRANSIENT_STATUSES
                if not transient or time.monotonic() - answered > _PATIENCE_SECONDS:
                    raise
                time.sleep(0.5)
            else:
                if (progress := progress_of(seen)) is None:
                    return seen
                answered = time.monotonic()
                self._on_progress(*progress)
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(f"The {noun} {id} has not ended after {timeout:g} seconds.")

    def cancel(self, job: Job | str) -> Job:
        """Stops a queued or running job, or withdraws a deletion request that failed."""
        return self._http.call(Job, "POST", f"/jobs/{id_of(job)}/cancel")

    def job(self, job: Job | str) -> Job:
        """Fetches a job's current state."""
        return self._http.call(Job, "GET", f"/jobs/{id_of(job)}")

    def jobs(
        self, model: Model | str | None = None, *, deletion: DeletionState | None = None
    ) -> Iterator[Job]:
        """Lists the project's jobs, or one model's, newest first. `deletion` filters them."""
        return self._http.pages(Job, "/jobs", model=model and id_of(model), deletion=deletion)

    def files(self) -> Iterator[File]:
        """Lists the project's uploads, newest first, each with what uses it."""
        return self._http.pages(File, "/files")

    def delete_file(self, file: File | str) -> None:
        """Deletes an uploaded file."""
        self._http.read("DELETE", f"/files/{id_of(file)}")

    def _uploaded(self, source: FileSource) -> File:
        return source if isinstance(source, File) else self.upload(source)

    def _await_preparation(self, thing: Dataset | Model) -> None:
        job = self.wait(thing.job)
        if job.status != "succeeded":
            log = f"\nThe trainer printed:\n{job.log}" if job.log else ""
            raise Rejected(f"{job.error or 'Its job was cancelled.'}{log}")


def id_of(thing: _Resource | str) -> str:
    """Returns a resource's id. An id given as a string is escaped for use in a URL."""
    return quote(thing, safe="") if isinstance(thing, str) else thing.id


def with_secret(created: _WithSecret, advice: str) -> _WithSecret:
    """Returns a new key or webhook. Raises if it lacks its secret, as a retried request's does."""
    if created.secret is None:
        raise UnlearndError(
            f"{created.id} was created, but the answer with its secret was lost. {advice}"
        )
    return created


def named(choice: str | JsonObject | None) -> JsonObject | None:
    """Expands a bare name to `{"name": name}`, and returns anything else as it is."""
    return {"name": choice} if isinstance(choice, str) else choice


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which replaces `path` if the block succeeds."""
    partial = path.with_name(f".{path.name}.part")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
