"""Routes for health probes and metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from unlearnd_service.access import Access, Service
from unlearnd_service.views import metrics

router = APIRouter(tags=["health"])


@router.get("/livez")
async def live() -> dict[str, str]:
    """Answers as long as the process runs."""
    return {"status": "ok"}


@router.get("/readyz")
def ready(request: Request) -> dict[str, str]:
    """Answers 200 if the database, its schema revision and the store are usable, and 503 if not.

    A full disk is not usable. The broker is not checked: requests are accepted and executed
    without it.
    """
    service: Service = request.app.state.service
    service.startup.complete()
    service.store.database.check_schema()
    service.store.database.check_room()
    service.store.artifacts.check()
    service.store.artifacts.check_room()
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(access: Access) -> Response:
    """Returns metrics for Prometheus.

    The default project's keys see the whole service, and other keys their own project's jobs.
    """
    caller = access.caller
    with access.read() as transaction:
        project_id = None if caller.is_operator else caller.project_id
        soon = access.settings.due_soon_seconds
        text = metrics.StoredMetrics(transaction.session, project_id, soon).exposition()
    if caller.is_operator:
        text += access.service.traffic.exposition()
    return Response(text, media_type=metrics.MEDIA_TYPE)
