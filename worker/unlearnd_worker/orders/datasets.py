"""Orders that read a dataset."""

from dataclasses import dataclass
from pathlib import Path

from unlearnd.data.dataset import Summary


@dataclass(frozen=True)
class PrepareDataset:
    file: Path
    test_file: Path | None
    classes: list[str] | None
    holdout: bool
    max_unpacked_bytes: int


@dataclass(frozen=True)
class DatasetPrepared:
    summary: Summary
    sha256: str
