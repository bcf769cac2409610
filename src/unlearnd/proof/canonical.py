"""One spelling for each JSON value, so that it has one digest."""

import hashlib
import json
from pathlib import Path
from typing import Any


def encode(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def decode(text: str | bytes) -> Any:
    """Refuses a repeated key, which a person and a program might read differently."""

    def each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return found

    return json.loads(text, object_pairs_hook=each_once)


def digest(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
