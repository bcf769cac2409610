"""Made-up rows for an MLP, whose own needs are too small to hide what the data costs."""

import numpy as np

from tests.support import samples

Arrays = dict[str, np.ndarray]
SMALL_MLP = {"architecture": "mlp", "training": {"epochs": 1, "batch_size": 256, "lr": 0.01}}
NO_RETRAINING = {"name": "auto", "fallback": "none"}


def points(rows: int) -> Arrays:
    arrays = samples.blobs(train=rows, test=10_000, features=64, classes=10, spread=4)
    return {name: values for name, values in arrays.items() if "subject" not in name}
