"""Calls `transformers`, which is optional and takes seconds to import, when it is first needed."""

import importlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unlearnd.contracts.errors import InvalidInput, UnlearndError


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InvalidInput(
            "This worker cannot open Hugging Face models. Install unlearnd[huggingface] on it."
        ) from error


def peft() -> Any:
    """Gives the library of adapters."""
    return _imported("peft")


def transformers() -> Any:
    """Gives the library, with its logging turned down."""
    library = _imported("transformers")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


@contextmanager
def as_invalid(
    action: str, fix: str = "Check that from_pretrained opens it.", library: str = "transformers"
) -> Iterator[None]:
    """Turns an error of the library into `InvalidInput`, which says that `action` failed."""
    try:
        yield
    except (UnlearndError, MemoryError):
        raise
    except Exception as error:  # settings that do not fit can raise nearly anything
        cause = " ".join(str(error).split())[:400]
        raise InvalidInput(
            f"{library} cannot {action} ({type(error).__name__}: {cause}). {fix}"
        ) from error


def from_files(auto_class: Any, files: Mapping[str, bytes], **options: Any) -> Any:
    """Calls `from_pretrained` on a folder that holds nothing but these sanitised files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return auto_class.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False, **options
        )
