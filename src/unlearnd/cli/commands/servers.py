"""Commands that run the service.

They import it only when they run, because an install without extras holds only the client.
"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from unlearnd.cli.terminal import AsJson
from unlearnd.client.local import require_extra
from unlearnd.contracts.errors import Unavailable, UnlearndError

app = typer.Typer()

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
DataDir = Annotated[Path | None, typer.Option(file_okay=False, help="By default ./unlearnd-data.")]


@app.command()
def serve(host: str = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None) -> None:
    """Run the API and a worker on SQLite and a folder."""
    require_extra("server", "fastapi", "torch")
    from unlearnd.cli.server.local import serve_locally

    serve_locally(host, port, data_dir)


@app.command()
def api(host: str = "127.0.0.1", port: Port = 8000) -> None:
    """Run the API alone, on UNLEARND_DATABASE_URL, UNLEARND_BROKER_URL and UNLEARND_STORE_URL."""
    require_extra("api", "fastapi", "celery")
    from unlearnd.cli.server.parts import run_api
    from unlearnd.settings import load_settings

    run_api(load_settings(), host, port)


@app.command()
def worker(
    device: Annotated[str | None, typer.Option(help="auto (the default), cpu or cuda:N.")] = None,
    lane: Annotated[
        Literal["prepare", "compute"] | None,
        typer.Option(help="Only read uploads, or only train. By default both."),
    ] = None,
) -> None:
    """Run jobs, one at a time on the device. It needs the settings of `api`."""
    require_extra("server", "celery", "torch")
    from unlearnd.cli.server.parts import run_worker
    from unlearnd.settings import load_settings
    from unlearnd.store.db.tables import LANES

    run_worker(load_settings(device=device), [lane] if lane else LANES)


@app.command()
def migrate(data_dir: DataDir = None) -> None:
    """Bring the database's schema up to this release."""
    require_extra("api", "alembic")
    from unlearnd import logs
    from unlearnd.settings import load_settings
    from unlearnd.store import open_database

    try:
        revision = open_database(load_settings(data_dir=data_dir)).migrate()
    except Unavailable as error:
        raise UnlearndError(logs.outage(error)) from error
    print(f"The schema is at revision {revision}.")


@app.command()
def check_store(
    data_dir: DataDir = None,
    discard_baselines: Annotated[
        bool, typer.Option("--discard-baselines", help="Destroy damaged baselines and pool folds.")
    ] = False,
    destroy_unknown: Annotated[
        bool,
        typer.Option(
            "--destroy-unknown",
            help="Destroy the files that the database does not know, even another deployment's.",
        ),
    ] = False,
    restore_from: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, dir_okay=False, help="First repair a checkpoint from this download of it."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check every stored file against its digest, as after a restore. It needs no running service.

    Exit code: 0 all is intact, or can be computed again; 1 it is not.
    """
    require_extra("api", "alembic")
    from unlearnd.cli.server.check_store import check
    from unlearnd.settings import load_settings

    settings = load_settings(data_dir=data_dir)
    raise typer.Exit(
        check(
            settings,
            discard_baselines=discard_baselines,
            destroy_unknown=destroy_unknown,
            restore_from=restore_from or (),
            as_json=as_json,
        )
    )
