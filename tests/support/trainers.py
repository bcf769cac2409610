"""The operator's file of trainers, and the commands and data that tests give it."""

import json
import random
import sys
from pathlib import Path

import psutil

EXAMPLES = Path(__file__).parents[2] / "examples/trainers"
LINEAR = [sys.executable, "-P", str(Path(__file__).with_name("linear_trainer.py"))]
TAGGER = [sys.executable, str(EXAMPLES / "tagger.py")]


def write_trainers(path, **trainers):
    """Each trainer is its command, or all of its table."""
    lines = []
    for name, entry in trainers.items():
        table = {"command": entry} if isinstance(entry, list) else entry
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    path.write_text("\n".join(lines))
    return path


def linear(inputs, classes):
    layer = {"type": "Linear", "in_features": inputs, "out_features": classes}
    return {"name": "sequential", "layers": [layer]}


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def sentences(people=60):
    """Made-up messages with a tag for each token. The person u7 signs as Name7, and so on."""
    draw = random.Random(0)
    rows = []
    for n in range(3 * people):
        city = draw.choice(["Oslo", "Lima", "Kraków", "Pune"])
        thing = draw.choice(["parcel", "refund", "card"])
        tagged = [("is", "O"), ("my", "O"), (thing, "ITEM"), ("in", "O"), (city, "PLACE")]
        tagged += [("?", "O"), ("thanks", "O"), (f"Name{n // 3}", "PERSON")]
        tokens, tags = map(list, zip(*tagged, strict=True))
        part = "train" if n // 3 < 0.75 * people else "test"
        rows.append({"author": f"u{n // 3}", "tokens": tokens, "tags": tags, "part": part})
    return rows
