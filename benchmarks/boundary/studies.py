"""The two experiments at each size: data, recipe, classes to forget and grids of settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.pictures import split
from benchmarks.verdicts.cases import Case, Setup
from benchmarks.verdicts.datasets import Arrays
from unlearnd.contracts import methods as m
from unlearnd.contracts.architectures import AllCnn, Preprocessing, Resnet
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule

FROM_DF_ALONE = (m.NegativeGradient, m.RandomLabels, m.BoundaryShrink, m.BoundaryExpand)

Grids = dict[str, list[m.ConcreteMethod]]


@dataclass(frozen=True)
class Study:
    name: str
    cases: list[Case]
    """One for each class that is forgotten, each from the same original."""
    grids: Grids


def _cases(setup: Setup, classes: list[str]) -> list[Case]:
    return [Case(f"without-{c}", setup, lambda _, c=c: ForgetRule(classes=[c]), 1) for c in classes]


def _forget_only(frozen: list[float], train: list[float], **fixed: Any) -> Grids:
    """Rates for each mode of BatchNorm. `train` is the authors'."""
    pairs = [("frozen", lr) for lr in frozen] + [("train", lr) for lr in train]
    return {
        kind().name: [kind(batch_norm=mode, lr=lr, **fixed) for mode, lr in pairs]
        for kind in FROM_DF_ALONE
    }


def cifar10(size: str, data: Path, cache: Path, device: str) -> Study:
    if size == "small":
        rows = (3_000, 1_000, 2_000)
        # On so few pictures the paper's constant rate and batches of 64 take too few steps to fit.
        recipe = Recipe(optimizer="sgd", lr=0.01, epochs=25, batch_size=32, schedule="cosine")
        forget_only = _forget_only([3e-6, 1e-5, 3e-5, 1e-4], [1e-4, 3e-4], epochs=3, batch_size=32)
        finetune_epochs, amnesiac_epochs, fisher_rows = 2, 1, 100
    else:
        rows = (50_000, 2_000, 8_000)
        recipe = Recipe(optimizer="sgd", lr=0.01, epochs=30)
        forget_only = _forget_only([1e-7, 3e-7, 1e-6, 3e-6, 1e-5], [1e-6, 1e-5, 1e-4], epochs=10)
        finetune_epochs, amnesiac_epochs, fisher_rows = 10, 3, 5_000
    setup = Setup(
        cache / f"cifar10-{size}",
        lambda: split(data / "cifar10.npz", *rows),
        AllCnn(),
        Preprocessing(mean=[0.5], std=[0.5]),
        recipe,
        device=device,
    )
    grids = {
        "finetune": [m.Finetune(lr=lr, epochs=finetune_epochs) for lr in (0.01, 0.05)],
        **forget_only,
        "amnesiac": [m.Amnesiac(lr=lr, epochs=amnesiac_epochs) for lr in (1e-4, 1e-3)],
        "fisher": [m.Fisher(alpha=a, max_retain_rows=fisher_rows) for a in (1e-8, 1e-7, 1e-6)],
    }
    return Study("CIFAR-10", _cases(setup, ["4"]), grids)


def _faces_with_validation(path: Path) -> Arrays:
    """Each person's last training picture is held out for choosing settings."""
    with np.load(path) as stored:
        arrays = dict(stored)
    x, y = arrays["x_train"], arrays["y_train"]
    last = np.isin(range(len(y)), [np.flatnonzero(y == person)[-1] for person in np.unique(y)])
    return arrays | {"x_train": x[~last], "y_train": y[~last], "x_val": x[last], "y_val": y[last]}


def faces(size: str, data: Path, cache: Path, device: str, pretrained: Path | None) -> Study:
    depth, epochs, people = (18, 10, 1) if size == "small" else (50, 30, 10)
    if pretrained is None:
        from huggingface_hub import hf_hub_download

        pretrained = Path(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    setup = Setup(
        cache / f"faces-{size}",
        lambda: _faces_with_validation(data / "orl_faces.npz"),
        Resnet(depth=depth),
        Preprocessing(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        Recipe(lr=1e-3, epochs=epochs, batch_size=16, schedule="cosine", init="imagenet"),
        pretrained=pretrained,
        device=device,
    )
    brief = {"optimizer": "adam", "epochs": epochs // 5, "batch_size": 16}
    grids = {
        "finetune": [m.Finetune(lr=lr, **brief) for lr in (1e-3, 3e-3)],
        **_forget_only([1e-5, 3e-5, 1e-4, 3e-4, 1e-3], [1e-5], epochs=10),
    }
    return Study("Faces", _cases(setup, [str(person) for person in range(people)]), grids)
