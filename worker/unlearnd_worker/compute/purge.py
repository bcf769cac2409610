"""Writes a dataset, and what is stored about its rows, without the purged ones."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from unlearnd.contracts.columns import Column
from unlearnd.data.arrays import Mask, unpack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.without import without_categories, write_without
from unlearnd.proof.canonical import file_digest
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.payloads.purge import DatasetRewritten, Rewrite

_COLUMNS = TypeAdapter(list[Column])
_SCORES_FILE = "scores.npz"


@compute.register
def rewrite(payload: Rewrite, workspace: Workspace) -> DatasetRewritten:
    """Writes the dataset and the pool's scores without the rows, and updates each `input`."""
    workspace.stages.begin("rewriting")
    old = PreparedDataset(payload.dataset)
    drop = unpack(payload.drop, len(old))
    for name in (payload.name, *payload.folds):
        (workspace.output / name).mkdir(parents=True)
    new = write_without(old, drop, workspace.output / payload.name)
    return DatasetRewritten(
        summary=new.summary,
        sha256=new.sha256(),
        inputs={model: _input(given, old, drop) for model, given in payload.inputs.items()},
        folds={n: _fold(source, drop, workspace.output / n) for n, source in payload.folds.items()},
    )


def _input(given: dict[str, Any], dataset: PreparedDataset, drop: Mask) -> dict[str, Any]:
    if not given.get("columns"):
        return given
    columns = without_categories(_COLUMNS.validate_python(given["columns"]), dataset, drop)
    return given | {"columns": _COLUMNS.dump_python(columns, mode="json")}


def _fold(source: Path, drop: Mask, folder: Path) -> str:
    with np.load(source / _SCORES_FILE) as fold:
        stays = ~drop[fold["rows"]]
        scores = {name: fold[name][stays] for name in fold}
    scores["rows"] = (np.cumsum(~drop) - 1)[scores["rows"]]
    np.savez(folder / _SCORES_FILE, **scores)
    return file_digest(folder / _SCORES_FILE)
