"""Finds a project's things. Another project's are simply not found."""

from pathlib import Path
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, NotFound
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store.artifacts import Artifacts
from unlearnd.store.tables import UPLOAD_NAME, Dataset, File, Model, Owned

Thing = TypeVar("Thing", bound=Owned)
Prepared = TypeVar("Prepared", Dataset, Model)


def get(session: Session, table: type[Thing], project_id: str, id: str) -> Thing:
    found = session.scalar(select(table).filter_by(id=id, project_id=project_id))
    if found is None:
        raise NotFound(
            f"There is no {table.__name__.lower()} with the id {id}. Use the `id` that the "
            "service answered when it was created."
        )
    return found


def get_ready(session: Session, table: type[Prepared], project_id: str, id: str) -> Prepared:
    found = get(session, table, project_id, id)
    noun = table.__name__.lower()
    if found.job.status in ("queued", "running"):
        raise Conflict(f"The {noun} is being prepared. Wait with GET /{noun}s/{id}?wait=60.")
    if found.job.status != "succeeded":
        raise Conflict(f"The {noun} was rejected, so add it again. {found.job.error or ''}".strip())
    return found


def upload_path(artifacts: Artifacts, file: File) -> Path:
    return artifacts.local(file.artifact) / UPLOAD_NAME


def open_dataset(artifacts: Artifacts, dataset: Dataset) -> PreparedDataset:
    assert dataset.job.artifact is not None, "only ready datasets are opened"
    return PreparedDataset(artifacts.local(dataset.job.artifact))
