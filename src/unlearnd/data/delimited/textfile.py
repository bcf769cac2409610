"""Opens a text file, which may be compressed or in memory, in a known encoding."""

import io
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.names import capital

_CHUNK = 2**20


@dataclass(frozen=True)
class TextFile:
    """A text file with its encoding, and the warning to show if that was a guess."""

    open_bytes: Callable[[], Any]
    title: str
    """What messages call the file."""
    encoding: str
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open the file past its byte-order mark, with line ends untranslated.

        A byte that does not fit the encoding raises `InvalidInput`, so no id is altered.
        """
        try:
            with io.TextIOWrapper(self.open_bytes(), self.encoding, newline="") as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except UnicodeError as error:
            raise InvalidInput(
                f"{capital(self.title)} is not all {self.encoding}. Save it again as UTF-8, or "
                "give a dataset its true `encoding`."
            ) from error

    def chunks(self) -> Generator[str, None, None]:
        """Yield the text in pieces of bounded size."""
        with self.open() as file:
            yield from iter(lambda: file.read(_CHUNK), "")
