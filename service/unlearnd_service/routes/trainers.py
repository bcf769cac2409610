"""The route that lists trainers."""

from fastapi import APIRouter

from unlearnd.contracts.resources import Page
from unlearnd.contracts.trainers import Trainer
from unlearnd.core.models import trainers
from unlearnd_service.access import Access
from unlearnd_service.http.paging import Paging

router = APIRouter(tags=["models"])


@router.get("/trainers")
def list_trainers(access: Access, paging: Paging) -> Page[Trainer]:
    """Lists the trainers that the project's models may name in place of a recipe."""
    with access.read() as transaction:
        project_id = access.caller.project_id
        return paging.of_list(trainers.of_project(transaction.session, access.settings, project_id))
