"""The in-toto statement inside a certificate, and the checks of files against it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import TypeAdapter

from unlearnd.contracts.proof import Certificate, LogEntry, LogHead
from unlearnd.proof import canonical, chain, envelope
from unlearnd.proof.envelope import NotVerified

StatementKind = Literal["deletion", "purge", "request"]

_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPES: dict[StatementKind, str] = {
    "deletion": "urn:unlearnd:deletion:v1",
    "purge": "urn:unlearnd:purge:v1",
    "request": "urn:unlearnd:request:v1",
}


@dataclass(frozen=True)
class Statement:
    """What a certificate attests: the resulting checkpoints, and the facts of the job."""

    kind: StatementKind
    checkpoints: dict[str, str]
    """The SHA-256 of each format of the resulting model, by its file's name."""
    predicate: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        """Returns the statement in in-toto's format."""
        files = sorted(self.checkpoints.items())
        return {
            "_type": _TYPE,
            "subject": [{"name": name, "digest": {"sha256": sha256}} for name, sha256 in files],
            "predicateType": _PREDICATE_TYPES[self.kind],
            "predicate": self.predicate,
        }

    @classmethod
    def verified(cls, certificate: Certificate, keys: Iterable[Ed25519PublicKey]) -> Self:
        """Reads a certificate's statement. Raises `NotVerified` unless a given key signed it."""
        return cls._of(envelope.unseal(certificate, keys))

    @classmethod
    def unverified(cls, certificate: Certificate) -> Self:
        """Reads a certificate's statement, without checking who signed it."""
        return cls._of(canonical.decode(envelope.decode(certificate.payload)))

    @classmethod
    def _of(cls, signed: dict[str, Any]) -> Self:
        kinds = {name: kind for kind, name in _PREDICATE_TYPES.items()}
        if signed.get("_type") != _TYPE or signed.get("predicateType") not in kinds:
            raise NotVerified("The signature fits, but this release does not know the statement.")
        checkpoints = {file["name"]: file["digest"]["sha256"] for file in signed["subject"]}
        return cls(kinds[signed["predicateType"]], checkpoints, signed["predicate"])

    @property
    def log_head(self) -> LogHead:
        """The number and hash of the audit log entry that the certificate names."""
        return LogHead.model_validate(self.predicate["audit_log"])

    def check_checkpoint(self, path: Path) -> str:
        """Returns a checkpoint's name in the certificate, or raises `NotVerified`."""
        found = canonical.file_digest(path)
        for name, sha256 in self.checkpoints.items():
            if sha256 == found:
                return name
        if found == self.predicate.get("input", {}).get("sha256"):
            raise NotVerified(f"{path} is the model from before the deletion, not its result.")
        raise NotVerified(
            f"{path} is not the certified checkpoint. It must be the file as it was downloaded."
        )

    def check_report(self, path: Path) -> None:
        """Raises `NotVerified` unless the file holds a report that the certificate names."""
        facts = self.predicate
        jobs = [facts]
        if self.kind == "request":
            jobs = [facts["purge"], *(model["removal"] for model in facts["models"])]
        certified = {job["report"]["sha256"] for job in jobs if job}
        if canonical.digest(_read(path, dict[str, Any])) not in certified:
            raise NotVerified(f"{path} is not the certified report.")

    def check_log(self, path: Path) -> None:
        """Raises `NotVerified` unless the file holds an intact log with the certified entry."""
        entries = sorted(_read(path, list[LogEntry]), key=lambda entry: entry.number)
        if reason := chain.check(entries, [self.log_head]).reason:
            raise NotVerified(reason)


def read_certificate(path: Path) -> Certificate:
    """Reads a certificate from a JSON file, without verifying its signature."""
    certificate: Certificate = _read(path, Certificate)
    return certificate


def _read(path: Path, shape: Any) -> Any:
    try:
        value = canonical.decode(path.read_bytes())
        canonical.encode(value)  # refuses lone surrogates, which JSON's escapes allow
        return TypeAdapter(shape).validate_python(value)
    except (ValueError, RecursionError):
        raise NotVerified(f"{path} is not the JSON that the service gives for it.") from None
