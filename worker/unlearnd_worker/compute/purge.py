"""Writes a dataset, and what is stored about its rows, without the purged ones."""

from pathlib import Path

import numpy as np

from unlearnd.data.arrays import Mask, unpack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.without import write_without
from unlearnd.proof.canonical import file_digest
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.payloads.purge import DatasetRewritten, Rewrite

_SCORES_FILE = "scores.npz"


@compute.register
def rewrite(payload: Rewrite, workspace: Workspace) -> DatasetRewritten:
    """Writes the dataset and the pool's scores without the rows."""
    workspace.stages.begin("rewriting")
    old = PreparedDataset(payload.dataset)
    drop = unpack(payload.drop, len(old))
    for name in (payload.name, *payload.folds):
        (workspace.output / name).mkdir(parents=True)
    new = write_without(old, drop, workspace.output / payload.name)
    return DatasetRewritten(
        summary=new.summary,
        sha256=new.sha256(),
        folds={n: _fold(source, drop, workspace.output / n) for n, source in payload.folds.items()},
    )


def _fold(source: Path, drop: Mask, folder: Path) -> str:
    with np.load(source / _SCORES_FILE) as fold:
        stays = ~drop[fold["rows"]]
        scores = {name: fold[name][stays] for name in fold}
    scores["rows"] = (np.cumsum(~drop) - 1)[scores["rows"]]
    np.savez(folder / _SCORES_FILE, **scores)
    return file_digest(folder / _SCORES_FILE)
