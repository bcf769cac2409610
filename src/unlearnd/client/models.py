"""The client's calls on models."""

import os
from collections.abc import Iterator
from pathlib import Path

from unlearnd.client.base import CHUNK_BYTES, BaseClient, FileSource, id_of, named
from unlearnd.client.transport import Json
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.resources import Job, Model


class ModelCalls(BaseClient):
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
            "dataset": id_of(dataset),
            "checkpoint": uploaded and uploaded.id,
            "architecture": named(architecture),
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
        return self._http.send(Model, "PATCH", f"/models/{id_of(model)}", body)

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
                for chunk in response.iter_bytes(CHUNK_BYTES):
                    file.write(chunk)
                    self._on_progress("downloading", file.tell() / size if size else 0)
            return partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def model(self, model: Model | str) -> Model:
        return self._http.call(Model, "GET", f"/models/{id_of(model)}")

    def models(self) -> Iterator[Model]:
        return self._http.pages(Model, "/models")
