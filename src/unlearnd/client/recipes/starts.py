"""Finds, keeps or describes the weights that a training began from."""

import atexit
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import NAMED_STARTS

HUB = "hf:"
_ID = re.compile(r"[A-Za-z0-9_-]+")
_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")
_BASE_IN_A_CARD = re.compile(r"^base_model: *['\"]?([^\s'\"]+)['\"]? *$", re.MULTILINE)
_OF_A_TRAINER = ("trainer_state.json", "training_args.bin")
_SETTINGS = ["*.json", "*.txt", "*.model", "*.codes", "*.jinja"]


def keep(model: Any, folder: str | os.PathLike[str] | None, processor: Any = None) -> str:
    """Saves a model's present weights in a new place within `folder`, and gives their path."""
    if folder is not None:
        Path(folder).mkdir(parents=True, exist_ok=True)
    place = Path(tempfile.mkdtemp(prefix="start-", dir=folder)).resolve()
    if folder is None:
        atexit.register(shutil.rmtree, place, ignore_errors=True)
    if hasattr(model, "save_pretrained"):
        for part in (model, processor):
            if part is not None:
                part.save_pretrained(place)
        return str(place)
    from unlearnd.graph.trace import upload

    upload.save_weights(model, place / "start.pt")
    return str(place / "start.pt")


def drawn_like(model: Any) -> dict[str, Any]:
    """Gives the `start` that draws weights like this untrained module's; empty if none does."""
    from unlearnd.graph.trace import draws

    start, others = draws.of_module(model)
    return {} if others else {"start": start, "init": "default"}


def completed(
    training: Mapping[str, Any] | None, checkpoint: object, build: Callable[[], Any] | None
) -> Mapping[str, Any] | None:
    """Gives a recipe the start that `build` or the checkpoint's folder shows.

    A model on the hub is fetched, so that `init` is a name, an id, a `File` or a path.
    """
    if training is None or "trainer" in training:
        if build is not None:
            raise InvalidInput("`build` describes how a recipe starts. Give one as `training`.")
        return training
    recipe = dict(training) if build is None else with_start_of(build, dict(training))
    is_folder = isinstance(checkpoint, str | os.PathLike) and Path(checkpoint).is_dir()
    if "init" not in recipe and is_folder and (base := base_of_folder(Path(str(checkpoint)))):
        recipe["init"] = base
    init = recipe.get("init")
    if isinstance(init, str) and init.startswith(HUB):
        recipe["init"] = fetched(init)
    elif isinstance(init, str) and not (is_id(init) or Path(init).exists()):
        raise InvalidInput(
            f"`training.init` names {init}, which does not exist. For a model on the hub, write "
            '"hf:ORG/NAME". Recorded weights outlast their program only with `keep_in`.'
        )
    return recipe


def is_id(init: object) -> bool:
    """Tells whether an `init` is a named start or a file's id, and not something to upload."""
    if not isinstance(init, str):
        return False
    return init in NAMED_STARTS or bool(_ID.fullmatch(init) and not Path(init).exists())


def with_start_of(build: Callable[[], Any], training: dict[str, Any]) -> dict[str, Any]:
    """Adds to a recipe how the function `build` starts its module.

    If it sets values that no simple draw gives, such as pretrained ones, they become the `init`.
    """
    from unlearnd.graph.trace import draws

    start, others = draws.of_function(build)
    if others and training.get("init", "default") == "default":
        return training | {"init": keep(draws.built(build, 0), None)}
    return training | {"start": start}


def is_a_trainers_output(name: str) -> bool:
    """Tells whether a local folder holds an earlier fine-tuning, perhaps on the same people."""
    return bool(name) and any(Path(name, file).exists() for file in _OF_A_TRAINER)


def base_named(name: str, revision: str | None = None) -> str | None:
    """Gives the `init` for the name that `from_pretrained` was called with, unless in doubt."""
    if name and Path(name).is_dir():
        return None if is_a_trainers_output(name) else str(Path(name).resolve())
    if not _HUB_NAME.fullmatch(name) or name.startswith("."):
        return None
    return f"{HUB}{name}@{revision}" if revision else f"{HUB}{name}"


def base_of_folder(folder: Path) -> Path | None:
    """Fetches the pretrained model that a fine-tuned folder's model card or settings name."""
    names: list[str] = []
    revision = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        adapter = json.loads((folder / "adapter_config.json").read_bytes())
        names += filter(None, [adapter["base_model_name_or_path"]])
        revision = adapter.get("revision")
    with suppress(OSError, ValueError):
        names += _BASE_IN_A_CARD.findall((folder / "README.md").read_text("utf-8"))
    with suppress(OSError, ValueError, KeyError, TypeError):
        names.append(str(json.loads((folder / "config.json").read_bytes())["_name_or_path"]))
    if not (names and (base := base_named(str(names[0]), revision))):
        return None
    with suppress(InvalidInput):  # the service then asks for it
        found = fetched(base) if base.startswith(HUB) else Path(base)
        return None if found.samefile(folder) else found
    return None


def fetched(source: str) -> Path:
    """Downloads `hf:ORG/NAME@REVISION` into Hugging Face's cache, and gives its folder."""
    name, _, revision = source.removeprefix(HUB).partition("@")
    try:
        from huggingface_hub import snapshot_download

        for weights in ("model*.safetensors", "pytorch_model*.bin", "adapter_model.*"):
            files = [weights, *_SETTINGS]
            folder = Path(snapshot_download(name, revision=revision or None, allow_patterns=files))
            if any(folder.glob(weights)):
                return folder
    except Exception as error:  # a missing library, or any fault of the hub or the network
        raise InvalidInput(
            f"{source} cannot be fetched ({type(error).__name__}: {str(error)[:200]}). Check the "
            "name and that huggingface_hub is installed, or give a local folder."
        ) from error
    raise InvalidInput(f"{source} holds no weights for PyTorch. Name another model.")
