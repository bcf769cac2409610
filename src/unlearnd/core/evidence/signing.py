"""Manages the keys that sign certificates. The database holds only their public halves.

Whoever can change the log's table must not also be able to sign for it. So the private key lies
in the store, which every worker shares anyway, or in a file that the operator gives the workers.
"""

import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, InvalidInput, NotFound, Unavailable
from unlearnd.proof import envelope
from unlearnd.store import Store, tombstones
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.artifacts.errors import CHANGED, Damaged, StoreRefused
from unlearnd.store.db import audit_log
from unlearnd.store.db.database import lock
from unlearnd.store.db.tables import Project, SigningKey, utc_now

PRIVATE_FILE = "private.pem"


def current(store: Store) -> SigningKey:
    """Returns the key that signs now. The first call generates one."""
    with store.database.read() as session:
        found = _current(session)
    return found or _generate(store, audit_log.SERVICE, replace=False)


def public_key(store: Store, keyid: str | None) -> str:
    """Returns a public key as PEM: the one with this id, or by default the current one."""
    if keyid is None:
        return current(store).public_key
    with store.database.read() as session:
        pem = session.scalar(select(SigningKey.public_key).filter_by(id=keyid))
    if pem is None:
        raise NotFound("This service never had a key with this id. Use a certificate's `keyid`.")
    return pem


def rotate(store: Store, actor: str) -> SigningKey:
    """Replaces the signing key, or raises `Conflict` if it comes from the operator's file."""
    if current(store).artifact is None:
        raise Conflict(
            "The key comes from UNLEARND_SIGNING_KEY_FILE. To rotate it, restart the workers "
            "with another file."
        )
    return _generate(store, actor, replace=True)


def signer(store: Store, own_file: Path | None) -> Ed25519PrivateKey:
    """Returns the private key to sign with. A new key in `own_file` replaces the current one."""
    if own_file is not None:
        return _adopt(store, own_file)
    if (artifact := (row := current(store)).artifact) is None:
        raise Unavailable("Certificates are signed with your key. Set UNLEARND_SIGNING_KEY_FILE.")
    with suppress(Damaged, StoreRefused):
        return stored_key(store.artifacts, artifact, row.id)
    raise Unavailable(
        f"The store has lost the signing key, {artifact}/{PRIVATE_FILE}. Restore it from a backup, "
        "or run `unlearnd signing-key rotate`."
    )


def stored_key(artifacts: Artifacts, artifact: str, keyid: str) -> Ed25519PrivateKey:
    """Reads a private key from the store, or raises `Damaged` unless it has this id."""
    with suppress(InvalidInput):
        key = _read(artifacts.file(artifact, PRIVATE_FILE))
        if envelope.key_id(key.public_key()) == keyid:
            return key
    raise Damaged(f"{artifact}/{PRIVATE_FILE}", CHANGED)


def _current(session: Session) -> SigningKey | None:
    return session.scalar(select(SigningKey).filter_by(retired_at=None))


def _read(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidInput(
            "UNLEARND_SIGNING_KEY_FILE must be a readable Ed25519 key in PEM, without a password. "
            "Make one with `openssl genpkey -algorithm ed25519`."
        )
    return key


def _adopt(store: Store, path: Path) -> Ed25519PrivateKey:
    key = _read(path)
    with store.database.write() as session:
        lock(session, "signing keys")
        known = select(SigningKey).filter_by(id=envelope.key_id(key.public_key()))
        row = session.scalar(known) or _install(session, key, None, audit_log.SERVICE)
    if row.retired_at is not None:
        raise Unavailable("The key in UNLEARND_SIGNING_KEY_FILE was retired. Use the present one.")
    return key


def _generate(store: Store, actor: str, *, replace: bool) -> SigningKey:
    key = Ed25519PrivateKey.generate()
    artifact = f"signing-keys/{envelope.key_id(key.public_key())}"
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with store.artifacts.scratch() as folder:
        with os.fdopen(
            os.open(folder / PRIVATE_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb"
        ) as file:
            file.write(pem)
        store.artifacts.put(artifact, folder, private=True)
    with store.database.write() as session:
        lock(session, "signing keys")
        if not replace and (first := _current(session)):  # another process was quicker
            tombstones.add(session, [artifact])
            row = first
        else:
            row = _install(session, key, artifact, actor)
    tombstones.destroy_due(store)
    return row


def _install(
    session: Session, key: Ed25519PrivateKey, artifact: str | None, actor: str
) -> SigningKey:
    earlier, public = _current(session), key.public_key()
    row = SigningKey(
        id=envelope.key_id(public), public_key=envelope.to_pem(public), artifact=artifact
    )
    session.add(row)
    if earlier is not None:
        earlier.retired_at = utc_now()
        tombstones.add(session, filter(None, [earlier.artifact]))
        change = {"keyid": row.id, "retired": earlier.id}
        for project in session.scalars(select(Project).order_by(Project.seq)).all():
            audit_log.record(session, actor, "signing_key.rotated", project, **change)
    return row
