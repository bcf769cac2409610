"""The client's calls that let others see what was done: certificates, the log and webhooks."""

from collections.abc import Iterator, Sequence

from unlearnd.client.base import BaseClient, id_of, with_secret
from unlearnd.contracts.people import SubjectRequest
from unlearnd.contracts.proof import Certificate, LogEntry, LogIntegrity
from unlearnd.contracts.resources import Job
from unlearnd.contracts.webhooks import Event, Webhook
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement


class ProofCalls(BaseClient):
    """The client's methods for certificates, the audit log and webhooks."""

    def certificate(self, job: Job | SubjectRequest | str) -> Certificate:
        """Fetches the signed certificate of a finished job, or of a request that is done."""
        kind = "requests" if id_of(job).startswith("request_") else "jobs"
        return self._http.call(Certificate, "GET", f"/{kind}/{id_of(job)}/certificate")

    def certificates(self, request: SubjectRequest | str) -> Iterator[Certificate]:
        """Lists every certificate of a request, newest first. One that opened again has several."""
        return self._http.pages(Certificate, f"/requests/{id_of(request)}/certificates")

    def public_key(self, keyid: str | None = None) -> str:
        """Fetches a public signing key as PEM: the one with this id, or else the current one."""
        return self._http.read("GET", "/public-key", keyid=keyid or None).decode()

    def audit_log(
        self, *, target: str | None = None, action: str | None = None
    ) -> Iterator[LogEntry]:
        """Lists the audit log's entries, newest first, optionally for one target or action."""
        return self._http.pages(LogEntry, "/audit-log", target=target, action=action, limit=1000)

    def verify_audit_log(self, certificate: Certificate | None = None) -> LogIntegrity:
        """Asks the service to check its audit log, also against a certificate if one is given."""
        params = {}
        if certificate is not None:
            pems = "".join(self.public_key(signature.keyid) for signature in certificate.signatures)
            statement = Statement.verified(certificate, envelope.keys_in(pems.encode()))
            params = statement.log_head.model_dump()
        return self._http.call(LogIntegrity, "GET", "/audit-log/verify", params=params)

    def add_webhook(self, url: str, events: Sequence[Event] | None = None) -> Webhook:
        """Subscribes a URL to these events, or to all. Only this reply holds its `secret`."""
        hook = self._http.send(Webhook, "POST", "/webhooks", {"url": url, "events": events})
        return with_secret(hook, "Delete it, and add it again.")

    def webhooks(self) -> Iterator[Webhook]:
        """Lists the project's webhooks, newest first, without their secrets."""
        return self._http.pages(Webhook, "/webhooks")

    def delete_webhook(self, webhook: Webhook | str) -> None:
        """Deletes a webhook, with the events that have not reached it."""
        self._http.read("DELETE", f"/webhooks/{id_of(webhook)}")
