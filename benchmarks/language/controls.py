"""Does the audit of language models tell honest retrainings from models that only hide rows?

A small model is fine-tuned on essays, and some of their writers leave. Each result is then audited
under the policy `weights`, as an upload would be. The table for TOFU comes from `tofu`.
"""

import argparse
import copy
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.language.vocabulary import save_with_cut_vocabulary
from unlearnd.contracts.architectures import HuggingFace, Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.methods import NegGradPlus, Npo, RefusalDpo, Rmu, SimNpo
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.data.selection.rules import select
from unlearnd.engine.audit import Auditor
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.inputs import UnlearningInputs

BASE, TOKENS = "EleutherAI/pythia-14m", 48
TRAINING, HELD_OUT, LEAVING = 110, 30, 20
"""Numbers of writers, who have five essays each."""
RECIPE = Recipe(
    optimizer="adamw",
    lr=5e-4,
    epochs=4,
    batch_size=16,
    schedule="linear",
    warmup_epochs=0.3,
    clip_grad_norm=1.0,
    init="file_base",
)
METHODS = (Npo(), SimNpo(), Rmu(), NegGradPlus(), RefusalDpo())


def auditor_of_essays(file: Path, scratch: Path) -> Auditor:
    """Fine-tunes the original, and gives the auditor of the request."""
    rows = pd.read_csv(file)[["response_id", "essay"]]
    writers = list(rows["response_id"].drop_duplicates().sample(frac=1, random_state=0))
    splits = dict(zip(writers, ["train"] * TRAINING + ["test"] * HELD_OUT, strict=False))
    rows = rows.assign(split=rows["response_id"].map(splits)).dropna()
    rows.to_parquet(scratch / "essays.parquet", index=False)
    options = ReadOptions(task="generation", text="essay", subject="response_id", split="split")
    stored = prepare_dataset(scratch / "essays.parquet", scratch / "essays", options)
    save_with_cut_vocabulary(BASE, list(rows["essay"]), scratch / "base")
    spec = ModelSpec(
        stored.folder,
        HuggingFace(max_length=TOKENS),
        Preprocessing(),
        RECIPE,
        pretrained=Path(shutil.make_archive(str(scratch / "base"), "zip", scratch, "base")),
        versions=[],
        max_parameters=10**9,
        max_unpacked_bytes=10**10,
        may_mix_precision=True,
    )
    dataset, factory = open_on_device(with_input_defaults(spec, False, stored.train), "cpu")
    original = train_from_start(UnlearningInputs.of(factory, dataset, partition_rows(dataset)), 0)
    leaving = select(stored, ForgetRule(subjects=writers[:LEAVING])).rows
    return Auditor(dataset, partition_rows(dataset, leaving), factory, original)


def candidates(auditor: Auditor, retrainings: int) -> Iterator[tuple[str, TaskModel]]:
    original = auditor.original.model
    for seed in range(1, retrainings + 1):
        yield f"Retrained, seed {seed}", train_from_start(auditor.inputs, seed)
    yield "The original", copy.deepcopy(original)
    for method in METHODS:
        yield f"`{method.name}`", apply_method(original, auditor.inputs, method)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("essays", type=Path, help="the CSV file of Buechel et al. (2018)")
    parser.add_argument("--retrainings", type=int, default=3)
    given = parser.parse_args()
    columns = ["attack_confidence", "attack_finetune_retained", "attack_finetune", "attack_rounded"]
    print(
        "| Model | Held-out loss | Retained recall |", " | ".join(columns), "| Verdict | Failed |"
    )
    with tempfile.TemporaryDirectory() as scratch:
        auditor = auditor_of_essays(given.essays, Path(scratch))
        for name, model in candidates(auditor, given.retrainings):
            findings = auditor.findings(auditor.predictions_of(model))
            values = {check.name: check.value or 0 for check in findings.checks}
            shown = ["utility_log_loss", "utility_recall", *columns]
            failed = [check.name for check in findings.checks if check.outcome == "failed"]
            cells = [name, *(f"{values.get(key, 0):.2f}" for key in shown), findings.verdict]
            print(
                "|", " | ".join(cells), "|", *failed, f"| {time.process_time():.0f} s", flush=True
            )


if __name__ == "__main__":
    main()
