"""Looks at an uploaded checkpoint for weights that loading it would drop without a word."""

import re
from pathlib import Path

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.engine.models.checkpoints.folder import (
    HOLDS_AN_ADAPTER,
    is_saved_folder,
    refuse_adapter,
)
from unlearnd.engine.models.checkpoints.reading import read_checkpoint, sets_of_weights

_OF_AN_ADAPTER = re.compile(r"\.lora_(embedding_)?[AB]\b")


def review_upload(
    path: Path, *, is_huggingface: bool, weights_key: str | None = None, is_init: bool = False
) -> list[str]:
    """Refuses an adapter, and warns of further sets of weights in the file.

    Other architectures refuse unknown keys anyway, and a graph may have an adapter's as its own.
    """
    is_folder = is_saved_folder(path)
    if is_folder:
        refuse_adapter(path)
    if is_huggingface and any(map(_OF_AN_ADAPTER.search, read_checkpoint(path, weights_key))):
        raise InvalidInput(f"The checkpoint {HOLDS_AN_ADAPTER}")
    taken, others = (None, []) if is_folder or weights_key else sets_of_weights(path)
    if not others:
        return []
    if is_init:
        return [
            f"`training.init` was taken from {taken!r}, and also holds {some(others)}. To start "
            "from one of those, save it alone."
        ]
    return [
        f"The checkpoint's weights were taken from {taken!r}. It also holds {some(others)}, which "
        "no download will have. If you deploy those, add the model again with that name as "
        "`weights_key`."
    ]
