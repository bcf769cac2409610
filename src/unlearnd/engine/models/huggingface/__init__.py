"""Models of `transformers`, built from a saved folder by the library's own classes."""

import copy
import inspect
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.architectures import HuggingFace
from unlearnd.contracts.base import TaskName
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.checkpoints.entries import Weights
from unlearnd.engine.models.checkpoints.folder import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CONFIG,
    read_files,
    write_folder,
)
from unlearnd.engine.models.huggingface import adapter_config, settings
from unlearnd.engine.models.huggingface.adapters import Adapter
from unlearnd.engine.models.huggingface.library import as_invalid, from_files, transformers
from unlearnd.engine.models.huggingface.tokens import PADDING as PADDING
from unlearnd.engine.models.huggingface.tokens import TokenRunner
from unlearnd.engine.models.network import Network

CLASSIFIER = re.compile(r"[A-Za-z0-9_]+For(Sequence|Image)Classification[A-Za-z]*")
_LONGEST_BY_DEFAULT = 512


class SavedModel:
    """A `save_pretrained` folder without its weights: configuration, tokenizer and processor.

    This class is a classifier's. `SavedLanguageModel` changes what differs for a causal model.
    """

    generates = False
    adapter: Adapter | None = None
    """Set if the model is an adapter. The configuration is then its base's."""

    def __init__(
        self,
        archive: Path,
        *,
        pictures: bool,
        outputs: int | None = None,
        task: TaskName | None = "classification",
    ) -> None:
        """`outputs` gives a pretrained model a new head with that many classes."""
        self._files, self.pictures = read_files(archive, settings.is_setting), pictures
        self.config = settings.read_json(self._files, CONFIG)
        if outputs is not None:
            self.config = self._for_a_new_model(outputs)
        if task is not None:
            self.config = settings.for_task(self.config, task)
        if outputs is not None:
            self.config["architectures"] = [self.model_class.__name__]

    def _for_a_new_model(self, outputs: int) -> dict[str, Any]:
        labels = {str(n): f"LABEL_{n}" for n in range(outputs)}
        return _with_labels(settings.for_fine_tuning(self.config) | {"id2label": labels})

    def adapt(self, adapter: Adapter, files: Mapping[str, bytes]) -> None:
        """Makes this the base of an adapter, whose folder's `files` take the place of its own."""
        kept = settings.without_tokenizer if settings.has_tokenizer(files) else dict
        self.adapter, self._files = adapter, kept(self._files) | dict(files)

    @property
    def task_type(self) -> str | None:
        """What `peft` calls the model's task."""
        return None if self.pictures else "SEQ_CLS"

    def __deepcopy__(self, _: object) -> "SavedModel":
        return self  # copies of a model share it

    @property
    def labels(self) -> list[str]:
        """The class names, in the order of the outputs."""
        named = self.built_config.id2label or {}
        return [str(named[position]) for position in sorted(named)]

    @property
    def channels(self) -> int:
        """The number of channels that a picture model takes."""
        return int(getattr(self.built_config, "num_channels", 3))

    @property
    def class_names(self) -> list[str]:
        """The classes that config.json says the model was saved from."""
        named = self.config.get("architectures")
        return [str(name) for name in named] if isinstance(named, list) else []

    @cached_property
    def built_config(self) -> Any:
        """The library's configuration object."""
        library, cleaned = transformers(), settings.cleaned_config(self.config)
        if cleaned["model_type"] not in library.CONFIG_MAPPING:
            raise InvalidInput(
                f"transformers {library.__version__} has no model type {cleaned['model_type']!r}, "
                "and remote code never runs. Upgrade it on the workers, or use a plugin."
            )
        with as_invalid("build a configuration from the folder"):
            return from_files(library.AutoConfig, {CONFIG: json.dumps(cleaned).encode()})

    @cached_property
    def classifiers(self) -> tuple[Any, ...]:
        """The library's classifiers for this model type and kind of rows, the usual one first."""
        library = transformers()
        classes = (
            library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
            if self.pictures
            else library.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        )
        found = classes.get(type(self.built_config), ())
        named = [
            shipped
            for match in map(CLASSIFIER.fullmatch, self.class_names)
            if match and (match[1] == "Image") == self.pictures
            if (shipped := getattr(library, match[0], None))
            if shipped.config_class is type(self.built_config)
        ]
        return (*named, *(found if isinstance(found, tuple) else [found]))

    @property
    def model_class(self) -> Any:
        """The class that config.json names or, if that is no classifier, the usual one."""
        if not self.classifiers:
            raise InvalidInput(
                f"transformers has no classifier of {'pictures' if self.pictures else 'texts'} "
                f"for the model type {self.built_config.model_type!r}. Check that the dataset is "
                "this model's."
            )
        return self.classifiers[0]

    def takes(self, argument: str) -> bool:
        """Tells whether the model's `forward` has a parameter of this name."""
        return argument in inspect.signature(self.model_class.forward).parameters

    @cached_property
    def tokenizer(self) -> Any:
        """The folder's tokenizer, built from its sanitised files."""
        files, config = settings.tokenizer_files(self._files), self.built_config
        with as_invalid("build a tokenizer from the folder"):
            return from_files(transformers().AutoTokenizer, files, config=config)

    @property
    def recorded_length(self) -> int | None:
        """The fixed length to which the tokenizer last padded before it was saved, if any."""
        match settings.read_json(self._files, "tokenizer.json"):
            case {"padding": {"strategy": {"Fixed": int(length)}}}:
                return length
        return None

    @cached_property
    def image_processor(self) -> Any:
        """The folder's image processor, built from its sanitised settings, if it has one."""
        if not (given := settings.processor_settings(self._files)):
            return None
        library, config = transformers(), self.built_config
        files = {settings.PICTURES: json.dumps(given).encode()}
        with as_invalid("build the folder's image processor", settings.WITHOUT_A_PROCESSOR):
            # Pillow gives the same pixels on every worker, with or without torchvision.
            built = from_files(library.AutoImageProcessor, files, config=config, backend="pil")
        name = re.sub("(Fast|Pil)$", "", given.get("image_processor_type", ""))
        if not type(built).__name__.startswith(name):  # it took the model type's usual one
            cause = (
                "needs torchvision or timm, which this worker lacks"
                if hasattr(library, name)
                else "is not one that transformers ships, and uploaded code never runs"
            )
            raise InvalidInput(
                f"The image processor {name} {cause}. {settings.WITHOUT_A_PROCESSOR}"
            )
        return built

    @cached_property
    def positions(self) -> int | None:
        """The most tokens that the model takes, if it has a limit."""
        with torch.device("meta"):
            module = self.module()
        for path, layer in module.named_modules():
            # RoBERTa and its relatives count positions from after their padding index.
            is_table = path.endswith("position_embeddings") and isinstance(layer, nn.Embedding)
            if is_table and layer.padding_idx is not None:
                return int(layer.num_embeddings - layer.padding_idx - 1)
        stated = getattr(self.built_config.get_text_config(), "max_position_embeddings", None)
        return int(stated) if stated and stated > 0 else None

    @property
    def longest_text(self) -> int:
        """The default `max_length`: as many tokens as the model takes, up to 512."""
        limits = (self.tokenizer.model_max_length, self.positions, _LONGEST_BY_DEFAULT)
        return int(min(filter(None, limits)))

    def model_config(self) -> Any:
        """Gives a copy of the configuration, as `model_class` is to take it."""
        config = copy.deepcopy(self.built_config)
        if not self.pictures and not self._names_its_padding:
            # A decoder finds a text's last token by the padding after it.
            of_texts = config.get_text_config()
            end = getattr(of_texts, "eos_token_id", None)
            of_texts.pad_token_id = end if isinstance(end, int) else 0
        return config

    def module(self) -> Any:
        """Builds the untrained module, in float32 and without any adapter."""
        config, model_class = self.model_config(), self.model_class
        with as_invalid("build a model from the folder"):
            module = model_class._from_config(config, dtype=torch.float32).requires_grad_()
        for layer in module.modules():
            if hasattr(layer, "attention_bias_cache"):
                layer.register_forward_pre_hook(_clear_cached_biases)
        return module

    @property
    def _names_its_padding(self) -> bool:
        return getattr(self.built_config.get_text_config(), "pad_token_id", None) is not None

    def runner(self, architecture: HuggingFace) -> TokenRunner:
        """Gives the way to run a text model on a batch, with the architecture's `padding`."""
        borrowed = not self._names_its_padding
        if architecture.padding != "max_length":
            alone, left = architecture.padding == "none", architecture.padding == "left"
            return TokenRunner(alone=alone, left=left, borrowed_padding=borrowed)
        if not settings.has_tokenizer(self._files):
            return TokenRunner(width=architecture.max_length)
        return TokenRunner(
            width=architecture.max_length,
            left=self.tokenizer.padding_side == "left",
            fill=self.tokenizer.pad_token_id,
        )

    def network(self, architecture: HuggingFace) -> Network:
        """Builds the untrained network or, for an adapter, a new one on its base."""
        return Network(
            self.adapter.module() if self.adapter else self.module(),
            _run_on_pictures if self.pictures else self.runner(architecture),
            takes_tokens=not self.pictures,
            channels_last=False,
            built_in=False,
        )

    def write(
        self,
        target: Path | IO[bytes],
        weights: Weights,
        removed_classes: Sequence[int] = (),
        name: str | None = None,
    ) -> None:
        """Writes the settings and `weights`, by default under the usual name, as a zip.

        A removed class loses its name, which may be a person's.
        """
        if self.adapter:
            defaults = {"task_type": self.task_type, "fan_in_fan_out": self.adapter.is_transposed}
            own = adapter_config.written(self.adapter.lora, self._files, defaults)
            files = {key: content for key, content in self._files.items() if key != CONFIG}
            write_folder(target, files | {ADAPTER_CONFIG: own}, weights, name or ADAPTER_WEIGHTS)
            return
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


def _clear_cached_biases(layer: Any, _: object) -> None:
    """LeViT keeps a copy of some weights in eval mode, which would outlast loading others."""
    layer.attention_bias_cache.clear()


def _run_on_pictures(module: nn.Module, x: Tensor) -> Tensor:
    logits: Tensor = module(pixel_values=x, return_dict=True).logits
    return logits
