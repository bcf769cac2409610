"""python -m benchmarks.verdicts {controls,auto} --data DIR --cifar10 FILE --cache DIR"""

import argparse
from pathlib import Path

from benchmarks.verdicts import tables
from benchmarks.verdicts.cases import all_cases

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", choices=["controls", "auto"])
parser.add_argument("--data", type=Path, required=True, help="mnist.npz and the two tables")
parser.add_argument("--cifar10", type=Path, required=True)
parser.add_argument("--cache", type=Path, required=True, help="trained models are kept here")
parser.add_argument("--only", default="", help="cases whose name holds this text")
parser.add_argument("--seeds", type=int, default=3, help="runs of `auto` for each case")
parser.add_argument("--small", action="store_true", help="small picture models, and no references")
options = parser.parse_args()

cases = all_cases(options.data, options.cifar10, options.cache, small=options.small)
cases = [case for case in cases if options.only in case.name]
if options.table == "controls":
    tables.controls(cases, with_references=not options.small)
else:
    tables.auto(cases, options.seeds)
