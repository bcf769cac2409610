"""Routes that start an experiment and export its report."""

from fastapi import APIRouter, Response

from unlearnd.contracts import resources
from unlearnd.contracts.errors import NotFound
from unlearnd.contracts.experiment_report import CsvTable, ExperimentReport
from unlearnd.contracts.experiments import ExperimentRequest
from unlearnd.core.deletions.experiments import admit_experiment
from unlearnd.core.deletions.intake import without_rule
from unlearnd.data.arrays import pack
from unlearnd.store.db.tables import new_id
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id
from unlearnd_service.results import succeeded
from unlearnd_service.views import resources as views
from unlearnd_service.views.experiment_csv import as_csv

router = APIRouter(tags=["experiments"])


@router.post("/experiments", status_code=202)
def add_experiment(access: Access, request: ExperimentRequest, response: Response) -> resources.Job:
    """Compares methods and settings over repeats. It records no deletion and keeps no model."""
    selected, parts = admit_experiment(access, request)
    with access.write() as transaction:
        jobs.lock_queue(transaction.session, request.model)
        job_id = new_id("job")
        for part in parts:
            body = part.model_dump(mode="json")
            transaction.enqueue(
                JobKind(part.kind), model_id=request.model, part_of=job_id, request=body
            )
        job = transaction.enqueue(
            JobKind.EXPERIMENT,
            id=job_id,
            model_id=request.model,
            request=without_rule(request.model_dump(mode="json")),
            selection=pack(selected),
        )
        transaction.record("experiment.requested", job, model=request.model)
        response.headers["Location"] = f"/jobs/{job.id}"
        return views.job(transaction.session, job)


@router.get(
    "/jobs/{id}/report.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}}
)
def get_report_as_csv(access: Access, id: Id, table: CsvTable = "results") -> Response:
    """Returns an experiment's figures as CSV: a line per setting, run, or setting and epoch."""
    with access.read() as transaction:
        job = succeeded(transaction, id)
        if job.kind != JobKind.EXPERIMENT:
            raise NotFound(f"Only an experiment has a report as CSV. Use GET /jobs/{id}/report.")
        report = ExperimentReport.model_validate(job.report)
    disposition = f'attachment; filename="{job.id}-{table}.csv"'
    return Response(
        as_csv(report, table), media_type="text/csv", headers={"Content-Disposition": disposition}
    )
