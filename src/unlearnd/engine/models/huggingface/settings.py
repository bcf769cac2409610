"""Sanitises a saved folder's JSON files, so that none can name code, a file or a download."""

import json
import re
from collections.abc import Mapping
from typing import Any

from unlearnd.contracts.base import TaskName
from unlearnd.contracts.errors import InvalidInput

PICTURES = "preprocessor_config.json"
WITHOUT_A_PROCESSOR = "Give `resize`, `mean` and `std` in `input`, which take its place."
_PROCESSOR = "processor_config.json"
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
# Only files that the library reads are kept. Any other could hold rows, and reach a download.
_VOCABULARIES = re.compile(
    r"tokenizer(\.[\d.]+)?\.json|tekken\.json|vocab(-src|-tgt)?\.(txt|json)|byte_maps\.json"
    r"|[\w.]+\.(model(\.v\d+)?|spm|tokenizer)"
)
_OTHERS = re.compile(
    r"(config|generation_config|added_tokens|emoji|normalizer)\.json|chat_template\.(jinja|json)"
    r"|(entity|target)_vocab\.json|word_(shape|pronunciation)\.json|(merges|dict)\.txt|bpe\.codes"
)
_WITHOUT_A_VOCABULARY = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")
_TOKENS = re.compile(r"\w+_tokens?(_\d)?|added_tokens_decoder|never_split")
_NAMES_A_FILE = re.compile(r"file|path|remote|vocab|merges|init_inputs|auto_map")
_CLASSES = re.compile(r"\w*(Tokenizer(Fast)?|Backend|ImageProcessor\w*|FeatureExtractor)")
_NAMES_A_CLASS = ("tokenizer_class", "image_processor_type", "feature_extractor_type")
_NOT_FINITE = [{"__float__": name} for name in ("Infinity", "-Infinity", "NaN")]
"""How the library writes these numbers in JSON."""
_CHOOSES_CODE = re.compile(
    r"_(?!num_labels).*|.*(implementation|kernels|_class)|(torch_)?dtype|image_processor_type"
    r"|custom_pipelines|transformers_weights|configuration_files|(fusion|distributed)_config"
)
_PROBLEM_TYPES: dict[TaskName, str] = {
    "classification": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}
_REFUSED = {
    "auto_map": "needs code of its own, and remote code never runs. Use a plugin",
    "quantization_config": "is quantised. Save it in floating point",
    "use_timm_backbone": "needs timm. Use a plugin",
    "use_pretrained_backbone": "downloads its backbone. Use a plugin",
    "backbone": "downloads its backbone. Use a plugin",
}


def is_setting(name: str) -> bool:
    """Tells whether a file name is one of the configuration or tokenizer files that are kept."""
    is_named = name in (PICTURES, _PROCESSOR, *_TOKENIZER_SETTINGS)
    return is_named or bool(_VOCABULARIES.fullmatch(name) or _OTHERS.fullmatch(name))


def read_json(files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    """Parses one of the folder's files as a JSON object; empty if the file is missing."""
    try:
        content = json.loads(files.get(name, b"{}"))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The folder's {name} is not JSON. Save the model again.") from error
    if not isinstance(content, dict):
        raise InvalidInput(f"The folder's {name} is not a JSON object. Save the model again.")
    return content


def cleaned_config(config: dict[str, Any]) -> dict[str, Any]:
    """Gives config.json without the keys that choose code; refuses unsupported models."""
    if not isinstance(config.get("model_type"), str) or config["model_type"].startswith("timm"):
        raise InvalidInput(
            "The folder's config.json names no `model_type` of transformers. For a ResNet of timm, "
            "upload its model.safetensors with the architecture `resnet`."
        )
    cleaned: dict[str, Any] = _cleaned(config)
    return cleaned


def _cleaned(value: Any) -> Any:
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    if not isinstance(value, dict) or value in _NOT_FINITE:
        return value
    for key, cause in _REFUSED.items():
        if value.get(key):
            raise InvalidInput(f"By `{key}` in its settings, the model {cause}.")
    return {
        key: item if key == "label2id" else _cleaned(item)
        for key, item in value.items()
        if not _CHOOSES_CODE.fullmatch(key) or (key in _NAMES_A_CLASS and _is_harmless(key, item))
    }


def for_task(config: dict[str, Any], task: TaskName) -> dict[str, Any]:
    """Sets `problem_type`, by which the library chooses a loss and a pipeline's activation.

    Refuses a model that says it has another task. One output may still stand for two classes.
    """
    own = next(
        (t for t, name in _PROBLEM_TYPES.items() if name == config.get("problem_type")), task
    )
    labels = config.get("id2label")
    one_output = len(labels) == 1 if isinstance(labels, dict) else config.get("num_labels") == 1
    if (
        task in _PROBLEM_TYPES
        and own != task
        and not (task == "classification" and (one_output or own == "regression"))
    ):
        raise InvalidInput(
            f"By its config.json, the model's problem_type is {config['problem_type']}, but the "
            f'dataset\'s task is {task}. Add the dataset again with "task": "{own}".'
        )
    is_stated = task != "classification" and task in _PROBLEM_TYPES
    return config | {"problem_type": _PROBLEM_TYPES[task]} if is_stated else config


def for_fine_tuning(config: dict[str, Any]) -> dict[str, Any]:
    """Drops the settings that describe a pretrained model's head, and its weights' precision."""
    dropped = ("num_labels", "_num_labels", "problem_type", "dtype", "torch_dtype")
    return {key: value for key, value in config.items() if key not in dropped}


def has_tokenizer(files: Mapping[str, bytes]) -> bool:
    """Tells whether the folder has a vocabulary, or names a tokenizer that needs none."""
    named = read_json(files, "tokenizer_config.json").get("tokenizer_class")
    return named in _WITHOUT_A_VOCABULARY or any(map(_VOCABULARIES.fullmatch, files))


def without_tokenizer(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Leaves out the tokenizer's files."""
    others = ("config.json", "generation_config.json", PICTURES, _PROCESSOR)
    return {name: content for name, content in files.items() if name in others}


def tokenizer_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Gives the tokenizer's files, without the settings that could name a path or code."""
    if not has_tokenizer(files):  # the library would make one that knows no words
        raise InvalidInput(
            "The folder has no tokenizer. Add it with tokenizer.save_pretrained(folder); if the "
            "folder is from a cache, pack the files and not their links."
        )
    cleaned = {name: content for name, content in files.items() if name != "config.json"}
    for name in cleaned.keys() & set(_TOKENIZER_SETTINGS):
        cleaned[name] = json.dumps(_harmless(read_json(files, name))).encode()
    return cleaned


def processor_settings(files: Mapping[str, bytes]) -> dict[str, Any]:
    """Gives the image processor's settings, without those that could name a path or code.

    A processor of both texts and pictures saves them inside its own.
    """
    nested = read_json(files, _PROCESSOR).get("image_processor")
    return _harmless(nested if isinstance(nested, dict) else read_json(files, PICTURES))


def _harmless(given: dict[str, Any]) -> dict[str, Any]:
    _cleaned({"auto_map": given.get("auto_map")})
    return {key: value for key, value in given.items() if _is_harmless(key, value)}


def _is_harmless(key: str, value: object) -> bool:
    """Tells whether a setting of a tokenizer or processor can name no file on the worker."""
    if key in _NAMES_A_CLASS:
        return isinstance(value, str) and bool(_CLASSES.fullmatch(value))
    if _NAMES_A_FILE.search(key):
        return False
    if _TOKENS.fullmatch(key) or key == "chat_template":  # it is rendered in a sandbox
        return True
    if isinstance(value, dict):
        return all(_is_harmless(inner, item) for inner, item in value.items())
    if isinstance(value, list):
        return all(_is_harmless(key, item) for item in value)
    return not (isinstance(value, str) and re.search(r"[/.]", value))
