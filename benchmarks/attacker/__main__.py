"""python -m benchmarks.attacker {probes,ulira,kept} --data DIR --cifar10 FILE --cache DIR"""

import argparse
from pathlib import Path

from benchmarks.attacker import probes, ulira
from benchmarks.verdicts.cases import all_cases

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", choices=["probes", "ulira", "kept"])
parser.add_argument("--data", type=Path, required=True, help="mnist.npz and the two tables")
parser.add_argument("--cifar10", type=Path, required=True)
parser.add_argument("--cache", type=Path, required=True, help="that of `benchmarks.verdicts auto`")
parser.add_argument("--only", default="", help="cases whose name holds this text")
parser.add_argument("--models", type=int, default=32, help="U-LiRA's shadow models")
parser.add_argument("--size", choices=["usual", "small"], default="usual", help="of `kept`")
options = parser.parse_args()

if options.table == "probes":
    cases = all_cases(options.data, options.cifar10, options.cache)
    probes.table([case for case in cases if options.only in case.name])
elif options.table == "kept":
    ulira.kept_layers(options.data, options.cache, options.models, options.size)
else:
    ulira.table(options.data, options.cache, options.models)
