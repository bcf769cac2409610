"""The reference pool's scores: for each row, those of the one model that never saw its fold."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from unlearnd.data.arrays import Index
from unlearnd.engine.audit.observed import Observed, Scores

_FILE = "scores.npz"


def save_fold(model: Observed, fold: Index, folder: Path) -> Path:
    np.savez(folder / _FILE, rows=fold, **model.scores(fold)._asdict())
    return folder / _FILE


def load_pool(folders: Iterable[Path], rows: int) -> Scores:
    """Held-out rows too are scored by one model, not by all: an average would be less noisy than
    a training row's score, and an attack would see that difference instead of memorising."""
    pool = Scores(*np.zeros((len(Scores._fields), rows)))
    for folder in folders:
        with np.load(folder / _FILE) as fold:
            for name, values in pool._asdict().items():
                values[fold["rows"]] = fold[name]
    return pool
