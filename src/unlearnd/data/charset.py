"""Guesses the encoding of a text file with chardet, for tables and for lists of ids.

The command line imports this module, so it must not need numpy or pyarrow.
"""

import codecs
import io
import re
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import chardet

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.names import capital

_HEAD_BYTES, _SAMPLE_BYTES = 2**12, 2**16
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]
_OTHER_LATIN = ["cp1250", "cp1254", "cp1257"]
_READ_AS = {"ascii": "utf-8", "big5hkscs": "cp950"}


@dataclass(frozen=True)
class Guess:
    """The likeliest encoding of a file. Decode strictly with it, as it rests on a sample."""

    encoding: str
    lines: dict[int, bytes]
    """The file's first lines that are not ASCII, by line number."""

    def warnings(self, title: str, fix: str, *, may_quote: bool = True) -> list[str]:
        """Return a warning that names the guess, unless it is a Unicode encoding.

        Raises `InvalidInput` for UTF-8 with a few broken lines: a code page would garble the
        accents in all the others.
        """
        if self.encoding in _UNICODE:
            return []
        broken = [n for n, line in self.lines.items() if "\ufffd" in line.decode(errors="replace")]
        if len(broken) <= len(self.lines) / 2:
            where = f"line {broken[0]}" if broken else "a later line"
            raise InvalidInput(
                f"{capital(title)} is UTF-8, but {where} is not. Correct that line, or {fix}."
            )
        words = self.lines[broken[0]].decode(self.encoding, errors="replace")
        middle = next((n for n, character in enumerate(words) if not character.isascii()), 0)
        example = words[max(0, middle - 10) : middle + 10].strip()
        shown = f": line {broken[0]} then has {example!r}" if may_quote else ""
        return [
            f"{capital(title)} is not UTF-8, and was read as {self.encoding}{shown}. If that is "
            f"wrong, {fix}."
        ]


def guess_encoding(file: BinaryIO, candidates: list[str] | None = None) -> Guess | None:
    """Guess a seekable file's encoding, or return None if it is not text. Closes the file.

    By default the `candidates` are the Unicode encodings and the Windows code pages.
    """
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    lines = _non_ascii_lines(file)
    # UTF-16 has zero bytes, and cannot be cut into lines before it is decoded. The last line end
    # keeps a final accent from looking like UTF-8 that was cut short.
    sample = head if b"\0" in head else b"".join(lines.values()) + b"\n"
    name = chardet.detect(
        sample,
        max_bytes=_SAMPLE_BYTES,
        include_encodings=candidates or _candidates(sample),
        compat_names=False,
        prefer_superset=False,
    )["encoding"]
    return Guess(_READ_AS.get(name, codecs.lookup(name).name), lines) if name else None


def _candidates(sample: bytes) -> list[str]:
    """List the encodings to choose from. A few Western accents would fit any code page."""
    non_latin_word = re.search(rb"(?<![\w\x80-\xff])([\x80-\xff][\x40-\xff]){2}", sample)
    accented_words = set(re.findall(rb"\w{0,20}[\x80-\xff]\w*", sample))
    return [
        *_UNICODE,
        "cp1252",
        *(_OTHER_SCRIPTS if non_latin_word else []),
        *(_OTHER_LATIN if len(accented_words) >= 50 else []),
    ]


def _non_ascii_lines(file: BinaryIO) -> dict[int, bytes]:
    """Sample the lines that tell encodings apart, however late the first one comes."""
    lines: dict[int, bytes] = {}
    number, size = 1, 0
    with io.TextIOWrapper(file, "latin-1") as text:  # one character a byte, and any line ends
        for piece in iter(partial(text.readline, _SAMPLE_BYTES), ""):
            if not piece.isascii():
                lines[number] = lines.get(number, b"") + piece.encode("latin-1")
                if (size := size + len(piece)) > _SAMPLE_BYTES:
                    break
            number += piece[-1] == "\n"
    return lines
