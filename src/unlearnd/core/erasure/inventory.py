"""Lists what the database expects the store to hold, and checks it byte for byte."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.evidence.signing import PRIVATE_FILE, stored_key
from unlearnd.core.models import baselines, strategies
from unlearnd.data.dataset import ROWS_FILE
from unlearnd.store.artifacts.base import (
    CHECKPOINT_PREFIX,
    FOLDER_FILE,
    OUTPUTS_FILE,
    WEIGHTS_FILE,
    Artifacts,
)
from unlearnd.store.artifacts.errors import UNMATCHED, Damaged, StoreRefused
from unlearnd.store.db.tables import (
    UPLOAD_NAME,
    Baseline,
    Dataset,
    Exposure,
    File,
    Job,
    Model,
    SavedState,
    SigningKey,
    Version,
)
from unlearnd.store.queue.job_kinds import JobKind

Kind = Literal[
    "upload", "dataset", "version", "stage", "baseline", "output", "signing key", "cache"
]

WITHOUT_A_BACKUP: dict[Kind, str] = {
    "upload": "upload the file again, and use the new id",
    "dataset": "add the data again with `follows`, and train or upload its models anew",
    "version": "give its downloads to --restore-from, or else delete the model and add it again",
    "stage": "give the models that began from it another `training.init`",
    "baseline": "discard it with --discard-baselines, and ask for the baselines again",
    "output": "send the job's request again",
    "signing key": "run `unlearnd signing-key rotate`",
    "cache": "do nothing: it is computed again",
}


@dataclass(frozen=True)
class Item:
    """Files of one artifact, with the id of what they belong to."""

    kind: Kind
    owner: str
    key: str
    required: str | None = None
    """The name of a file that it has in any release."""
    prefix: str | None = ""
    """Begins the names of its other files. None if it has no others."""


@dataclass(frozen=True)
class Finding:
    """The state of one file."""

    kind: Kind
    owner: str
    file: str
    fault: str | None = None
    has_digest: bool = True


def of_upload(file: File) -> Item:
    """Returns an upload's item."""
    return Item("upload", file.id, file.artifact, UPLOAD_NAME, None)


def of_dataset(dataset: Dataset) -> Item:
    """Returns a ready dataset's item."""
    return Item("dataset", dataset.id, str(dataset.job.artifact), ROWS_FILE)


def of_version(version: Version) -> Item:
    """Returns the item of a version's checkpoints, in all formats."""
    required = _weights_file(version.model)
    return Item("version", version.model_id, version.artifact, required, CHECKPOINT_PREFIX)


def _weights_file(model: Model) -> str:
    return FOLDER_FILE if strategies.is_opaque(model) else WEIGHTS_FILE


def everything(session: Session) -> Iterator[Item]:
    """Yields the items of all projects. Where two have the same file, the first says more."""
    yield from map(of_upload, session.scalars(select(File).filter_by(erased=None)))
    datasets = session.scalars(select(Dataset))
    yield from (of_dataset(dataset) for dataset in datasets if dataset.is_ready)
    yield from map(of_version, session.scalars(select(Version).filter_by(erased=None)))
    for stage in session.scalars(select(Exposure).where(Exposure.artifact.is_not(None))):
        yield Item("stage", stage.model_id, str(stage.artifact), _weights_file(stage.model))
    for each in session.scalars(select(Baseline)):
        required = None if baselines.is_pool_model(each) else WEIGHTS_FILE
        yield Item("baseline", each.id, each.artifact, required)
    for state in session.scalars(select(SavedState)):
        yield Item("cache", state.model_id, state.artifact, state.slot, None)
    for key in session.scalars(select(SigningKey).filter_by(retired_at=None)):
        if key.artifact:
            yield Item("signing key", key.id, key.artifact, PRIVATE_FILE, None)
    outputs = select(Job.id, Job.artifact).filter_by(status="succeeded", erased=None)
    outputs = outputs.where(Job.kind.not_in((JobKind.DATASET, JobKind.PURGE)))
    owners = {artifact: id for id, artifact in session.execute(outputs.order_by(Job.seq.desc()))}
    yield from (Item("output", id, artifact) for artifact, id in owners.items() if artifact)


def files_of(artifacts: Artifacts, item: Item) -> list[tuple[str, str]]:
    """Lists the key and name of each whole file and each piece that an item should have."""
    others = [] if item.prefix is None else artifacts.expected_names(item.key)
    own = [name for name in others if name.startswith(item.prefix or "")]
    names = {*own, *filter(None, [item.required])}
    return sorted({file for name in names for file in artifacts.stored_as(item.key, name)})


def verify(artifacts: Artifacts, item: Item, key: str, name: str) -> bool:
    """Works like `Artifacts.verify`, for one of an item's files."""
    has_digest = artifacts.verify(key, name)
    if item.kind == "dataset" and name == ROWS_FILE and not has_digest:
        raise Damaged(item.key, UNMATCHED)
    if item.kind == "signing key":  # its id serves as its digest
        stored_key(artifacts, item.key, item.owner)
        return True
    return has_digest


def inspect(artifacts: Artifacts, items: list[Item]) -> Iterator[Finding]:
    """Reads each file of the items once, and yields its state."""
    seen = set()
    for item in items:
        for key, name in files_of(artifacts, item):
            if (file := f"{key}/{name}") in seen:
                continue
            seen.add(file)
            kind = "cache" if name == OUTPUTS_FILE else item.kind
            try:
                has_digest = verify(artifacts, item, key, name)
                yield Finding(kind, item.owner, file, has_digest=has_digest)
            except Damaged as error:
                yield Finding(kind, item.owner, error.key, error.fault)
            except StoreRefused as error:
                yield Finding(kind, item.owner, file, f"cannot be read. {error}".removesuffix("."))
