"""Small seeded data and models."""

import numpy as np
import safetensors.numpy

MLP = {"name": "mlp", "hidden": [32]}
RECIPE = {"optimizer": "adam", "lr": 0.01, "epochs": 20, "batch_size": 32, "schedule": "cosine"}
QUICK = {"name": "finetune", "lr": 0.001, "epochs": 1}
ENDLESS = {"name": "finetune", "lr": 0.0001, "epochs": 10_000_000}


def blobs(train=400, test=400, features=8, classes=4, spread=1.0, seed=0):
    """Row n has the label n % classes. Training subjects are p0, p1, ... with four rows each."""
    random = np.random.default_rng(seed)
    centres = 2 * random.normal(size=(classes, features))
    arrays = {}
    for split, rows, prefix in (("train", train, "p"), ("test", test, "q")):
        labels = np.arange(rows) % classes
        points = centres[labels] + spread * random.normal(size=(rows, features))
        arrays[f"x_{split}"], arrays[f"y_{split}"] = points.astype(np.float32), labels
        arrays[f"subject_{split}"] = np.array([f"{prefix}{n // 4}" for n in range(rows)])
    return arrays


def _noisy_sums(train, test, features, outputs, noise, target):
    random = np.random.default_rng(0)
    weights = random.normal(size=(features, outputs)) / np.sqrt(features)
    arrays = {}
    for split, rows, prefix in (("train", train, "p"), ("test", test, "q")):
        x = random.normal(size=(rows, features))
        y = target(x @ weights + noise * random.normal(size=(rows, outputs)))
        arrays[f"x_{split}"], arrays[f"y_{split}"] = x.astype(np.float32), y.astype(np.float32)
        arrays[f"subject_{split}"] = np.array([f"{prefix}{n // 4}" for n in range(rows)])
    return arrays


def numbers(train=400, test=400, features=30, outputs=1, noise=0.6):
    """A regression, with the subjects of `blobs`. A model can fit the noise only by memorising."""
    return _noisy_sums(train, test, features, outputs, noise, lambda sums: sums)


def labels(train=400, test=400, features=30, outputs=4, noise=0.6):
    """Several labels, each of about a third of the rows."""
    return _noisy_sums(train, test, features, outputs, noise, lambda sums: sums > 0.5)


def save(folder, arrays, name="data.npz"):
    np.savez(folder / name, **arrays)
    return folder / name


def nudged(checkpoint):
    """A safetensors file that works as well as this one, and shares no tensor with it."""
    tensors = safetensors.numpy.load(checkpoint)
    return safetensors.numpy.save(
        {key: 1.02 * t if t.dtype.kind == "f" else t for key, t in tensors.items()}
    )
