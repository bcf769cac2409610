"""The errors for a module that cannot become a graph, and the user's line that they point to."""

import linecache
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import pydantic
import torch

from unlearnd import graph
from unlearnd.contracts.errors import InvalidInput

SourceLine = tuple[str, int]
"""A file and a line number."""

_LIBRARIES = tuple(
    f"{Path(f).parent}/" for f in (torch.__file__, pydantic.__file__, graph.__file__)
)
_PYTHON = (sysconfig.get_path("stdlib"), "<frozen")
_WAYS_OUT = (
    "If you cannot change that, upload the checkpoint with a built-in architecture, or have your "
    "operator install the class as a plugin."
)


class Untraceable(InvalidInput):
    """The module cannot be converted to a graph."""


class Unsupported(Exception):
    """The module does something that a graph cannot express.

    Without a `line`, raise it inside the user's `forward`, so that the traceback shows one.
    """

    def __init__(self, cause: str, line: SourceLine | None = None) -> None:
        super().__init__(cause)
        self.line = line


def refusal(module: object, error: Exception) -> Untraceable:
    """Turns an error from tracing into a message for the module's author."""
    cause, line = str(error).strip().rstrip("."), _line_of(error)
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        cause = f"a graph cannot hold its {'.'.join(map(str, first['loc']))} ({first['msg']})"
    elif not isinstance(error, Unsupported):
        cause = f"it fails while it is traced ({cause})"
    place = f" See {line[0]}, line {line[1]}: `{source_of(line)}`." if line else ""
    return Untraceable(
        f"{type(module).__name__} cannot be sent as a graph: {cause}.{place} {_WAYS_OUT}"
    )


def source_of(line: SourceLine | None) -> str:
    """Gives a line's code, or nothing where its file cannot be read."""
    return linecache.getline(*line).strip() if line else ""


def is_a_guard(line: SourceLine | None) -> bool:
    """Tells whether a line is an `assert`, or an `if` whose body only raises."""
    if line is None:
        return False
    code, following = source_of(line), source_of((line[0], line[1] + 1))
    return code.startswith("assert ") or (code.startswith("if ") and following.startswith("raise "))


def current_line() -> SourceLine | None:
    """Finds the line of the user's code that is running."""
    return _first_of_the_user(traceback.walk_stack(None))


def _line_of(error: BaseException | None) -> SourceLine | None:
    if error is None:
        return None
    if isinstance(error, Unsupported) and error.line:
        return error.line
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return _first_of_the_user(frames) or _line_of(error.__cause__)


def _first_of_the_user(frames: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
    for frame, number in frames:
        file = frame.f_code.co_filename
        is_of_python = file.startswith(_PYTHON) and "-packages" not in file
        if not (is_of_python or file.startswith(_LIBRARIES)):
            return file, number
    return None
