"""The payload that rewrites a dataset without its purged rows."""

from dataclasses import dataclass
from pathlib import Path

from unlearnd.data.dataset import Summary


@dataclass(frozen=True)
class Rewrite:
    """Asks the child to rewrite a dataset and its pool scores without the dropped rows."""

    dataset: Path
    drop: bytes
    name: str
    """The new dataset's folder in the output."""
    folds: dict[str, Path]
    """Pool scores, each by its new folder in the output."""


@dataclass(frozen=True)
class DatasetRewritten:
    """The result of `Rewrite`."""

    summary: Summary
    sha256: str
    folds: dict[str, str]
    """The SHA-256 of each fold's new scores, by its folder."""
