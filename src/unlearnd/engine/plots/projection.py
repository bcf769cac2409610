"""Projects a layer's features to two dimensions with scikit-learn's PCA and t-SNE."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale
from threadpoolctl import ThreadpoolController
from torch import Tensor

from unlearnd.data.arrays import Floats

_PERPLEXITY = 15
_THREADS = ThreadpoolController()  # finds the loaded libraries once, and starts no thread


def project(features: Tensor, start: Floats | None = None) -> Floats:
    """Returns two t-SNE coordinates for each row, from 0 to 1.

    The points begin at `start`, or else at the first two principal components. Pass one model's
    projection as the `start` of another's, and the two are laid out alike.
    """
    x = features.double().numpy(force=True)
    x = x - x[0]
    if not x.any():  # t-SNE needs rows that differ
        return np.full((len(x), 2), 0.5)
    x = np.pad(x / np.abs(x).max(), [(0, 0), (0, 1)])  # no overflow, and two columns at least
    with _THREADS.limit(limits=1):  # for a few hundred rows, threads cost more than they save
        if start is None:
            start = PCA(2, svd_solver="randomized", random_state=0).fit_transform(x)
        start = start - start.mean(0)
        # Every deletion pays for this plot. scikit-learn's `max_iter` is at least 250, but it
        # tests `min_grad_norm` every 50 steps, so each of the two phases stops after 50.
        points = TSNE(
            perplexity=np.clip((len(x) - 1) / 3, 1, _PERPLEXITY),
            init=0.1 * start / max(start.std(), 1e-12),
            early_exaggeration=2,
            min_grad_norm=1e9,
            angle=1,
            random_state=0,
        ).fit_transform(x)
    return np.asarray(minmax_scale(points.astype(np.float64)).clip(0, 1))
