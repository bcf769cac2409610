"""The client's calls for auditors: certificates, the audit log, lookups and erasure."""

from collections.abc import Iterator
from urllib.parse import quote

from unlearnd.client.base import BaseClient, id_of
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.proof import Certificate, FoundRequest, LogEntry, LogIntegrity
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.resources import File, Job, Model, Page
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement


class ProofCalls(BaseClient):
    def certificate(self, job: Job | str) -> Certificate:
        return self._http.call(Certificate, "GET", f"/jobs/{id_of(job)}/certificate")

    def public_key(self, keyid: str | None = None) -> str:
        """PEM. By default the key that signs now."""
        params = {"keyid": keyid} if keyid else {}
        with self._http.request("GET", "/public-key", params=params) as response:
            return response.read().decode()

    def audit_log(
        self, *, target: str | None = None, action: str | None = None
    ) -> Iterator[LogEntry]:
        """Newest first."""
        filters = {"target": target, "action": action, "limit": 1000}
        return self._http.pages(LogEntry, "/audit-log", filters)

    def verify_audit_log(self, certificate: Certificate | None = None) -> LogIntegrity:
        """Has the service check its log, also against a certificate that you have kept."""
        params = {}
        if certificate is not None:
            pems = "".join(self.public_key(signature.keyid) for signature in certificate.signatures)
            statement = Statement.verified(certificate, envelope.keys_in(pems.encode()))
            params = statement.log_head.model_dump()
        return self._http.call(LogIntegrity, "GET", "/audit-log/verify", params=params)

    def lookup(
        self, *, subject: str | int | None = None, reference: str | None = None
    ) -> list[FoundRequest]:
        """The deletion requests that concerned a subject, or that have a reference."""
        body = {"subject": subject, "reference": reference}
        return self._http.send(Page[FoundRequest], "POST", "/lookup", body).items

    def purge(
        self, model: Model | str, *, dry_run: bool = False, accept_inconclusive: bool = False
    ) -> Job:
        """Destroys all that still holds forgotten rows. Follow it with `wait`."""
        body = {"dry_run": dry_run, "accept_inconclusive": accept_inconclusive}
        return self._http.send(Job, "POST", f"/models/{id_of(model)}/purge", body)

    def purge_report(self, job: Job | str) -> PurgeReport:
        return self._http.call(PurgeReport, "GET", f"/jobs/{id_of(job)}/report")

    def delete_file(self, file: File | str) -> None:
        self._delete(f"/files/{quote(file, safe='') if isinstance(file, str) else file.id}")

    def delete_dataset(self, dataset: Dataset | str) -> None:
        self._delete(f"/datasets/{id_of(dataset)}")

    def delete_model(self, model: Model | str) -> None:
        self._delete(f"/models/{id_of(model)}")

    def _delete(self, url: str) -> None:
        with self._http.request("DELETE", url):
            pass
