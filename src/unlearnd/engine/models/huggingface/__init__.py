"""Classifiers of `transformers`, built from a saved folder's settings by the library's own classes.

`transformers` is optional, and takes seconds to import, so it is imported when first needed.
"""

import copy
import importlib
import inspect
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.base import TaskName
from unlearnd.contracts.errors import InvalidInput, UnlearndError
from unlearnd.engine.models.checkpoints.folder import CONFIG, read_files, write_folder
from unlearnd.engine.models.huggingface import settings
from unlearnd.engine.models.network import Network

PADDING = -1
TYPE_STEP = 2**24
"""A token's type, which tells a pair's texts apart, is added to its id in multiples of this."""
_LONGEST_BY_DEFAULT = 512
_FIRST_MARK = 1_000_000  # no initialisation gives it, and float32 holds such integers exactly


def _transformers() -> Any:
    try:
        library = importlib.import_module("transformers")
    except ImportError as error:
        raise InvalidInput(
            "This worker cannot open Hugging Face models. Install unlearnd[huggingface] on it."
        ) from error
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


@contextmanager
def _as_invalid(what: str) -> Iterator[None]:
    try:
        yield
    except (UnlearndError, MemoryError):
        raise
    except Exception as error:  # settings that do not fit can raise nearly anything
        raise InvalidInput(
            f"transformers cannot build {what} from the folder ({type(error).__name__}: "
            f"{str(error)[:300]}). Check that from_pretrained opens it."
        ) from error


class SavedModel:
    """A `save_pretrained` folder without its weights: configuration, tokenizer and processor."""

    def __init__(
        self,
        archive: Path,
        *,
        pictures: bool,
        outputs: int | None = None,
        task: TaskName = "classification",
    ) -> None:
        """`outputs` gives a pretrained model a new head with that many classes."""
        self._files, self._pictures = read_files(archive, settings.is_setting), pictures
        self.config = settings.read_json(self._files, CONFIG)
        if outputs is not None:
            labels = {str(n): f"LABEL_{n}" for n in range(outputs)}
            self.config = _with_labels(settings.without_head(self.config) | {"id2label": labels})
        self.config = settings.for_task(self.config, task)
        if outputs is not None:
            self.config["architectures"] = [self._class.__name__]

    def __deepcopy__(self, _: object) -> "SavedModel":
        return self  # copies of a model share it

    @property
    def labels(self) -> list[str]:
        """The class names, in the order of the outputs."""
        named = self._built_config.id2label
        return [str(named[position]) for position in sorted(named)]

    @property
    def channels(self) -> int:
        """The number of channels that a picture model takes."""
        return int(getattr(self._built_config, "num_channels", 3))

    @property
    def picture_settings(self) -> dict[str, Any]:
        """The content of preprocessor_config.json; empty if there is none."""
        return settings.read_json(self._files, settings.PICTURES)

    @cached_property
    def _built_config(self) -> Any:
        library, cleaned = _transformers(), settings.cleaned_config(self.config)
        if cleaned["model_type"] not in library.CONFIG_MAPPING:
            raise InvalidInput(
                f"transformers {library.__version__} has no model type {cleaned['model_type']!r}, "
                "and remote code never runs. Upgrade it on the workers, or use a plugin."
            )
        with _as_invalid("a configuration"):
            return library.CONFIG_MAPPING[cleaned["model_type"]].from_dict(cleaned)

    @cached_property
    def _class(self) -> Any:
        library = _transformers()
        classes = (
            library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
            if self._pictures
            else library.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        )
        kind, found = self._built_config.model_type, classes.get(type(self._built_config), None)
        if found is None:
            raise InvalidInput(
                f"transformers has no classifier of {'pictures' if self._pictures else 'texts'} "
                f"for the model type {kind!r}. Check that the dataset is this model's."
            )
        choices = found if isinstance(found, tuple) else (found,)
        named = [c for c in choices if c.__name__ in (self.config.get("architectures") or [])]
        return (named or choices)[0]

    @cached_property
    def tokenizer(self) -> Any:
        """The folder's tokenizer, built from its sanitised files."""
        files = settings.tokenizer_files(self._files)
        with tempfile.TemporaryDirectory() as folder, _as_invalid("a tokenizer"):
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            return _transformers().AutoTokenizer.from_pretrained(
                folder, config=self._built_config, local_files_only=True, trust_remote_code=False
            )

    @property
    def longest_text(self) -> int:
        """The default `max_length`: as many tokens as the model takes, up to 512."""
        config = self._built_config
        positions = getattr(config, "max_position_embeddings", None) or _LONGEST_BY_DEFAULT
        # RoBERTa's positions begin after its padding index.
        offset = 2 if "bert" in config.model_type and config.pad_token_id == 1 else 0
        return int(min(self.tokenizer.model_max_length, positions - offset, _LONGEST_BY_DEFAULT))

    @property
    def takes_token_types(self) -> bool:
        """Whether the model has a use for the token types that a tokenizer may give."""
        return "token_type_ids" in inspect.signature(self._class.forward).parameters

    def network(self) -> Network:
        """Builds the untrained network, in float32."""
        config = copy.deepcopy(self._built_config)
        if not self._pictures and getattr(config, "pad_token_id", None) is None:
            # A decoder finds a text's last token by the padding after it.
            config.pad_token_id = getattr(config, "eos_token_id", None) or 0
        with _as_invalid("a model"):
            module = self._class._from_config(config, dtype=torch.float32).requires_grad_()
        return Network(
            module,
            _run_on_pictures if self._pictures else _run_on_tokens,
            takes_tokens=not self._pictures,
            channels_last=False,
            built_in=False,
        )

    def match_keys(self, weights: Mapping[str, Tensor]) -> dict[str, str]:
        """Maps the module's keys to a checkpoint's, which the library renames as it loads.

        It loads tensors that are each filled with their own number, and sees where they land.
        """
        keys = list(weights)
        marked = {
            key: torch.full(weights[key].shape, _FIRST_MARK + float(number))
            for number, key in enumerate(keys)
        }
        with _as_invalid("a model"), torch.random.fork_rng(devices=[]):
            loaded = self._class.from_pretrained(
                None,
                config=copy.deepcopy(self._built_config),
                state_dict=marked,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
            )
        return {
            key: keys[int(tensor.min()) - _FIRST_MARK]
            for key, tensor in loaded.state_dict().items()
            if tensor.numel() and _FIRST_MARK <= tensor.min() == tensor.max() < 2 * _FIRST_MARK
        }

    def write(
        self,
        target: Path,
        weights: Path,
        removed_classes: Sequence[int] = (),
        name: str | None = None,
    ) -> None:
        """Writes the settings and `weights`, by default under their own name, as a zip.

        A removed class loses its name, which may be a person's.
        """
        config = self.config
        if removed_classes and "id2label" in config:
            unnamed = {str(position): f"LABEL_{position}" for position in removed_classes}
            kept = {key: unnamed.get(key, name) for key, name in config["id2label"].items()}
            config = _with_labels(config | {"id2label": kept})
        config = {key: value for key, value in config.items() if key != "transformers_weights"}
        files = self._files | {CONFIG: json.dumps(config, indent=2).encode()}
        write_folder(target, files, weights, name)


def _with_labels(config: dict[str, Any]) -> dict[str, Any]:
    return config | {"label2id": {name: int(key) for key, name in config["id2label"].items()}}


def _run_on_pictures(module: nn.Module, x: Tensor) -> Tensor:
    logits: Tensor = module(pixel_values=x, return_dict=True).logits
    return logits


def _run_on_tokens(module: Any, x: Tensor) -> Tensor:
    pad = module.config.pad_token_id
    # Rows that users tokenised themselves are padded with the model's own token.
    present = (x != PADDING) & ((x != pad) | (x == PADDING).any(dim=1, keepdim=True))
    length = int((present * torch.arange(1, x.shape[1] + 1, device=x.device)).max().clamp(min=1))
    tokens, present = x[:, :length], present[:, :length]
    tokens = tokens.where(present, pad)
    inputs = {"attention_mask": present.long()}
    if tokens.max() >= TYPE_STEP:
        tokens, types = tokens % TYPE_STEP, tokens // TYPE_STEP
        inputs |= {"token_type_ids": types}
    output = module(tokens, **inputs, return_dict=True)
    logits: Tensor = output.logits
    return logits
