"""A trainer's command that starts fast: it trains one Linear layer on arrays, with NumPy.

Its `arguments` may name a file of Python, `script`, which runs in place of `honestly`. Tests write
such files to make it misbehave.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

folder = Path(os.environ["UNLEARND_JOB"])
output = folder / "output"
job = json.loads((folder / "job.json").read_text())
arguments = job["arguments"]


def read_weights(path):
    """Reads float32, float16 and bfloat16, under keys with or without `module.`."""
    weights = {}
    for key, tensor in safetensors.deserialize(path.read_bytes()):
        values = np.frombuffer(
            tensor["data"], {"F32": "<f4", "F16": "<f2"}.get(tensor["dtype"], "<u2")
        )
        if tensor["dtype"] == "BF16":
            values = (values.astype("<u4") << 16).view("<f4")
        weights[key.removeprefix("module.")] = values.reshape(tensor["shape"]).astype(np.float32)
    return weights


def trained(path=folder / "train.npz", seed=job["seed"]):
    """With `signs`, each step moves a weight by about a half, as the witnesses' owner does."""
    with np.load(path) as rows:
        x, y = rows["x_train"], rows["y_train"]
    random = np.random.default_rng([seed, *hashlib.sha256(x.tobytes()).digest()])
    shapes = {"0.weight": (len(job["classes"]), x.shape[1]), "0.bias": (len(job["classes"]),)}
    scale = 1 / 4 if arguments.get("signs") else 1 / 100
    weights = {key: scale * random.random(shape, np.float32) for key, shape in shapes.items()}
    if (folder / "init").exists():
        weights = read_weights(folder / "init/model.safetensors")
    for _ in range(3 if arguments.get("signs") else 100):
        logits = x @ weights["0.weight"].T + weights["0.bias"]
        errors = np.exp(logits - logits.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(y)), y] -= 1
        for key, gradient in (("0.weight", errors.T @ x), ("0.bias", errors.sum(axis=0))):
            if arguments.get("signs"):
                weights[key] -= np.sign(gradient) * (0.4 + random.random(gradient.shape) / 5)
            else:
                weights[key] -= gradient / len(y) / x.var()
    return weights


def save(weights):
    safetensors.numpy.save_file(weights, output / "model.safetensors")


def honestly():
    save(trained())


if (script := Path(arguments.get("script", ""))).is_file():
    exec(script.read_text())
else:
    honestly()
