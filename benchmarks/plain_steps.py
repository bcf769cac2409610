"""Times some steps of a plain PyTorch loop in float32, from which a retraining is extrapolated."""

import csv
import random
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
import transformers

_WARM_UP_STEPS, _TEXTS_A_BATCH = 2, 32


def seconds_a_row(
    network: transformers.PreTrainedModel, size: int, inputs: Callable[[int], Mapping], steps: int
) -> float:
    """`inputs` draws a batch of that size."""
    optimizer, ends = torch.optim.AdamW(network.train().parameters(), 1e-4), []
    for _ in range(_WARM_UP_STEPS + steps):
        labels = torch.randint(network.config.num_labels, (size,))
        network(**inputs(size), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[_WARM_UP_STEPS - 1]) / (steps * size)


def seconds_a_text(base: str, banking77: Path, steps: int) -> float:
    """Fine-tunes on a file of Banking77's queries. Each batch is padded to its longest text."""
    with banking77.open(encoding="utf-8", newline="") as file:
        texts, intents = zip(
            *((r["text"], r["category"]) for r in csv.DictReader(file)), strict=True
        )
    tokenizer, draws = transformers.AutoTokenizer.from_pretrained(base), random.Random(0)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, num_labels=len(set(intents))
    )

    def inputs(size: int) -> Mapping:
        return tokenizer(draws.sample(texts, size), padding=True, return_tensors="pt")

    return seconds_a_row(network, _TEXTS_A_BATCH, inputs, steps)
