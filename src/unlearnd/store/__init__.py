"""What the service keeps: tables in a database, and artifacts beside it. No torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unlearnd.settings import Settings
from unlearnd.store.artifacts import Artifacts
from unlearnd.store.database import Database


@dataclass(frozen=True)
class Store:
    database: Database
    artifacts: Artifacts

    @classmethod
    def open(cls, settings: Settings) -> Self:
        folder = settings.data_dir.resolve()
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        database = Database(settings.database_url or folder / "unlearnd.sqlite3")
        return cls(database, Artifacts(Path(settings.store_url or folder / "store").resolve()))
