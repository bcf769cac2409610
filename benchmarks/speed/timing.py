"""Clocks, and how their readings are shown."""

import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from unlearnd.client import Client
from unlearnd.contracts.report import Report
from unlearnd.contracts.resources import Model


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def spread(values: Iterable[float], digits: int = 2) -> str:
    """The median, then the least and the greatest."""
    values = list(values)
    return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(
        statistics.median(values), min(values), max(values), d=digits
    )


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


class Request(NamedTuple):
    report: Report
    seconds: float
    """From sending it to holding the downloaded file."""


def request(
    client: Client, model: Model, rule: dict[str, Any], into: Path, **options: Any
) -> Request:
    began = time.perf_counter()
    job = client.wait(client.unlearn(model, rule, **options))
    if job.status != "succeeded":
        raise SystemExit(job.error)
    client.download(job, into / "result.safetensors", force=True)
    seconds = time.perf_counter() - began
    return Request(client.report(job), seconds)
