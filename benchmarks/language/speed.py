"""Times the service's fine-tuning against `Trainer`'s, and measures its memory on more rows.

Both start from the same weights, and train on the same essays by the same recipe, in bfloat16.

    python -m benchmarks.language.speed empathic_reactions.csv [--only NAME ...] [--memory]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peft
import torch
import transformers

from benchmarks.language.essays import READ, read_essays, write_rows
from tests.support.language import library_batch
from unlearnd.client.recipes.starts import fetched
from unlearnd.contracts.architectures import HuggingFace, Preprocessing
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.engine.models.checkpoints.bundles import pack
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows


class Case(NamedTuple):
    """A model, and how much of the essays it is trained on."""

    base: str
    steps: int
    batch_size: int
    lr: float
    lora: dict | None = None


CASES = {
    "pythia-14m": Case("EleutherAI/pythia-14m", 12, 16, 1e-4),
    "distilgpt2": Case("distilbert/distilgpt2", 4, 8, 1e-4),
    "SmolLM2-135M, LoRA": Case(
        "HuggingFaceTB/SmolLM2-135M-Instruct", 4, 8, 1e-3, {"r": 16, "lora_alpha": 32}
    ),
}
_ROWS_TO_SCORE, _ROWS_FOR_MEMORY = 16, 48


def _opened(case: Case, rows: list[dict], scratch: Path) -> tuple:
    """Opens the rows and the model's factory as a job does."""
    pack({path.name: path for path in fetched(case.base).iterdir()}, scratch / "base.zip")
    file = write_rows(rows, scratch / "rows.jsonl")
    stored = prepare_dataset(file, scratch / "rows", ReadOptions(**READ))
    recipe = Recipe(
        optimizer="adamw",
        lr=case.lr,
        epochs=1,
        batch_size=case.batch_size,
        schedule="linear",
        clip_grad_norm=1.0,
        init="base",
        lora=case.lora,
    )
    limits = {"max_parameters": 10**9, "max_unpacked_bytes": 10**10, "may_mix_precision": True}
    spec = ModelSpec(
        stored.folder, HuggingFace(), Preprocessing(), recipe, scratch / "base.zip", [], **limits
    )
    data, factory = open_on_device(with_input_defaults(spec, False, stored.train), "cpu")
    return Rows.of(data, np.flatnonzero(data.train)), np.flatnonzero(data.test), factory


def _by_the_trainer(case: Case, rows: Rows, scratch: Path) -> tuple[float, torch.nn.Module]:
    """An adapter's base keeps the precision that it is stored in, as it does in the service."""
    folder = fetched(case.base)
    dtype = "auto" if case.lora else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    if case.lora:
        model = peft.get_peft_model(model, peft.LoraConfig(**case.lora, task_type="CAUSAL_LM"))
    arguments = transformers.TrainingArguments(
        scratch / "trainer",
        learning_rate=case.lr,
        num_train_epochs=1,
        per_device_train_batch_size=case.batch_size,
        bf16=True,
        use_cpu=True,
        optim="adamw_torch_fused",
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
        remove_unused_columns=False,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=list(rows.whole().x),
        data_collator=lambda batch: library_batch(torch.stack(batch)),  # to its longest row
    )
    trainer.remove_callback(transformers.PrinterCallback)
    began = time.process_time()
    trainer.train()
    return time.process_time() - began, trainer.accelerator.unwrap_model(model, False).eval()


def compare(name: str, essays: list[dict], scratch: Path) -> str:
    """Gives a row of the table of times."""
    case = CASES[name]
    chosen = essays[: case.steps * case.batch_size] + essays[-_ROWS_TO_SCORE:]
    rows, test, factory = _opened(case, chosen, scratch)
    assert factory.mixed_precision, "This CPU has no bfloat16."
    held_out = rows.at(test)
    with seeded(0):
        model = factory.fresh()
        began = time.process_time()
        train(model, rows, factory.recipe)
        ours = time.process_time() - began
    our_loss = model.task.loss(predict(model, held_out), torch.empty(0))
    theirs, trained = _by_the_trainer(case, rows, scratch)
    with torch.no_grad():
        their_loss = trained(**library_batch(held_out.whole().x)).loss
    return (
        f"| {name} | {case.steps} of {case.batch_size} rows | {theirs:.1f} s | {ours:.1f} s "
        f"| {theirs / ours:.2f} | {their_loss:.3f}; {our_loss:.3f} |"
    )


def peak_memory(essays: list[dict], count: int) -> float:
    """Opens a model, trains it for an epoch and scores its rows. Gives the process's peak in MB."""
    with tempfile.TemporaryDirectory() as scratch:
        rows, _, factory = _opened(CASES["pythia-14m"], essays[:count], Path(scratch))
        model = factory.fresh()
        train(model, rows, factory.recipe)
        predict(model, rows)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    """Prints the rows of the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("essays", type=Path)
    parser.add_argument("--only", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    essays = read_essays(arguments.essays)
    if arguments.memory:  # first, since a child begins with its parent's peak
        for count in (_ROWS_FOR_MEMORY, 10 * _ROWS_FOR_MEMORY):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                peak = child.submit(peak_memory, essays, count).result()
            print(f"| {count} rows | {peak:.0f} MB |", flush=True)
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            print(compare(name, essays, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
