"""Finds a project's resources by id. Those of another project are reported as not found."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray
from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, Gone, NotFound
from unlearnd.data.dataset import INPUTS_FILE, ROWS_FILE, SUMMARY_FILE, PreparedDataset
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.artifacts.errors import UNMATCHED, Damaged
from unlearnd.store.db.database import lock
from unlearnd.store.db.tables import UPLOAD_NAME, Dataset, Erasable, File, Job, Model, Owned

Thing = TypeVar("Thing", bound=Owned)
Prepared = TypeVar("Prepared", Dataset, Model)


def get(session: Session, table: type[Thing], project_id: str, id: str) -> Thing:
    """Returns a resource. Raises `Gone` if it was purged, and `NotFound` if unknown or deleted."""
    found: Thing | None = session.scalar(_by_id(table), {"id": id, "project_id": project_id})
    erased = found.erased if isinstance(found, Erasable) else None
    noun = table.__name__.lower().removeprefix("subject")
    if erased == "purged":
        raise Gone(f"The {noun} {id} held forgotten rows. A purge destroyed it.")
    if found is None or erased:
        raise NotFound(
            f"There is no {noun} with the id {id}. It may be mistyped or deleted, or belong to "
            "another project."
        )
    return found


@cache  # building a statement takes about as long as running it
def _by_id(table: type[Any]) -> Select[Any]:
    return select(table).filter_by(id=bindparam("id"), project_id=bindparam("project_id"))


def get_ready(session: Session, table: type[Prepared], project_id: str, id: str) -> Prepared:
    """Returns a dataset or model, or raises `Conflict` if it is being prepared or was rejected."""
    found = get(session, table, project_id, id)
    noun = table.__name__.lower()
    if found.job.status in ("queued", "running"):
        wait = f"Wait with GET /{noun}s/{id}?wait=60."
        raise Conflict(f"The {noun} is being prepared. {wait}", code="preparing")
    if found.job.status != "succeeded":
        refusal = f"The {noun} was rejected, so add it again. {found.job.error or ''}"
        raise Conflict(refusal.strip(), code="rejected")
    return found


def hold(session: Session, project_id: str, *, alone: bool = False) -> None:
    """Locks the project's catalog until the commit.

    Writers share the lock. A transaction that destroys takes it `alone`, so that nothing starts to
    use a resource meanwhile.
    """
    lock(session, f"catalog {project_id}", shared=not alone)


def upload_path(artifacts: Artifacts, file: File) -> Path:
    """Returns the local path of an uploaded file."""
    return artifacts.file(file.artifact, UPLOAD_NAME)


def extra_file(artifacts: Artifacts, job: Job, name: str) -> Path | None:
    """Returns a file that a job wrote beside its weights, or None if absent or destroyed."""
    if job.erased or job.artifact is None or name not in artifacts.expected_names(job.artifact):
        return None
    return artifacts.file(job.artifact, name)


def open_dataset(
    artifacts: Artifacts, dataset: Dataset, *, afresh: bool = False
) -> PreparedDataset:
    """Opens a ready dataset, fetching all of its files."""
    assert dataset.job.artifact is not None, "only ready datasets are opened"
    _require_digests(artifacts, dataset.job.artifact)
    return PreparedDataset(artifacts.local(dataset.job.artifact, afresh=afresh))


def open_row_table(artifacts: Artifacts, dataset: Dataset) -> PreparedDataset:
    """Opens a ready dataset, but fetches its inputs, nearly all of its bytes, only if read."""
    assert dataset.job.artifact is not None, "only ready datasets are opened"
    return RowTable(artifacts, dataset.job.artifact)


def _require_digests(artifacts: Artifacts, key: str) -> None:
    if artifacts.manifest.get(key, ROWS_FILE) is None:
        raise Damaged(key, UNMATCHED)


class RowTable(PreparedDataset):
    """A stored dataset whose inputs are fetched only if they are read."""

    def __init__(self, artifacts: Artifacts, key: str) -> None:
        self._artifacts, self._key = artifacts, key
        artifacts.file(key, ROWS_FILE)
        _require_digests(artifacts, key)
        super().__init__(artifacts.file(key, SUMMARY_FILE).parent)

    @cached_property
    def inputs(self) -> NDArray[Any]:
        """Fetches the inputs file, and returns its array."""
        self._artifacts.file(self._key, INPUTS_FILE)
        return super().inputs


def lock_requests(session: Session, project_id: str) -> None:
    """Keeps others from changing the state of the project's requests until the commit."""
    lock(session, f"requests {project_id}")
