"""Completes the ledger for weights that the service has not fingerprinted yet."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.ledger import changes
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.recognition import KnownWeights, has_other_matrix
from unlearnd.core.ledger.recording import binding_parents
from unlearnd.core.models.strategies import training_of
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import WEIGHTS_FILE, Artifacts
from unlearnd.store.artifacts.errors import Damaged
from unlearnd.store.db.tables import Exposure, File, Model, Version

Unread = dict[str | int, Path]
"""Checkpoints, each by the id of its file or the `seq` of its exposure."""


def unread(session: Session, artifacts: Artifacts, model: Model) -> Unread:
    """Fetches the model's `init` and versions that are stored and have no fingerprint."""
    found: Unread = {}
    init = (training := training_of(model)) and training.pretrained_file
    if file := session.scalar(select(File).filter_by(id=init, erased=None, tensors=None)):
        found[file.id] = catalog.upload_path(artifacts, file)
    old = select(Exposure.seq, Version.artifact).where(
        Exposure.model_id == model.id, Exposure.tensors.is_(None)
    )
    for seq, artifact in session.execute(
        old.join(Exposure.published).where(Version.erased.is_(None))
    ).all():
        with suppress(Damaged):  # whatever needs the file reports that
            found[seq] = artifacts.file(artifact, WEIGHTS_FILE)
    return found


def of(session: Session, version: Version) -> bytes | None:
    """Returns a version's fingerprint, if it has one."""
    own = select(Exposure.tensors).filter_by(model_id=version.model_id, version=version.number)
    return session.scalar(own)


def versions_like(session: Session, model: Model, init: File) -> list[Version]:
    """Lists the kept versions that may have the same matrices as `init`, and reads no file."""
    own = select(Exposure.version, Exposure.tensors).filter_by(model_id=model.id)
    kept = {version.number: version for version in model.kept_versions}
    found = session.execute(own.where(Exposure.version.in_(kept)))
    tensors = {exposure.version: exposure.tensors for exposure in found}
    return [
        v for number, v in kept.items() if not has_other_matrix(tensors.get(number), init.tensors)
    ]


def store(session: Session, model: Model, found: dict[str | int, bytes]) -> None:
    """Stores fingerprints, and draws what follows from them."""
    ledger = Ledger(session)
    for key, tensors in found.items():
        (
            ledger.file(key) if isinstance(key, str) else session.get_one(Exposure, key)
        ).tensors = tensors
    session.flush()
    link(session, model)


def link(session: Session, model: Model) -> None:
    """Gives every `init` and every old upload the ancestors that can now be recognised in it."""
    catalog.lock_requests(session, model.project_id)
    known = KnownWeights(session, model.project_id)
    known.update_inits()
    ledger = Ledger(session)
    for each in known.versions:
        if each.origin == "uploaded" and not each.parents:
            _recognise(ledger, known, each)
    changes.note_new_ancestors(session, known)


def _recognise(ledger: Ledger, known: KnownWeights, upload: Exposure) -> None:
    """Finds the older weights in an upload from before the ledger.

    A parent on the same dataset counts only against an attestation: else the upload holds its rows
    already.
    """
    assert upload.published is not None
    if parents := known.match(upload.tensors, upload.published.sha256, before=upload).parents:
        upload.parents = [each.seq for each in parents]
        upload.ancestors = upload.ancestors + [
            each.seq
            for each in binding_parents(ledger, upload.model, parents, upload.attest)
            if upload.attest or each.model.dataset is not upload.model.dataset
        ]
