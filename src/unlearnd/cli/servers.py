"""Commands that run the service. They import it late: the bare package is only the client."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from unlearnd.contracts.errors import UnlearndError

app = typer.Typer()


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UnlearndError(
            f"This command needs {', '.join(missing)}. Install unlearnd with its extra [{extra}]."
        )


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    data_dir: Annotated[
        Path | None, typer.Option(file_okay=False, help="By default ./unlearnd-data.")
    ] = None,
) -> None:
    """Run the API and a worker on SQLite and a folder."""
    require_extra("server", "fastapi", "torch")
    from unlearnd.cli.local import serve_locally

    serve_locally(host, port, data_dir)
