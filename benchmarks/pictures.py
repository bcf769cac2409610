"""What the papers' picture tables share: the split, cached results and Markdown."""

import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from benchmarks.verdicts.datasets import Arrays
from unlearnd.contracts.experiment_report import Result, Spread

Kept = TypeVar("Kept", bound=BaseModel)


def split(path: Path, train: int, validation: int, test: int) -> Arrays:
    """The first training pictures, and two random parts of the test pictures."""
    with np.load(path) as stored:
        x, y = stored["x_test"], stored["y_test"]
        order = np.random.default_rng(0).permutation(len(y))
        arrays = {key: stored[key][:train] for key in ("x_train", "y_train")}
        for name, rows in (("val", order[:validation]), ("test", order[validation:][-test:])):
            arrays |= {f"x_{name}": x[rows], f"y_{name}": y[rows]}
        return arrays | {"classes": stored["classes"]}


def cached(
    folder: Path, name: str, key: str, kind: type[Kept], compute: Callable[[], Kept]
) -> Kept:
    """Computed once for each key, so that a run that was stopped goes on where it was.

    The file begins with `name`, so that one method's results can be deleted and made again.
    """
    path = folder / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        print("running", key, file=sys.stderr, flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(compute().model_dump_json(), encoding="utf-8")
        unfinished.replace(path)
    return kind.model_validate_json(path.read_bytes())


def shown(spread: Spread | None, digits: int = 2) -> str:
    if spread is None:
        return "diverged"
    return f"{spread.mean:.{digits}f}" + ("" if spread.sd is None else f" ± {spread.sd:.{digits}f}")


def attacks_on(result: Result) -> str:
    """The verdicts of the recovery attacks on a row's runs, and their mean residual."""
    counts = ", ".join(f"{count} {word}" for word, count in result.recovery or () if count)
    return counts + (f"; {result.residual.mean:.2f}" if result.residual else "")


def print_table(title: str, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    body = "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
    print(f"\n{title}\n\n{body}", flush=True)
