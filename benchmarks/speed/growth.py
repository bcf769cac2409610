"""What the service adds to a job, and how time and memory grow with the data."""

import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.speed.original import INPUT, Original
from benchmarks.speed.timing import header, request, row, seconds_of, spread
from tests.support import samples
from tests.support.server import Server
from unlearnd.client import Client
from unlearnd.contracts.resources import Model

Arrays = dict[str, np.ndarray]
_FIRST, _SECOND = 3, 4
_ON_POINTS = {"architecture": "mlp", "training": {"epochs": 1, "batch_size": 256, "lr": 0.01}}
_NO_RETRAINING = {"name": "auto", "fallback": "none"}


def overhead(client: Client, scratch: Path, repeats: int) -> None:
    dataset = client.add_dataset(samples.save(scratch, samples.blobs()))
    model = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
    importing = partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True)
    times = []
    for _ in range(3 * repeats + 1):
        options = {"algorithm": samples.QUICK, "promote": False}
        report, whole = request(client, model, {"ids": [0]}, scratch, **options)
        times.append(
            (whole - report.seconds.unlearn - report.seconds.evaluate, seconds_of(importing))
        )
    own, torch_import = np.array(times[1:]).T
    header("The service's own time in a tiny job, s", "Importing torch, s", "Ratio")
    row(spread(own), spread(torch_import), spread(own / torch_import))


def _with_a_tenth_retained(arrays: Arrays) -> Arrays:
    labels = arrays["y_train"]
    kept = np.isin(labels, (_FIRST, _SECOND))
    kept[np.flatnonzero(~kept)[::10]] = True
    return arrays | {"x_train": arrays["x_train"][kept], "y_train": labels[kept]}


def _points(rows: int) -> Arrays:
    arrays = samples.blobs(train=rows, test=10_000, features=64, classes=10, spread=4)
    return {name: values for name, values in arrays.items() if "subject" not in name}


def _points_with_small_classes(rows: int) -> Arrays:
    arrays = _points(rows)
    kept = ~np.isin(arrays["y_train"], (_FIRST, _SECOND)) | (np.arange(rows) < 20_000)
    return arrays | {name: arrays[name][kept] for name in ("x_train", "y_train")}


def retained_rows(client: Client, original: Original, scratch: Path, repeats: int) -> None:
    """The second request on a model, with the same rows to forget and the same test rows."""
    with np.load(original.arrays) as stored:
        pictures = dict(stored)
    upload = {"architecture": "all_cnn", "input": INPUT.model_dump()}
    cases = {
        "All-CNN": (pictures, original.checkpoint, upload),
        "MLP": (_points_with_small_classes(1_250_000), None, _ON_POINTS),
    }
    header("Model", "Retained rows", "Seconds", "Ten times the rows, s", "Ratio")
    for name, (arrays, checkpoint, description) in cases.items():
        models: list[Model] = []
        for sized in (_with_a_tenth_retained(arrays), arrays):
            dataset = client.add_dataset(samples.save(scratch, sized))
            models.append(client.add_model(checkpoint, dataset, **description))
            request(client, models[-1], {"classes": [_FIRST]}, scratch, algorithm=_NO_RETRAINING)
        second = partial(request, algorithm=_NO_RETRAINING, promote=False)
        rule = {"classes": [_SECOND]}
        runs = [[second(client, m, rule, scratch, seed=n) for m in models] for n in range(repeats)]
        few, many = np.array([[run.seconds for run in pair] for pair in runs]).T
        retained = int((~np.isin(arrays["y_train"], (_FIRST, _SECOND))).sum())
        row(name, f"{retained // 10:,}", spread(few, 1), spread(many, 1), spread(many / few))


def _peak_private_memory(server: Server, work: Callable[[], object]) -> float:
    """Of the largest of the worker's processes, in MB. Mapped files do not count."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            for child in psutil.Process(server.process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    memory = child.memory_info()
                    peak = max(peak, memory.rss - memory.shared)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return peak / 1e6


def memory(server: Server, original: Original, scratch: Path) -> None:
    """With an MLP, whose own needs are too small to hide the data's."""
    client = server.client

    def from_upload_to_download(path: Path) -> None:
        model = client.add_model(None, client.add_dataset(path), **_ON_POINTS)
        request(client, model, {"classes": [_SECOND]}, scratch, algorithm=_NO_RETRAINING)

    with np.load(original.cifar10) as stored:
        cases: dict[str, Any] = {"CIFAR-10": dict(stored), "64 numbers a row": _points(1_000_000)}
    header("Data", "Training rows", "Peak private memory, MB", "Ten times the rows, MB", "Ratio")
    for name, arrays in cases.items():
        tenth = {k: v if k == "classes" else v[: len(v) // 10] for k, v in arrays.items()}
        small, large = (
            _peak_private_memory(server, partial(from_upload_to_download, samples.save(scratch, a)))
            for a in (tenth, arrays)
        )
        row(
            name,
            f"{len(tenth['y_train']):,}",
            f"{small:.0f}",
            f"{large:.0f}",
            f"{large / small:.2f}",
        )
