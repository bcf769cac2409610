"""Finds and checks the files that a trainer's command has written."""

import json
import math
import os
import stat
from collections import Counter
from pathlib import Path

from unlearnd.contracts.errors import InvalidInput

OUTPUT_FOLDER = "output"
METRICS_FILE = "metrics.json"
MOST_METRICS_BYTES = 2**16


def files_in_output(job: Path, most_bytes: int) -> dict[str, Path]:
    """Returns the files at any depth of a job's `output/`, by their paths within it.

    Raises `InvalidInput` for a link out of the job's folder: through one, any file that the worker
    can read would become a download.
    """
    output = job / OUTPUT_FOLDER
    if job.is_symlink() or output.is_symlink():
        raise InvalidInput("It made `output/` a link. Write the files into that folder itself.")
    job = job.resolve()
    names = Counter((found.st_dev, found.st_ino) for found in map(os.lstat, _entries(job)))
    files = {}
    for path in _entries(output):
        name, target = path.relative_to(output).as_posix(), Path(os.path.realpath(path))
        found = os.lstat(target) if os.path.lexists(target) else None
        is_file = found and stat.S_ISREG(found.st_mode)
        has_other_names = found and is_file and found.st_nlink > names[found.st_dev, found.st_ino]
        if has_other_names or not target.is_relative_to(job):
            raise InvalidInput(
                f"{name!r} is a link to something outside the job's folder. Write the file itself."
            )
        if not is_file or not name.isprintable():
            raise InvalidInput(f"{name!r} is no plain file with a printable name. Leave it out.")
        files[name] = target
    if not files.keys() - {METRICS_FILE}:
        raise InvalidInput("It wrote no model into `$UNLEARND_JOB/output/`. See the job's `log`.")
    if (size := sum(path.stat().st_size for path in files.values())) > most_bytes:
        raise InvalidInput(
            f"It has {size} bytes, over the limit of {most_bytes}. Write less, or raise "
            "UNLEARND_MAX_UNPACKED_BYTES."
        )
    return dict(sorted(files.items()))


def _entries(folder: Path) -> list[Path]:
    """Lists all that is no folder, without following links."""
    paths = (Path(at, name) for at, folders, files in os.walk(folder) for name in folders + files)
    return [path for path in paths if path.is_symlink() or not path.is_dir()]


def read_metrics(content: bytes) -> dict[str, float]:
    """Returns the entries of a `metrics.json` that are finite numbers."""
    try:
        found = json.loads(content[:MOST_METRICS_BYTES], parse_int=float)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise InvalidInput(
            f"Its {METRICS_FILE} is no JSON object of at most {MOST_METRICS_BYTES} bytes. Write "
            'numbers by name, such as {"f1": 0.9}.'
        )
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, float) and math.isfinite(value) and name.isprintable()
    }
