"""Stores the service's state: tables in a database, and artifacts beside it. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unlearnd.settings import Settings
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.artifacts.folder import FolderArtifacts
from unlearnd.store.artifacts.manifest import Manifest
from unlearnd.store.db.database import Database


@dataclass(frozen=True)
class Store:
    """The database and the artifact store of one deployment."""

    database: Database
    artifacts: Artifacts

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Opens the database and the artifact store that the settings name."""
        database = open_database(settings)
        return cls(database, _open_artifacts(settings, Manifest(database)))


def open_database(settings: Settings) -> Database:
    """Opens the configured database, or by default an SQLite file in the data folder."""
    location = settings.database_url or data_folder(settings) / "unlearnd.sqlite3"
    return Database(location, lease_seconds=settings.lease_seconds)


def _open_artifacts(settings: Settings, manifest: Manifest) -> Artifacts:
    url, keep_seconds = settings.store_url, settings.keep_temporary_seconds
    if url and url.startswith("s3://"):
        from unlearnd.store.artifacts.s3 import S3Artifacts  # boto3 is slow to import

        return S3Artifacts(url, data_folder(settings), keep_seconds, manifest)
    root = Path(url).resolve() if url else data_folder(settings) / "store"
    return FolderArtifacts(root, keep_seconds, manifest)


def data_folder(settings: Settings) -> Path:
    """Returns the data folder. A missing one is created, readable by its owner only."""
    folder = settings.data_dir.resolve()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder
