"""What the examples share: their command line, a service to talk to, and printing a result."""

import argparse
import os
import sys
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from unlearnd.client import Client
from unlearnd.contracts.report import Report
from unlearnd.contracts.resources import Job


def folders(description: str | None) -> tuple[Path, Path]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="the folder with the data; see docs/measurements/examples.md"
    )
    parser.add_argument("--output", type=Path, help="by default, a new temporary folder")
    given = parser.parse_args()
    output = given.output or Path(tempfile.mkdtemp(prefix="unlearnd-example-"))
    output.mkdir(parents=True, exist_ok=True)
    return given.data, output


def connect() -> AbstractContextManager[Client]:
    """To your service if UNLEARND_API_KEY is set, else to one that lives as long as the example."""
    return Client() if "UNLEARND_API_KEY" in os.environ else Client.local()


def follow(client: Client, job: Job) -> Report:
    """Waits for a deletion and prints its result. Exits unless there is a model to download."""
    job = client.wait(job)
    if job.status != "succeeded":
        sys.exit(f"The job {job.status}: {job.error}")
    report = client.report(job)
    print(f"{report.verdict}, by {report.algorithm['name']}: {report.reason}")
    if report.search and report.search.retrained_because:
        print(f"Retrained because {report.search.retrained_because}.")
    print(f"{report.forget.rows} training rows removed in {report.seconds.unlearn:.0f} s")
    for (rows, before), (_, after) in zip(
        report.accuracy.original, report.accuracy.unlearned, strict=True
    ):
        if before is not None:
            print(f"  accuracy on {rows:<11} {before:.4f} -> {after:.4f}")
    if report.verdict == "failed":
        sys.exit(3)
    return report
