"""The essays of Buechel et al. (2018) as a dataset for generation, with whole writers held out."""

import csv
import json
from pathlib import Path

import numpy as np

READ = {"task": "generation", "id": "id", "subject": "writer", "split": "split"}
_HELD_OUT = {"val": 0.05, "test": 0.15}


def read_essays(path: Path) -> list[dict]:
    """Reads empathic_reactions.csv. Writers come in a fixed random order, held-out ones last."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    writers = np.random.default_rng(0).permutation(sorted({row["response_id"] for row in rows}))
    place = {writer: n / len(writers) for n, writer in enumerate(writers)}

    def split_of(writer: str) -> str:
        if place[writer] >= 1 - _HELD_OUT["test"]:
            return "test"
        return "val" if place[writer] >= 1 - sum(_HELD_OUT.values()) else "train"

    return [
        {
            "id": row["message_id"],
            "writer": row["response_id"],
            "split": split_of(row["response_id"]),
            "text": row["essay"],
        }
        for row in sorted(rows, key=lambda row: place[row["response_id"]])
    ]


def write_rows(rows: list[dict], path: Path) -> Path:
    """Writes rows as JSON Lines."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
