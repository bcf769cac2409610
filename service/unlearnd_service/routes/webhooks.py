"""Routes that add, list and delete webhooks."""

from fastapi import APIRouter

from unlearnd.contracts import webhooks
from unlearnd.contracts.resources import Page
from unlearnd.store.db.tables import Webhook, new_id
from unlearnd_service.access import Access, Id
from unlearnd_service.background.deliveries import allowed_url
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import requests as request_views

router = APIRouter(tags=["webhooks"])


@router.post("/webhooks", status_code=201)
def add_webhook(access: Access, request: webhooks.WebhookRequest) -> webhooks.Webhook:
    """Has events sent to a URL. Only this reply has the `secret` that verifies them."""
    url = allowed_url(request.url, access.settings.webhook_hosts)
    hook = Webhook(id=new_id("webhook"), url=str(url), events=list(dict.fromkeys(request.events)))
    with access.write() as transaction:
        transaction.add(hook, "webhook.added", events=hook.events)
        return request_views.webhook(transaction.session, hook, with_secret=True)


@router.get("/webhooks")
def list_webhooks(access: Access, paging: Paging) -> Page[webhooks.Webhook]:
    """Lists the project's webhooks, newest first."""
    with access.read() as transaction:
        return paging.page(transaction, Webhook, request_views.webhook)


@router.get("/webhooks/{id}")
def get_webhook(access: Access, id: Id) -> webhooks.Webhook:
    """Returns a webhook, and how its deliveries stand."""
    with access.read() as transaction:
        return request_views.webhook(transaction.session, transaction.get(Webhook, id))


@router.delete("/webhooks/{id}", status_code=204)
def delete_webhook(access: Access, id: Id) -> None:
    """Deletes a webhook, with the events that have not reached it."""
    with access.write() as transaction:
        hook = transaction.get(Webhook, id)
        transaction.session.delete(hook)
        transaction.record("webhook.deleted", hook)
