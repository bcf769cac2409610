"""Computes what a model's owner gets from it on a few real rows, for the service to compare.

It uses the owner's own objects and libraries, and imports those only when it needs them.
"""

import importlib
import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from unlearnd.client.base import id_of
from unlearnd.client.datasets import DatasetCalls
from unlearnd.client.transport import ApiError, JsonObject, as_json
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.samples import Sample

_THROUGH_TEXT = 0.01  # the tolerance for a frame, whose float32 columns are scaled in float64
_LONGEST_TEXT = 512
_NAMES_CODE = re.compile(
    r'"(auto_map|quantization_config|\w*(implementation|kernels|backbone)\w*)"'
)


class OwnerCalls(DatasetCalls):
    """The part of adding a model that runs it on the owner's side."""

    def _owner_outputs(
        self,
        checkpoint: object,
        dataset: Dataset | str,
        architecture: JsonObject,
        input: JsonObject | None,
        inputs: Mapping[str, str | Sequence[str]] | None,
        fitted: object,
    ) -> JsonObject | None:
        """Gives a request's `owner_outputs`, or None where they cannot be computed here.

        `fitted` is the scikit-learn preprocessor that `input` was translated from, if any.
        """
        is_folder = (
            isinstance(checkpoint, str | os.PathLike)
            and architecture.get("name") == "huggingface"
            and Path(checkpoint, "config.json").is_file()
            and all(map(find_spec, ("torch", "transformers")))
            and self.dataset(dataset).task != "generation"
        )
        is_module = hasattr(checkpoint, "state_dict")
        if not (is_folder or is_module) or (sample := self._sample(dataset, input)) is None:
            return None
        steps = Preprocessing.model_validate_json(as_json(input or {}))
        if is_folder:
            return _of_a_folder(Path(cast(str, checkpoint)), sample, architecture, steps)

        from unlearnd.graph.trace import upload

        data = self.dataset(dataset)
        if (module := upload.own_module(checkpoint, data, steps, inputs)) is None:
            return None
        if fitted is not None and (rows := self._own_rows.get(data.id)) is not None:
            features = [column.name for column in data.columns if column.role == "feature"]
            if found := _of_a_pipeline(module, fitted, rows, features):
                return found
        return _finite(sample.ids, module.outputs_on(sample))

    def _sample(self, dataset: Dataset | str, input: JsonObject | None) -> Sample | None:
        try:
            url = f"/datasets/{id_of(dataset)}/sample"
            sample = self._http.send(Sample, "POST", url, {"input": input})
        except ApiError as error:
            if error.status != 422:
                raise
            return None  # `input` does not fit, and the model's own refusal says why
        return sample if sample.ids else None


def _of_a_pipeline(module: Any, fitted: Any, rows: Any, features: list[str]) -> JsonObject | None:
    """Runs a live module on what its scikit-learn preprocessor makes of the owner's own rows."""
    try:
        with warnings.catch_warnings(action="ignore"):
            names = getattr(fitted, "feature_names_in_", None)
            by_text = rows.rename(columns=str)
            x = fitted.transform(by_text[features].to_numpy() if names is None else rows[names])
    except (ValueError, TypeError, KeyError):  # such as a held-out row with an unknown category
        return None
    dense = importlib.import_module("numpy").array(
        x.toarray() if hasattr(x, "toarray") else x, float
    )
    outputs = module.outputs_on_inputs(dense) if len(rows) else []
    found = _finite(list(rows.index), outputs)
    return found and {**found, "tolerance": _THROUGH_TEXT}


def _of_a_folder(
    folder: Path, sample: Sample, architecture: JsonObject, steps: Preprocessing
) -> JsonObject | None:
    """Runs a Hugging Face folder by `transformers`, one row at a time.

    It gives None where the library cannot do that, or would fetch or run code. The service then
    names the cause.
    """
    settings = (folder / "config.json").read_text(errors="replace")
    if _NAMES_CODE.search(settings) or (folder / "adapter_config.json").exists():
        return None
    torch, library = map(importlib.import_module, ("torch", "transformers"))
    is_of_pictures = len(sample.shape) == 4
    kind = f"AutoModelFor{'Image' if is_of_pictures else 'Sequence'}Classification"
    try:
        with (
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(action="ignore"),
        ):
            model, loaded = _opened(
                library, kind, folder, dtype=torch.float32, output_loading_info=True
            )
            if sample.texts:
                batches = _texts(library, folder, model.config, sample, architecture)
            else:
                batches = _arrays(library, folder, model.config, sample, steps)
            first, again = (
                {id: model(**x, return_dict=True).logits[0].tolist() for id, x in part}
                for part in (batches.items(), list(batches.items())[:1])
            )
    except Exception:  # a folder that does not fit can raise nearly anything
        return None
    is_random = bool(loaded["missing_keys"]) or any(first[id] != again[id] for id in again)
    return None if is_random else _finite(list(first), list(first.values()))


def _opened(library: Any, kind: str, folder: Path, **options: object) -> Any:
    opener = getattr(library, kind).from_pretrained
    return opener(folder, local_files_only=True, trust_remote_code=False, **options)


def _texts(
    library: Any, folder: Path, config: Any, sample: Sample, architecture: JsonObject
) -> dict[str, Any]:
    """Tokenises the texts, less those of which it is unclear where the owner cuts them."""
    tokenizer, given = _opened(library, "AutoTokenizer", folder), architecture.get("max_length")
    length = given or min(tokenizer.model_max_length, _LONGEST_TEXT)
    positions = getattr(config, "max_position_embeddings", None) or -1
    is_stated = given or positions < 0 or length + 2 <= positions
    padding = architecture.get("padding") == "max_length" and "max_length"
    options = {"truncation": True, "max_length": length, "padding": padding, "return_tensors": "pt"}
    batches = (tokenizer(*([text] for text in texts), **options) for texts in sample.texts)
    return {
        id: batch
        for id, batch in zip(sample.ids, batches, strict=True)
        if 0 < batch["input_ids"].shape[1] <= (length if is_stated else positions - 2)
    }


def _arrays(
    library: Any, folder: Path, config: Any, sample: Sample, steps: Preprocessing
) -> dict[str, Any]:
    from unlearnd.graph.trace import upload

    rows = upload.tensor_of(sample)
    has_processor = any((folder / f"{n}processor_config.json").exists() for n in ("", "pre"))
    is_shaped = steps.resize or steps.crop or steps.mean or steps.std
    if rows.ndim == 2:
        masks = rows != config.pad_token_id
        batches = [
            {"input_ids": row[None].long(), "attention_mask": mask[None].long()}
            for row, mask in zip(rows, masks, strict=True)
        ]
    elif sample.dtype == "uint8" and has_processor and not is_shaped:
        processor = _opened(library, "AutoImageProcessor", folder, backend="pil")
        mode = "L" if (steps.channels or getattr(config, "num_channels", 3)) == 1 else "RGB"
        pillow = importlib.import_module("PIL.Image")
        pictures = (pillow.fromarray(row.squeeze(-1).numpy()).convert(mode) for row in rows)
        batches = [processor(picture, return_tensors="pt") for picture in pictures]
    else:
        channels = steps.channels or getattr(config, "num_channels", 3)
        values = upload.preprocessed(rows, steps.model_copy(update={"channels": channels}))
        batches = [{"pixel_values": row[None].float()} for row in values]
    return dict(zip(sample.ids, batches, strict=True))


def _finite(ids: Sequence[str], outputs: Sequence[list[float]]) -> JsonObject | None:
    """Gives the request's `owner_outputs`, without the rows that JSON cannot hold."""
    rows = {id: own for id, own in zip(ids, outputs, strict=False) if math.isfinite(sum(own))}
    return {"ids": list(rows), "outputs": list(rows.values())} if rows else None
