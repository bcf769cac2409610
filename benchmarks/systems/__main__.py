"""python -m benchmarks.systems --data DIR --cache DIR [--only SYSTEM]"""

import argparse
from pathlib import Path

from benchmarks.systems import amnesiac, deltagrad, ntk, ssse

SYSTEMS = {"deltagrad": deltagrad, "amnesiac": amnesiac, "ntk": ntk, "ssse": ssse}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="mnist.npz, cifar10.npz, adult.data")
parser.add_argument("--cache", type=Path, required=True, help="models and records are kept here")
parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
options = parser.parse_args()

for name in options.only:
    SYSTEMS[name].run(options.data, options.cache / "systems")
