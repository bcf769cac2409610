"""Renders a stored report as a page, or in plain sentences."""

from itertools import compress

from sqlalchemy import select

from unlearnd.contracts.errors import NotFound
from unlearnd.contracts.experiment_report import ExperimentReport
from unlearnd.contracts.explanation import Explanation
from unlearnd.contracts.plots import ROW_PLOTS_FILE, Points, RowPlots
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.report import Report
from unlearnd.core.access import ProjectAccess, Transaction
from unlearnd.core.models.removed_classes import class_names
from unlearnd.data.arrays import unpack
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.db import tables
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.reports.deletion import deletion_page
from unlearnd_service.reports.experiment import experiment_page
from unlearnd_service.reports.explanation import explain
from unlearnd_service.reports.page import PageContext, render
from unlearnd_service.views import resources as views


def report_page(access: ProjectAccess, id: str, *, anonymous: bool) -> str:
    """Returns a job's report as HTML. Showing pictures of rows is recorded in the audit log."""
    with access.read() as transaction:
        job = transaction.get_succeeded(id)
        if (report := job.report) is None:
            raise NotFound(f"A job of the kind {job.kind} has no report.")
        context = _context(transaction, job, anonymous)
        selection = job.selection
        references = {} if anonymous or job.kind != JobKind.PURGE else _references(transaction, job)
    if job.kind == JobKind.EXPERIMENT:
        page = experiment_page(ExperimentReport.model_validate(report), context)
    elif job.kind == JobKind.PURGE:
        purge = PurgeReport.model_validate(report)
        page = render("purge.html", context, report=purge, references=references)
    else:
        rows = None if anonymous else _row_plots(access.store.artifacts, job)
        deletion = Report.model_validate(report)
        if rows and selection and (deletion.batch or deletion.forget.carried_rows):
            _keep_own_rows(rows, selection)
        page = deletion_page(deletion, rows, context)
        if (
            rows and rows.attention and rows.attention.rows
        ):  # pictures leave the service, beyond a purge's reach
            with access.write() as transaction:
                transaction.record("pictures.downloaded", job, pictures=len(rows.attention.rows))
        if rows and rows.completions:
            with access.write() as transaction:
                transaction.record("completions.downloaded", job, rows=len(rows.completions))
    return page


def explanation(access: ProjectAccess, id: str) -> Explanation:
    """Returns the plain sentences of a deletion's or an audit's report."""
    with access.read() as transaction:
        job = transaction.get_succeeded(id)
        if job.verdict is None:
            raise NotFound(f"A job of the kind {job.kind} has no verdict.")
        context = _context(transaction, job, anonymous=False)
        return explain(Report.model_validate(job.report), context.class_names)


def _context(transaction: Transaction, job: tables.Job, anonymous: bool) -> PageContext:
    view = views.job(transaction.session, job)
    if anonymous:
        return PageContext(view, anonymous=True)
    try:
        model = transaction.get(tables.Model, str(job.model_id))
    except NotFound:  # a report outlives its model
        return PageContext(view)
    return PageContext(view, model.name, tuple(class_names(model)))


def _references(transaction: Transaction, purge: tables.Job) -> dict[str, str]:
    """Returns the `reference` of each request that a purge may name, by its id."""
    query = select(tables.Job.id, tables.Job.reference).filter_by(model_id=purge.model_id)
    if purge.model_id is None:
        query = select(tables.SubjectRequest.id, tables.SubjectRequest.reference)
        query = query.filter_by(project_id=purge.project_id, purged_by=purge.id)
    return {id: reference for id, reference in transaction.session.execute(query) if reference}


def _row_plots(artifacts: Artifacts, job: tables.Job) -> RowPlots | None:
    if job.verdict == "nothing_to_forget":  # in a batch, the plots are of the others' rows
        return None
    path = catalog.extra_file(artifacts, job, ROW_PLOTS_FILE)
    return RowPlots.model_validate_json(path.read_bytes()) if path else None


def _keep_own_rows(plots: RowPlots, selection: bytes) -> None:
    """Takes out the pictures and points that the run removed for other requests.

    Where an earlier release did not store whose they are, none stays.
    """

    def are_own(rows: list[int | None]) -> list[bool]:
        own = unpack(selection, 1 + max((row or 0 for row in rows), default=0))
        return [row is not None and bool(own[row]) for row in rows]

    if pictures := plots.attention:
        pictures.rows = list(compress(pictures.rows, are_own([p.row for p in pictures.rows])))
    if said := plots.completions:
        plots.completions = list(compress(said, are_own([one.row for one in said])))
    if space := plots.space:
        own = are_own([*space.rows] if space.rows else [None] * len(space.labels))
        stays = [is_own or not gone for is_own, gone in zip(own, space.forgotten, strict=True)]
        space.labels = list(compress(space.labels, stays))
        space.forgotten = list(compress(space.forgotten, stays))
        space.points = {
            side: Points(**{name: list(compress(values, stays)) for name, values in points})
            for side, points in space.points.items()
        }
