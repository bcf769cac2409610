"""`unlearnd key`, `project` and `queue`: the commands for administrators."""

from pathlib import Path
from typing import Annotated

import typer

from unlearnd.cli.terminal import AsJson, line, show, show_all, tell
from unlearnd.client.admin import AdminClient
from unlearnd.client.local import require_extra
from unlearnd.contracts.errors import NotFound
from unlearnd.contracts.keys import ApiKey, Project, Role
from unlearnd.contracts.resources import QueuedJob

app = typer.Typer()
keys = typer.Typer(help="Create, list and revoke your project's API keys.", no_args_is_help=True)
projects = typer.Typer(help="Create and list projects.", no_args_is_help=True)
queue = typer.Typer(help="See and cancel the open jobs of all projects.", no_args_is_help=True)
app.add_typer(keys, name="key")
app.add_typer(projects, name="project")
app.add_typer(queue, name="queue")


def _print_key(key: ApiKey) -> None:
    state = f"revoked {key.revoked_at:%Y-%m-%d}" if key.revoked_at else "active"
    line(f"{key.id}  {key.role:5}  {state}  {key.name}")


def _print_secret(key: ApiKey) -> None:
    """Prints only the secret to standard output, so that `KEY=$(unlearnd key create ...)` works."""
    tell(f"Created the {key.role} key {key.id}. Its secret is shown only now.")
    print(key.secret)


def _print_project(project: Project) -> None:
    line(f"{project.id}  {project.name}")


@keys.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    role: Annotated[Role, typer.Option()],
    as_json: AsJson = False,
) -> None:
    """Create a key, and print its secret."""
    show(AdminClient().create_key(name, role), as_json, _print_secret)


@keys.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List keys, newest first."""
    show_all(AdminClient().keys(), as_json, _print_key)


@keys.command("revoke")
def revoke_key(id: str, as_json: AsJson = False) -> None:
    """Make a key stop working."""
    show(AdminClient().revoke_key(id), as_json, _print_key)


@keys.command("recover")
def recover_key(
    project: Annotated[str, typer.Argument(help="The project's name.")],
    data_dir: Annotated[Path | None, typer.Option(exists=True, file_okay=False)] = None,
) -> None:
    """Print a new admin key for a project that lost its own. Needs the database, and no key."""
    require_extra("api", "sqlalchemy")
    from unlearnd.settings import load_settings
    from unlearnd.store import open_database
    from unlearnd.store.db import audit_log
    from unlearnd.store.db import keys as stored

    database = open_database(load_settings(data_dir=data_dir))
    secret = stored.new_secret()
    database.check_schema()
    with database.write() as session:
        if (found := stored.project_named(session, project)) is None:
            raise NotFound("No project has this name. See `unlearnd project list`.")
        key = stored.create(session, found.id, "recovered admin key", "admin", secret)
        audit_log.record(session, audit_log.SERVICE, "key.recovered", key)
    print(secret)


@projects.command("create")
def create_project(name: str, as_json: AsJson = False) -> None:
    """Create a project, and print its first admin key."""
    show(AdminClient().create_project(name), as_json, _print_secret)


@projects.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List projects, newest first."""
    show_all(AdminClient().projects(), as_json, _print_project)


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
    show_all(AdminClient().queue("running" if running else None), as_json, _print_job)


@queue.command("cancel")
def cancel_job(job: str, as_json: AsJson = False) -> None:
    """Stop a job. A deletion fails, and its rows stay pending."""
    show(AdminClient().cancel_queued(job), as_json, _print_job)
