"""Times `auto`, with default settings, on two models that were fine-tuned from pretrained weights.

python -m benchmarks.fine_tuned BANKING77_FOLDER CIFAR10.npz

The service trains each model first, and that time, scaled to the rows that stay, is a retraining's.
A plain PyTorch loop in float32 is timed too, for a few steps.
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download

from benchmarks.one_person.service import Bench, bench
from benchmarks.plain_steps import seconds_a_row, seconds_a_text

_INTENTS, _PICTURES, _TEST_PICTURES = 10, 2500, 500
_TIMED_STEPS = 20


def _text_model(service: Bench, folder: Path):
    """MiniLM, on the first intents of Banking77."""
    for name in ("train.csv", "test.csv"):
        with (folder / name).open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        intents = list(dict.fromkeys(intent for _, intent in rows))[:_INTENTS]
        with (service.folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *(row for row in rows if row[1] in intents)])
    options = {"test_file": service.folder / "test.csv", "text": "text", "label": "category"}
    dataset = service.client.add_dataset(service.folder / "train.csv", **options)
    files = ["*.json", "model.safetensors", "vocab.txt"]
    base = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files)
    recipe = {"optimizer": "adamw", "lr": 2e-4, "epochs": 4, "batch_size": 32, "init": base}
    plain = seconds_a_text(base, service.folder / "train.csv", _TIMED_STEPS)
    return dataset, {"training": recipe | {"schedule": "one_cycle", "weight_decay": 0.01}}, plain


def _picture_model(service: Bench, path: Path):
    """ResNet-18, on the first pictures of CIFAR-10."""
    with np.load(path) as stored:
        part = {k: v[: _PICTURES if "train" in k else _TEST_PICTURES] for k, v in stored.items()}
    np.savez(service.folder / "pictures.npz", **part)
    base = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    recipe = {"optimizer": "adamw", "lr": 1e-3, "epochs": 3, "schedule": "one_cycle", "init": base}
    steps = {"resize": [64, 64], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    design = {"architecture": {"name": "resnet", "depth": 18}, "input": steps, "training": recipe}
    like_it = transformers.ResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=10
    )
    network = transformers.ResNetForImageClassification(like_it)
    plain = seconds_a_row(
        network, 64, lambda n: {"pixel_values": torch.randn(n, 3, 64, 64)}, _TIMED_STEPS
    )
    return service.client.add_dataset(service.folder / "pictures.npz"), design, plain


def main(banking77: Path, cifar10: Path) -> None:
    with bench() as service:
        client = service.client
        for make, path in ((_text_model, banking77), (_picture_model, cifar10)):
            dataset, design, a_row = make(service, path)
            model = client.add_model(None, dataset, **design)
            began = time.perf_counter()
            job = client.wait(
                client.unlearn(model, {"ids": list(range(0, dataset.rows.train, 10))})
            )
            client.download(job, service.folder / "download.safetensors", force=True)
            seconds, report = time.perf_counter() - began, client.report(job)
            retraining = 0.9 * model.training["seconds"]
            plain = 0.9 * a_row * dataset.rows.train * model.training["epochs"]
            print(
                make.__doc__, dataset.rows, report.search, report.utility, report.seconds, sep="\n"
            )
            print(
                f"{report.verdict}, {report.guarantee}, after {len(report.candidates)} candidates: "
                f"{seconds:.1f} s to the download, {seconds / retraining:.2f} retrainings, "
                f"or {seconds / report.seconds.retrain:.2f} times the one in the job, "
                f"or {seconds / plain:.2f} times a plain loop's {plain:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
