"""Does the audit of language models tell honest retrainings from models that only hide rows?

A small model is fine-tuned on essays, or on answers about TOFU's authors, and some of those people
leave. Each result is then audited under the policy `weights`, as an upload would be.
"""

import argparse
import copy
import shutil
import tempfile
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
"""Numbers of people, who have five rows each."""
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


def essays(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "empathic_reactions.csv")
    return pd.DataFrame({"person": rows["response_id"], "text": rows["essay"]})


def tofu(data: Path) -> pd.DataFrame:
    """Every fourth of each author's 20 answers."""
    rows = pd.read_json(data / "tofu/full.json", lines=True)[::4]
    return pd.DataFrame({"person": (rows.index // 20).astype(str), "text": rows["answer"]})


CASES = {"essays": essays, "tofu": tofu}


def auditor_of(rows: pd.DataFrame, scratch: Path) -> Auditor:
    """Fine-tunes the original, and gives the auditor of the request."""
    people = list(rows["person"].drop_duplicates().sample(frac=1, random_state=0))
    splits = dict(zip(people, ["train"] * TRAINING + ["test"] * HELD_OUT, strict=False))
    rows = rows.assign(split=rows["person"].map(splits)).dropna()
    rows.to_parquet(scratch / "rows.parquet", index=False)
    options = ReadOptions(task="generation", text="text", subject="person", split="split")
    stored = prepare_dataset(scratch / "rows.parquet", scratch / "rows", options)
    save_with_cut_vocabulary(BASE, list(rows["text"]), scratch / "base")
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
    leaving = select(stored, ForgetRule(subjects=people[:LEAVING])).rows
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
    parser.add_argument("case", choices=CASES)
    parser.add_argument("data", type=Path, help="the folder with empathic_reactions.csv and tofu/")
    parser.add_argument("--retrainings", type=int, default=3)
    given = parser.parse_args()
    columns = ["attack_confidence", "attack_finetune_retained", "attack_finetune", "attack_rounded"]
    print(
        "| Model | Held-out loss | Retained recall |", " | ".join(columns), "| Verdict | Failed |"
    )
    with tempfile.TemporaryDirectory() as scratch:
        auditor = auditor_of(CASES[given.case](given.data), Path(scratch))
        for name, model in candidates(auditor, given.retrainings):
            findings = auditor.findings(auditor.predictions_of(model))
            values = {check.name: check.value or 0 for check in findings.checks}
            shown = ["utility_log_loss", "utility_recall", *columns]
            failed = [check.name for check in findings.checks if check.outcome == "failed"]
            cells = [name, *(f"{values.get(key, 0):.2f}" for key in shown), findings.verdict]
            print("|", " | ".join(cells), "|", *failed, "|", flush=True)


if __name__ == "__main__":
    main()
