"""The Python client. It needs neither torch nor numpy."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from unlearnd.client.transport import ApiError, Json, Transport, Unreachable
from unlearnd.contracts.base import Policy
from unlearnd.contracts.errors import UnlearndError
from unlearnd.contracts.report import Report
from unlearnd.contracts.resources import (
    UNSETTLED,
    AlgorithmInfo,
    Baseline,
    Dataset,
    File,
    Job,
    Model,
    Preview,
)

__all__ = ["ApiError", "Client", "Rejected", "UnlearndError", "Unreachable"]

DEFAULT_URL = "http://127.0.0.1:8000"
_CHUNK_BYTES = 2**20
_PATIENCE_SECONDS = 120  # how long a wait outlasts a service that is restarting

FileSource = str | os.PathLike[str] | File
"""A path to upload, or a file that is already uploaded."""
OnProgress = Callable[[str, float], None]
"""Told what is going on, and the share of it that is done."""


class Rejected(UnlearndError):
    """A dataset or model was uploaded, but cannot be used."""


class Client:
    """`url` and `api_key` default to UNLEARND_URL and UNLEARND_API_KEY."""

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
        self._http.close()

    def upload(self, path: str | os.PathLike[str]) -> File:
        path, digest = Path(path), hashlib.sha256()
        size = path.stat().st_size

        def chunks() -> Iterator[bytes]:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    yield chunk
                    self._on_progress(f"uploading {path.name}", file.tell() / max(size, 1))

        stored = self._http.call(
            File, "POST", "/files", params={"name": path.name}, content=chunks()
        )
        if stored.sha256 != digest.hexdigest():
            raise UnlearndError(f"{path} was damaged on its way. Upload it again.")
        return stored

    def add_dataset(
        self,
        file: FileSource,
        *,
        name: str | None = None,
        test_file: FileSource | None = None,
        classes: Sequence[str] | None = None,
        holdout: bool = False,
    ) -> Dataset:
        """Uploads the data and waits until it is ready. Raises `Rejected` if it cannot be."""
        uploaded = self._uploaded(file)
        body = {
            "name": name or uploaded.name,
            "file": uploaded.id,
            "test_file": test_file and self._uploaded(test_file).id,
            "classes": classes,
            "holdout": "auto" if holdout else None,
        }
        dataset = self._http.send(Dataset, "POST", "/datasets", body)
        self._await_preparation(dataset)
        return self.dataset(dataset.id)

    def add_model(
        self,
        checkpoint: FileSource | None,
        dataset: Dataset | str,
        *,
        architecture: str | Json,
        name: str | None = None,
        input: Json | None = None,
        training: Json | None = None,
        seed: int | None = None,
    ) -> Model:
        """Waits until the model is ready. Without a checkpoint, the service trains it."""
        uploaded = None if checkpoint is None else self._uploaded(checkpoint)
        body = {
            "name": name or (uploaded.name if uploaded else "model"),
            "dataset": _id(dataset),
            "checkpoint": uploaded and uploaded.id,
            "architecture": _named(architecture),
            "input": input,
            "training": training,
            "seed": seed,
        }
        model = self._http.send(Model, "POST", "/models", body)
        self._await_preparation(model)
        return self.model(model.id)

    def update_model(
        self, model: Model | str, *, name: str | None = None, training: Json | None = None
    ) -> Model:
        body = {"name": name, "training": training}
        return self._http.send(Model, "PATCH", f"/models/{_id(model)}", body)

    def unlearn(
        self,
        model: Model | str,
        forget: Json,
        *,
        algorithm: str | Json | None = None,
        policy: Policy | None = None,
        seed: int | None = None,
        reference: str | None = None,
        promote: bool = True,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
    ) -> Job:
        """Sends a deletion request, such as `forget={"classes": [6]}`. Follow it with `wait`."""
        body = _rule(model, forget, ignore_unmatched, include_twins) | {
            "algorithm": _named(algorithm),
            "policy": policy,
            "seed": seed,
            "reference": reference,
            "promote": promote,
        }
        return self._http.send(Job, "POST", "/unlearn", body)

    def audit(
        self,
        model: Model | str,
        forget: Json,
        checkpoint: FileSource,
        *,
        policy: Policy | None = None,
        reference: str | None = None,
        promote: bool = False,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
    ) -> Job:
        """Has a checkpoint that was unlearned elsewhere judged. Follow it with `wait`."""
        body = _rule(model, forget, ignore_unmatched, include_twins) | {
            "checkpoint": self._uploaded(checkpoint).id,
            "policy": policy,
            "reference": reference,
            "promote": promote,
        }
        return self._http.send(Job, "POST", "/audits", body)

    def preview(
        self,
        model: Model | str,
        forget: Json,
        *,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
    ) -> Preview:
        body = _rule(model, forget, ignore_unmatched, include_twins)
        return self._http.send(Preview, "POST", "/unlearn/preview", body)

    def add_baselines(
        self,
        model: Model | str,
        forget: Json | None = None,
        *,
        count: int | None = None,
        checkpoint: FileSource | None = None,
        ignore_unmatched: bool = False,
        include_twins: bool = False,
    ) -> Job:
        """Has `count` models retrained without the rule's rows, or registers your own.

        Without a rule, the `count` models are a reference pool that serves every later request.
        """
        body = _rule(model, forget, ignore_unmatched, include_twins) | {
            "count": count,
            "checkpoint": checkpoint and self._uploaded(checkpoint).id,
        }
        return self._http.send(Job, "POST", "/baselines", body)

    def wait(self, job: Job | str, *, timeout: float | None = None) -> Job:
        """The job once it has ended, however it ended. Rides out a restart of the service."""
        began = answered = time.monotonic()
        while True:
            try:
                seen = self._http.call(Job, "GET", f"/jobs/{_id(job)}", params={"wait": 0.5})
            except (Unreachable, ApiError) as error:
                passing = isinstance(error, Unreachable) or error.status in (502, 503, 504)
                if not passing or time.monotonic() - answered > _PATIENCE_SECONDS:
                    raise
                time.sleep(0.5)
            else:
                if seen.status not in UNSETTLED:
                    return seen
                answered = time.monotonic()
                self._on_progress(seen.progress.stage, seen.progress.fraction)
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(f"The job {_id(job)} has not ended after {timeout:g} seconds.")

    def cancel(self, job: Job | str) -> Job:
        return self._http.call(Job, "POST", f"/jobs/{_id(job)}/cancel")

    def report(self, job: Job | str) -> Report:
        return self._http.call(Report, "GET", f"/jobs/{_id(job)}/report")

    def download(
        self, source: Job | Model, path: str | os.PathLike[str], *, force: bool = False
    ) -> Path:
        """A job's result or a model's head: for torch's suffixes a state dict, else safetensors.

        The file appears whole or not at all. `force` also takes a result whose verdict is `failed`.
        """
        path = Path(path)
        url = f"/{'jobs' if isinstance(source, Job) else 'models'}/{source.id}/checkpoint"
        for_torch = path.suffix.lower() in (".pt", ".pth", ".th", ".ckpt", ".bin")
        params = {"format": "pt" if for_torch else "safetensors", "force": force}
        partial = path.with_name(f".{path.name}.part")
        try:
            with (
                self._http.request("GET", url, params=params) as response,
                partial.open("wb") as file,
            ):
                size = int(response.headers.get("content-length", 0))
                for chunk in response.iter_bytes(_CHUNK_BYTES):
                    file.write(chunk)
                    self._on_progress("downloading", file.tell() / size if size else 0)
            return partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def dataset(self, dataset: Dataset | str) -> Dataset:
        return self._http.call(Dataset, "GET", f"/datasets/{_id(dataset)}")

    def model(self, model: Model | str) -> Model:
        return self._http.call(Model, "GET", f"/models/{_id(model)}")

    def job(self, job: Job | str) -> Job:
        return self._http.call(Job, "GET", f"/jobs/{_id(job)}")

    def datasets(self) -> Iterator[Dataset]:
        return self._http.pages(Dataset, "/datasets")

    def models(self) -> Iterator[Model]:
        return self._http.pages(Model, "/models")

    def jobs(self, model: Model | str | None = None) -> Iterator[Job]:
        return self._http.pages(Job, "/jobs", {"model": model and _id(model)})

    def baselines(self, model: Model | str) -> Iterator[Baseline]:
        return self._http.pages(Baseline, f"/models/{_id(model)}/baselines")

    def algorithms(self) -> Iterator[AlgorithmInfo]:
        return self._http.pages(AlgorithmInfo, "/algorithms")

    def _uploaded(self, source: FileSource) -> File:
        return source if isinstance(source, File) else self.upload(source)

    def _await_preparation(self, thing: Dataset | Model) -> None:
        job = self.wait(thing.job)
        if job.status != "succeeded":
            raise Rejected(job.error or "Its job was cancelled.")


def _id(thing: Dataset | Model | Job | str) -> str:
    return quote(thing, safe="") if isinstance(thing, str) else thing.id


def _named(choice: str | Json | None) -> Json | None:
    return {"name": choice} if isinstance(choice, str) else choice


def _rule(
    model: Model | str, forget: Json | None, ignore_unmatched: bool, include_twins: bool
) -> dict[str, Any]:
    return {
        "model": _id(model),
        "forget": forget,
        "ignore_unmatched": ignore_unmatched,
        "include_twins": include_twins,
    }
