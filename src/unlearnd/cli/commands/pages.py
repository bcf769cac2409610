"""`unlearnd page`: saves a job's report for people to read."""

from pathlib import Path
from typing import Annotated

import typer

from unlearnd.cli.terminal import connect, err

app = typer.Typer()


@app.command()
def page(
    job: str,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where it goes.")
    ] = Path("report.html"),
    anonymous: Annotated[
        bool,
        typer.Option(
            "--anonymous", help="Leave out the reference, all names, and plots of single rows."
        ),
    ] = False,
) -> None:
    """Save a job's report as one printable HTML page, with its plots."""
    with connect() as client:
        saved = client.save_report(job, output, anonymous=anonymous)
    err.print(f"Saved {saved}", soft_wrap=True)
