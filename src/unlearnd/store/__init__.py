"""What the service keeps: tables in a database, and artifacts beside it. No torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unlearnd.settings import Settings
from unlearnd.store.artifacts import Artifacts, FolderArtifacts
from unlearnd.store.database import Database


@dataclass(frozen=True)
class Store:
    database: Database
    artifacts: Artifacts

    @classmethod
    def open(cls, settings: Settings) -> Self:
        return cls(open_database(settings), _open_artifacts(settings))


def open_database(settings: Settings) -> Database:
    location = settings.database_url or data_folder(settings) / "unlearnd.sqlite3"
    return Database(location, lease_seconds=settings.lease_seconds)


def _open_artifacts(settings: Settings) -> Artifacts:
    url, keep_seconds = settings.store_url, settings.keep_temporary_seconds
    if url and url.startswith("s3://"):
        from unlearnd.store.s3 import S3Artifacts  # boto3 is slow to import

        return S3Artifacts(url, data_folder(settings), keep_seconds)
    root = Path(url).resolve() if url else data_folder(settings) / "store"
    return FolderArtifacts(root, keep_seconds)


def data_folder(settings: Settings) -> Path:
    folder = settings.data_dir.resolve()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder
