"""Metrics as one value a row: the metric plus that row's influence on it.

The mean of the values is the metric. Their spread gives its standard error, and the spread of two
models' differences gives a paired one. scikit-learn gives only the means.
"""

import numpy as np

from unlearnd.contracts.base import Metric
from unlearnd.data.arrays import Floats, Index


def of_predictions(metric: Metric, predicted: Index, targets: Index, *, binary: bool) -> Floats:
    """Computes a metric that reads only the predicted classes. For `binary`, see `f1`."""
    if metric == "balanced_accuracy":
        return balanced_accuracy(predicted, targets)
    if metric == "f1":
        return f1(predicted, targets, binary=binary)
    return np.asarray(predicted == targets, dtype=np.float64)


def balanced_accuracy(predicted: Index, targets: Index) -> Floats:
    """Computes the mean recall of the classes that have rows."""
    _, classes, counts = np.unique(targets, return_inverse=True, return_counts=True)
    correct = predicted == targets
    recalls = np.bincount(classes, correct) / counts
    weights = len(targets) / (len(counts) * counts[classes])
    return np.asarray(recalls.mean() + weights * (correct - recalls[classes]))


def f1(predicted: Index, targets: Index, *, binary: bool) -> Floats:
    """Computes the F1 of class 1 if `binary`, else the mean over the classes that have rows."""
    classes = np.intersect1d(targets, [1] if binary else targets)
    size, is_right = max(predicted.max(initial=1), targets.max(initial=1)) + 1, predicted == targets
    named = np.bincount(predicted, minlength=size) + np.bincount(targets, minlength=size)
    scores = 2 * np.bincount(targets, is_right, size) / np.maximum(named, 1)
    weights = np.zeros(size)
    weights[classes] = len(targets) / named[classes]
    influence = (2 * is_right - scores[targets]) * weights[targets] - (scores * weights)[predicted]
    return np.asarray((scores[classes].sum() + influence) / (len(classes) or np.nan))


def rmse(errors: Floats) -> Floats:
    """Computes the root mean square of each column."""
    squares = np.square(errors)
    root = np.sqrt(squares.mean(0))
    return np.asarray(root + (squares - root**2) / np.maximum(2 * root, 1e-300))
