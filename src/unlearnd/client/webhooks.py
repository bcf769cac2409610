"""The client's calls for webhooks."""

from collections.abc import Iterator, Sequence

from unlearnd.client.base import BaseClient, id_of, with_secret
from unlearnd.contracts.webhooks import Event, Webhook


class WebhookCalls(BaseClient):
    """The client's methods for webhooks."""

    def add_webhook(self, url: str, events: Sequence[Event] | None = None) -> Webhook:
        """Subscribes a URL to these events, or to all. Only this reply holds its `secret`."""
        hook = self._http.send(Webhook, "POST", "/webhooks", {"url": url, "events": events})
        return with_secret(hook, "Delete it, and add it again.")

    def webhooks(self) -> Iterator[Webhook]:
        """Lists the project's webhooks, newest first, without their secrets."""
        return self._http.pages(Webhook, "/webhooks")

    def delete_webhook(self, webhook: Webhook | str) -> None:
        """Deletes a webhook, with the events that have not reached it."""
        self._delete(f"/webhooks/{id_of(webhook)}")
