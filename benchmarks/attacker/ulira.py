"""U-LiRA: a likelihood-ratio test for each row, from many unlearned models.

Each shadow model is trained with a random half of the target rows, and then forgets that half. For
each row, one Gaussian is fitted to its confidence where it was forgotten, and one where it was
never seen. Each model is attacked with the Gaussians of all the others.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from benchmarks.attacker.rivals import rivals
from benchmarks.pictures import print_table
from benchmarks.verdicts import datasets
from benchmarks.verdicts.cases import Setup
from benchmarks.verdicts.tables import NO_QUICK_RETRAINING
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.methods import RestartTop
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.recipe_parts import ParameterGroup
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.audit import Auditor
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.run import UnlearningRun
from unlearnd.engine.training.rows import Rows

_TRAINING_ROWS, _TARGETS, _TEST_ROWS = 4000, 800, 3000
_RECIPE = Recipe(lr=0.002, epochs=60, batch_size=128, schedule="cosine")
_KEPT = {
    "usual": (_TRAINING_ROWS, [128, 64], _RECIPE, (0.003, 0.03, 1)),
    "small": (
        2000,
        [128, 128],
        _RECIPE.model_copy(update={"lr": 0.01, "epochs": 80}),
        (1e-4, 4e-4),
    ),
}
"""Training rows, hidden widths, the recipe, and the first layer's shares of its rate."""
_SHARE = 0.2
"""About what `auto` trains for here: 300 steps of the recipe's 1,700."""


def _arrays(data: Path, training_rows: int) -> datasets.Arrays:
    arrays = datasets.diabetes(data / "diabetic_data.csv.gz")
    first_visits = {
        split: np.unique(arrays[f"subject_{split}"], return_index=True)[1]
        for split in ("train", "test")
    }
    random = np.random.default_rng(0)
    sizes = {"train": training_rows, "test": _TEST_ROWS}
    rows = {split: random.permutation(first_visits[split])[: sizes[split]] for split in sizes}
    return {f"{x}_{split}": arrays[f"{x}_{split}"][rows[split]] for x in "xy" for split in sizes}


@torch.no_grad()
def _confidence(model: Classifier, rows: Rows) -> np.ndarray:
    """The true label's log-odds, for two classes."""
    x, y, _ = next(rows.in_order(len(rows)))
    logits = model.eval()(x)
    return ((logits[:, 1] - logits[:, 0]) * (2 * y - 1)).numpy()


def attack(confidence: np.ndarray, was_member: np.ndarray) -> np.ndarray:
    """The AUC on each model. Both arrays have a line for each model, a column for each row."""
    aucs = []
    for target in range(len(confidence)):
        others, members = (np.delete(a, target, axis=0) for a in (confidence, was_member))
        sides = [np.where(side, others, np.nan) for side in (members, ~members)]
        inside, outside = (
            norm.logpdf(confidence[target], np.nanmean(s, 0), np.nanstd(s, 0) + 1e-3) for s in sides
        )
        aucs.append(roc_auc_score(was_member[target], inside - outside))
    return np.array(aucs)


def _shadows(setup: Setup, was_member: np.ndarray) -> Iterator[Auditor]:
    """Yields the request of each shadow model, which forgets the target rows that it has seen."""
    dataset = setup.dataset
    for shadow, members in enumerate(was_member):
        forget, never = (
            np.isin(np.arange(len(dataset)), _targets(setup).index[m]) for m in (members, ~members)
        )
        name = f"{len(was_member)}-{shadow}"
        original = setup.trained(name, np.flatnonzero(dataset.train & ~never), shadow)
        yield Auditor(dataset, partition_rows(dataset, forget, never), setup.factory, original)


def _targets(setup: Setup) -> Rows:
    return Rows.of(setup.dataset, np.flatnonzero(setup.dataset.train)[:_TARGETS])


def table(data: Path, cache: Path, models: int) -> None:
    arrays = partial(_arrays, data, _TRAINING_ROWS)
    setup = Setup(cache / "ulira", arrays, Mlp(hidden=[128, 64]), Preprocessing(), _RECIPE)
    targets, test = _targets(setup), Rows.of(setup.dataset, np.flatnonzero(setup.dataset.test))
    was_member = np.random.default_rng(0).random((models, _TARGETS)) < 0.5
    confidences, accuracies, verdicts = defaultdict(list), defaultdict(list), Counter()
    for shadow, auditor in enumerate(_shadows(setup, was_member)):
        original = auditor.original.model
        result, outcome, _ = UnlearningRun(auditor).unlearn(NO_QUICK_RETRAINING, shadow)
        verdicts[outcome.verdict + " (exact)" * outcome.retrained] += 1
        made = {"original": original, "`auto`": result.model}
        for name, model in (made | dict(rivals(original, auditor.inputs, _SHARE, shadow))).items():
            if model is not None:
                confidences[name].append(_confidence(model, targets))
                accuracies[name].append((_confidence(model, test) > 0).mean())

    aucs = {
        n: attack(np.array(c), was_member).mean()
        for n, c in confidences.items()
        if len(c) == models
    }
    print_table(
        f"U-LiRA, {models} models. `auto`'s verdicts: {dict(verdicts)}",
        ["Model", "Test accuracy", "AUC", "Share of the signal"],
        (
            [
                n,
                f"{np.mean(accuracies[n]):.3f}",
                f"{auc:.3f}",
                f"{(auc - 0.5) / (aucs['original'] - 0.5):.2f}",
            ]
            for n, auc in aucs.items()
        ),
    )


def kept_layers(data: Path, cache: Path, models: int, size: str) -> None:
    """Keeps the first layer, and compares the audit's verdicts with what U-LiRA finds.

    That layer is trained at several shares of the rate. The lower it is, the less it memorises.
    """
    # Each row is a member of half the models, so that few models give it both Gaussians.
    was_member = np.random.default_rng(0).random((models, _TARGETS)).argsort(0) < models // 2
    rows, hidden, usual, rates = _KEPT[size]
    arrays, network = partial(_arrays, data, rows), Mlp(hidden=hidden)
    lines = []
    for rate in rates:
        groups = [ParameterGroup(parameters=["0"], lr_factor=rate)]
        recipe = usual.model_copy(update={"groups": groups})
        setup = Setup(cache / f"kept-{rate}", arrays, network, Preprocessing(), recipe)
        before, after, verdicts, residuals = [], [], [], []
        for shadow, auditor in enumerate(_shadows(setup, was_member)):
            result, outcome, _ = UnlearningRun(auditor).unlearn(RestartTop(layer="2"), shadow)
            before.append(_confidence(auditor.original.model, _targets(setup)))
            after.append(_confidence(result.model, _targets(setup)))
            verdicts.append(outcome.verdict)
            residuals += [outcome.residual.value] if outcome.residual else []
        whole = attack(np.array(before), was_member).mean()
        shares = (attack(np.array(after), was_member) - 0.5) / (whole - 0.5)
        passed = shares[np.array(verdicts) == "passed"]
        lines.append(
            [
                *(rate, f"{whole:.3f}", dict(Counter(verdicts))),
                f"{np.mean(residuals):.2f}" if residuals else "no power",
                f"{shares.mean():.2f}",
                f"{passed.mean():.2f} ± {shares.std(ddof=1) / len(passed) ** 0.5:.2f}"
                if len(passed)
                else "",
            ]
        )
    header = ["Its rate", "The original's AUC", "Verdicts", "Residual", "Share", "Where `passed`"]
    print_table(f"U-LiRA on `restart_top`, {models} models", header, lines)
