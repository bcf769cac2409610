"""Routes that start an experiment and export its report."""

from fastapi import APIRouter, Response

from unlearnd.contracts import resources
from unlearnd.contracts.errors import NotFound
from unlearnd.contracts.experiment_report import CsvTable, ExperimentReport
from unlearnd.contracts.experiments import ExperimentRequest
from unlearnd.core.deletions.experiments import admit_experiment, submit_experiment
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id
from unlearnd_service.views import resources as views
from unlearnd_service.views.experiment_csv import as_csv

router = APIRouter(tags=["experiments"])


@router.post("/experiments", status_code=202)
def add_experiment(access: Access, request: ExperimentRequest) -> resources.Job:
    """Compares methods and settings over repeats. It records no deletion and keeps no model."""
    admitted = admit_experiment(access, request)
    with access.write() as transaction:
        return views.job(transaction.session, submit_experiment(transaction, admitted))


@router.get(
    "/jobs/{id}/report.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}}
)
def get_report_as_csv(access: Access, id: Id, table: CsvTable = "results") -> Response:
    """Returns an experiment's figures as CSV: a line per setting, run, or setting and epoch."""
    with access.read() as transaction:
        job = transaction.get_succeeded(id)
        if job.kind != JobKind.EXPERIMENT:
            raise NotFound(f"Only an experiment has a report as CSV. Use GET /jobs/{id}/report.")
        report = ExperimentReport.model_validate(job.report)
    disposition = f'attachment; filename="{job.id}-{table}.csv"'
    return Response(
        as_csv(report, table), media_type="text/csv", headers={"Content-Disposition": disposition}
    )
