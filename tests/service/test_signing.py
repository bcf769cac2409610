"""An operator's own signing key, and a key that went missing."""

import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support import samples
from tests.support.in_process import InProcess
from unlearnd.contracts.errors import InvalidInput, Unavailable
from unlearnd.core.evidence import signing
from unlearnd.proof import envelope
from unlearnd.store import tombstones


def key_file(path):
    key, form = Ed25519PrivateKey.generate(), serialization.PrivateFormat.PKCS8
    path.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    )
    return key.public_key()


def test_an_operators_key_takes_over_and_is_never_stored(tmp_path, monkeypatch):
    own, newer = tmp_path / "own.pem", tmp_path / "newer.pem"
    public = key_file(own)
    service = InProcess(tmp_path, monkeypatch, signing_key_file=own)
    http, generated = service.http, service.http.get("/public-key").text
    model = service.add_model(service.add_dataset(samples.blobs(train=40, test=40)))

    job = service.run("/unlearn", model=model, forget={"subjects": ["q0"]})

    (signature,) = http.get(f"/jobs/{job['id']}/certificate").json()["signatures"]
    assert signature["keyid"] == envelope.key_id(public)
    assert http.get("/public-key").text == envelope.to_pem(public) != generated
    tombstones.destroy_due(service.store)
    assert not list((tmp_path / "service").rglob("*.pem"))
    assert http.post("/signing-keys/rotate").status_code == 409
    with pytest.raises(Unavailable, match="Set UNLEARND_SIGNING_KEY_FILE"):
        signing.signer(service.store, None)

    with pytest.raises(InvalidInput, match="openssl genpkey"):
        signing.signer(service.store, newer)
    key_file(newer)
    signing.signer(service.store, newer)
    with pytest.raises(Unavailable, match="retired"):
        signing.signer(service.store, own)
    assert http.get("/audit-log/verify").json()["intact"]


def test_a_lost_key_names_its_mend(tmp_path, monkeypatch):
    service = InProcess(tmp_path, monkeypatch)
    service.http.get("/public-key")
    shutil.rmtree(tmp_path / "service/store/signing-keys")
    with pytest.raises(Unavailable, match="signing-key rotate"):
        signing.signer(service.store, None)

    keyid = service.http.post("/signing-keys/rotate").json()["keyid"]

    assert envelope.key_id(signing.signer(service.store, None).public_key()) == keyid
    assert service.http.get("/public-key", params={"keyid": "unknown"}).status_code == 404
