"""Run from the repository's root: python -m benchmarks.one_person CASE DATA [--cifar10 FILE]"""

import argparse
from pathlib import Path

from benchmarks.one_person import layered, service, sisa

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("case", choices=[*layered.CASES, "diabetes"])
parser.add_argument("data", type=Path, help="holds banking77/, mnist.npz, diabetic_data.csv.gz")
parser.add_argument("--cifar10", type=Path, help="an .npz file")
start = parser.add_mutually_exclusive_group()
start.add_argument("--no-plain", action="store_true", help="skip the plain training")
start.add_argument(
    "--adopt-within", type=float, help="the plain model adopts `layered`, with this allowed loss"
)
arguments = parser.parse_args()

with service.bench() as bench:
    if arguments.case == "diabetes":
        sisa.run(bench, arguments)
    else:
        case = layered.CASES[arguments.case](bench, arguments)
        layered.run(
            bench, case, with_plain=not arguments.no_plain, adopt_within=arguments.adopt_within
        )
