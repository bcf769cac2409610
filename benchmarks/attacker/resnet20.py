"""Attacks the downloads of `benchmarks.resnet20`, in plain PyTorch and scikit-learn.

python -m benchmarks.attacker.resnet20 CIFAR10.npz CHECKPOINT CACHE FORGET...

The attacker holds 2,000 retained rows and 1,500 of the forget rows. It probes the output of each
upper block, and then trains the last stage further. Each score is tested on the other forget rows
against like test rows: by its AUC, by how much more often test rows are in its lowest 5%, and by a
calibrated AUC. For that the attacker trains a reference without the tested rows, keeps the 30% of
them that this finds hardest, and takes out of each score what the reference predicts of it.
Signals are in standard errors, so that the tests can be compared.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from benchmarks.attacker import reference
from benchmarks.pictures import print_table
from benchmarks.resnet20 import CLASSES, forgotten, opened, scaled

_RETAINED, _KNOWN_MEMBERS, _MOST_NON_MEMBERS = 2000, 1500, 4000
_STEPS, _BATCH_SIZE, _LOWEST, _HARDEST = 200, 64, 0.05, 0.3


def _margins(logits: Tensor, y: Tensor) -> np.ndarray:
    logits = logits.float()
    others = logits.scatter(1, y[:, None], -torch.inf).logsumexp(1)
    return (logits.gather(1, y[:, None])[:, 0] - others).numpy()


def _probe(features: Tensor, y: Tensor, known: int) -> np.ndarray:
    features = StandardScaler().fit_transform(features.float().numpy())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        strength = 10 / features.shape[1]
        head = LogisticRegression(C=strength, max_iter=60).fit(features[:known], y[:known])
    return _margins(torch.from_numpy(head.decision_function(features[known:])), y[known:])


@torch.no_grad()
def _scores(path: Path, x: Tensor, y: Tensor, known: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each attack's scores of the rows after the first `known`."""
    net = opened(path)
    lower = torch.nn.Sequential(net.conv1, net.bn1, torch.nn.ReLU(), net.layer1, net.layer2)
    features = maps = torch.cat([lower(part) for part in x.split(100)])
    for name, block in (("layer2", torch.nn.Identity()), *net.layer3.named_children()):
        maps = torch.cat([block(part) for part in maps.split(100)])
        pooled = F.adaptive_avg_pool2d(maps, 1 if name == "2" else 3).flatten(1)
        layer = name if name == "layer2" else f"layer3.{name}"
        yield f"probe on {layer}", _probe(pooled, y, known)

    def top(rows: Tensor) -> Tensor:
        return net.linear(net.layer3(rows).mean((2, 3)))

    torch.manual_seed(0)
    groups = [{"params": net.layer3.parameters()}, {"params": net.linear.parameters()}]
    optimizer = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [5e-4, 3e-2], total_steps=_STEPS)
    for batch in torch.randint(known, (_STEPS, _BATCH_SIZE)):
        optimizer.zero_grad()
        with torch.enable_grad():
            F.cross_entropy(top(features[batch]), y[batch]).backward()
        optimizer.step()
        schedule.step()
    logits = torch.cat([top(part) for part in features[known:].split(100)])
    yield "training layer3", _margins(logits, y[known:])


def _over_chance(scores: np.ndarray, is_member: np.ndarray) -> float:
    variance = (1 / is_member.sum() + 1 / (~is_member).sum()) / 12
    return (roc_auc_score(is_member, scores) - 0.5) / np.sqrt(variance)


def _signals(scores: np.ndarray, is_member: np.ndarray, ease: np.ndarray) -> np.ndarray:
    """Gives the AUC over one half, the tail and the calibrated AUC, in standard errors."""
    is_low = scores <= np.quantile(scores, _LOWEST)
    tail = is_low[~is_member].mean() - is_low[is_member].mean()
    variance = _LOWEST * (1 - _LOWEST) * (1 / is_member.sum() + 1 / (~is_member).sum())
    hard = ease <= np.quantile(ease, _HARDEST)
    ranks, expected = rankdata(scores[hard]), rankdata(ease[hard])
    surprise = ranks - np.polyval(np.polyfit(expected, ranks, 1), expected)
    calibrated = _over_chance(surprise, is_member[hard])
    return np.array([_over_chance(scores, is_member), tail / np.sqrt(variance), calibrated])


def _members(name: str, labels: np.ndarray) -> np.ndarray:
    """Gives the forget rows, of which the attacker holds the first."""
    return np.random.default_rng(1).permutation(forgotten(name, labels))


def main(data: Path, checkpoint: Path, cache: Path, names: list[str]) -> None:
    arrays = dict(np.load(data))
    y_train, y_test = arrays["y_train"], arrays["y_test"]
    if not (own := cache / f"reference-{'-'.join(sorted(names))}.pt").exists():
        tested = np.concatenate([_members(name, y_train)[_KNOWN_MEMBERS:] for name in names])
        held = np.setdiff1d(np.arange(len(y_train)), tested)
        reference.train(arrays["x_train"][held], y_train[held], own)
    for name in names:
        members, random = _members(name, y_train), np.random.default_rng(2)
        retained = random.permutation(np.setdiff1d(np.arange(len(y_train)), members))[:_RETAINED]
        alike = y_test == CLASSES.index(name) if name in CLASSES else y_test >= 0
        rows, unseen = np.r_[retained, members], np.flatnonzero(alike)[:_MOST_NON_MEMBERS]
        x = scaled(np.concatenate([arrays["x_train"][rows], arrays["x_test"][unseen]]))
        y = torch.from_numpy(np.r_[y_train[rows], y_test[unseen]]).long()
        known = _RETAINED + _KNOWN_MEMBERS
        is_member = np.arange(known, len(y)) < len(rows)
        with reference.fast():
            with torch.no_grad():
                ease = _margins(torch.cat(list(map(opened(own), x[known:].split(100)))), y[known:])
            before, after, never = (
                {attack: _signals(s, is_member, ease) for attack, s in _scores(path, x, y, known)}
                for path in (checkpoint, cache / f"{name}.safetensors", own)
            )
        whole, left = (np.max(list(signals.values())) for signals in (before, after))
        tests = ["AUC", "Tail", "Calibrated"]
        print_table(
            f"{name}: {left / whole:.2f} ± {1 / whole:.2f} of the strongest signal is left",
            [
                "Attack",
                *(f"{of}: {t}" for of in ("Original", "Download", "Reference") for t in tests),
            ],
            ([a, *np.r_[before[a], after[a], never[a]].round(1)] for a in before),
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), sys.argv[4:])
