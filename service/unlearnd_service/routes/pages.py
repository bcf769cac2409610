"""Routes for browsers: a job's report as a page, and the dashboard."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from unlearnd.contracts.explanation import Explanation
from unlearnd.contracts.keys import ApiKey
from unlearnd.store.db import tables
from unlearnd_service import dashboard
from unlearnd_service.access import Access, Id
from unlearnd_service.reports.page import POLICY
from unlearnd_service.views import keys as key_views
from unlearnd_service.views.pages import explanation, report_page

router = APIRouter()

Anonymous = Annotated[
    bool, Query(description="Leave out the reference, all names, and the plots of single rows.")
]
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # no cache may keep what a purge destroys
}


@router.get("/jobs/{id}/report.html", response_class=HTMLResponse, tags=["jobs"])
def get_report_page(access: Access, id: Id, anonymous: Anonymous = False) -> Response:
    """Returns the report as one self-contained page, for reading and printing."""
    page = report_page(access, id, anonymous=anonymous)
    disposition = {"Content-Disposition": f'inline; filename="{id}-report.html"'}
    return HTMLResponse(page, headers=_HEADERS | disposition)


@router.get("/jobs/{id}/explanation", tags=["jobs"])
def get_explanation(access: Access, id: Id) -> Explanation:
    """Returns a verdict and its checks in plain sentences, as the report's page has them."""
    return explanation(access, id)


@router.get("/whoami", tags=["keys"])
def whoami(access: Access) -> ApiKey:
    """Returns the caller's own key, with its role."""
    with access.read() as transaction:
        key = transaction.get(tables.ApiKey, access.caller.key_id)
        return key_views.key(transaction.session, key)


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def get_dashboard(request: Request) -> Response:
    """Serves the dashboard's page."""
    return dashboard.answer("index.html", request.headers)


@router.api_route("/dashboard/{path:path}", methods=["GET", "HEAD"], include_in_schema=False)
async def get_dashboard_file(request: Request, path: str) -> Response:
    """Serves one of the dashboard's static files."""
    return dashboard.answer(path, request.headers)
