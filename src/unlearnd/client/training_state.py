"""Packs the weights of a folder that Accelerate, FSDP or DeepSpeed wrote."""

import re
import zipfile
from pathlib import Path

_WEIGHTS = re.compile(r"(pytorch_)?model.*|.*_model_states\.pt|.*\.distcp|\.metadata")
_SIGNS = (
    "random_states_*.pkl",
    "*_model_states.pt",
    "*/*_model_states.pt",
    "*.distcp",
    "*/*.distcp",
)


def is_training_state(folder: Path) -> bool:
    """Tells whether one of these libraries wrote the folder, and no `save_pretrained` did."""
    return not (folder / "config.json").exists() and any(any(folder.glob(s)) for s in _SIGNS)


def zipped_training_state(folder: Path, scratch: Path) -> Path:
    """Zips the folder without the optimiser's state, which is large and has learnt the rows too."""
    packed = scratch / f"{folder.name}.zip"
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
            inside = path.relative_to(folder)
            is_wanted = _WEIGHTS.fullmatch(path.name) and not inside.parts[0].startswith("optim")
            if is_wanted and path.is_file():
                archive.write(path, inside)
    return packed
