"""Prints the tables of docs/measurements/speed.md. Run it on a quiet machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import deletion, growth, loops, memory, profile
from benchmarks.speed.original import Original
from tests.support.server import Server

TABLES = ("deletion", "retrained", "loops", "profile", "overhead", "retained-rows", "memory")

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="a folder that holds adult.data")
parser.add_argument("--cifar10", type=Path, required=True, help="CIFAR-10, as an .npz file")
parser.add_argument("--cache", type=Path, required=True, help="keeps the trained original")
parser.add_argument("--device", default="cpu", help="such as cuda:0")
parser.add_argument("--policy", choices=["outputs", "weights"], default="weights")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
given = parser.parse_args()
original = Original(given.cifar10, given.cache, given.device)

with (
    tempfile.TemporaryDirectory() as folder,
    Server(Path(folder, "service"), device=given.device) as server,
):
    scratch, client = Path(folder), server.client
    if "deletion" in given.only:
        deletion.measure(client, original, scratch, given.repeats, given.policy)
    if "retrained" in given.only:
        deletion.retrained(original)
    if "loops" in given.only:
        loops.measure(original, given.data, given.repeats)
    if "profile" in given.only:
        profile.measure(original, given.repeats)
    if "overhead" in given.only:
        growth.overhead(client, scratch, given.repeats)
    if "retained-rows" in given.only:
        growth.retained_rows(client, original, scratch, given.repeats)
if "memory" in given.only:
    memory.measure(original)
