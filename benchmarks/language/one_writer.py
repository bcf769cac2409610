"""Has writers leave a model that was fine-tuned on the essays, exactly.

It compares `sisa` with averaged weights against the plain fine-tuning, in CPU seconds and in the
loss on the test writers.

    python -m benchmarks.language.one_writer empathic_reactions.csv
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.language.essays import READ, read_essays, write_rows
from benchmarks.language.vocabulary import save_with_cut_vocabulary
from tests.support import language
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.dispatch import train_by_strategy
from unlearnd.engine.strategies.manifest import EarlierState
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.strategies.states import States
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs

BASE = "EleutherAI/pythia-14m"
PLAIN = {
    "optimizer": "adamw",
    "lr": 1e-4,
    "epochs": 2,
    "batch_size": 16,
    "schedule": "linear",
    "warmup_epochs": 0.3,
    "clip_grad_norm": 1.0,
}
SHARDED = PLAIN | {
    "init": "base",
    "lr": 4e-5,
    "batch_size": 4,
    "strategy": {"name": "sisa", "shards": 24, "aggregate": "weights"},
}
_WRITERS = 2


def _timed(work: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def compare(essays: list[dict], scratch: Path) -> None:
    """Prints the seconds and the loss of each model."""
    size = save_with_cut_vocabulary(BASE, [essay["text"] for essay in essays], scratch / "base")
    file = write_rows(essays, scratch / "essays.jsonl")
    stored = prepare_dataset(file, scratch / "essays", ReadOptions(**READ))
    case = language.opened(stored, init=scratch / "base", mixed=True, **PLAIN)
    data, writers = case.data, np.array([essay["writer"] for essay in essays])

    def report(name: str, model: Any, seconds: float) -> None:
        outputs, scoring = _timed(predict, model, case.rows.at(np.flatnonzero(data.test)))
        loss = model.task.loss(outputs, torch.empty(0))
        print(f"{name}: {seconds:.1f} s; loss {loss:.4f}, scored in {scoring:.1f} s", flush=True)

    def sharded(leaving: np.ndarray, earlier: list[EarlierState]) -> tuple[Any, States]:
        """Trains by the strategy without these rows, as the job of a deletion does."""
        factory = replace(case.factory, recipe=Recipe(**SHARDED))
        inputs = UnlearningInputs.of(factory, data, partition_rows(data, leaving))
        states = States(earlier, Path(tempfile.mkdtemp(dir=scratch)))
        training = Training(inputs, ~leaving, Assignment.of(data, b"essays"), 0, states)
        return train_by_strategy(training).model, states

    print(f"{len(case.rows)} training rows, {data.test.sum()} test rows, {size} tokens")
    report("The base", case.factory.fresh(), 0)
    (_, states), seconds = _timed(sharded, np.zeros(len(data), bool), [])
    print(f"All shards: {seconds:.1f} s", flush=True)
    saved = [EarlierState(state, states.path(slot)) for slot, state in states.current.items()]
    for number, writer in enumerate(list(dict.fromkeys(writers))[:_WRITERS]):
        (model, _), seconds = _timed(sharded, writers == writer, saved)
        report(f"Without writer {number + 1}", model, seconds)
    everyone = UnlearningInputs.of(case.factory, data, partition_rows(data))
    report("The plain fine-tuning", *_timed(train_from_start, everyone, 0))


def main() -> None:
    """Runs the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("essays", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        compare(read_essays(parser.parse_args().essays), Path(scratch))


if __name__ == "__main__":
    main()
