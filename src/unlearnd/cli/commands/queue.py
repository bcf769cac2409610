"""`unlearnd queue`, for the operator."""

from typing import Annotated

import typer

from unlearnd.cli.terminal import AsJson, line, show, show_all
from unlearnd.client.admin import AdminClient
from unlearnd.contracts.resources import QueuedJob

app = typer.Typer()
queue = typer.Typer(help="See and cancel the open jobs of all projects.", no_args_is_help=True)
app.add_typer(queue, name="queue")


def _print_job(job: QueuedJob) -> None:
    state = f"{job.status} since {job.started_at or job.created_at:%Y-%m-%d %H:%M} UTC"
    if job.status == "running":
        state += f", {job.progress.stage} {job.progress.fraction:.0%}"
    elif job.status != "queued":
        state = job.status
    line(f"{job.id}  {job.kind:10}  {state}  {job.project_name}")


@queue.command("list")
def list_queue(
    running: Annotated[bool, typer.Option("--running", help="Leave out those that wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """List open jobs, newest first."""
    with AdminClient() as client:
        show_all(client.queue("running" if running else None), as_json, _print_job)


@queue.command("cancel")
def cancel_job(job: str, as_json: AsJson = False) -> None:
    """Stop a job. A deletion fails, and its rows stay pending."""
    with AdminClient() as client:
        show(client.cancel_queued(job), as_json, _print_job)
