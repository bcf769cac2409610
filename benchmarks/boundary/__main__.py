"""python -m benchmarks.boundary --size small --data DIR --cache DIR"""

import argparse
from pathlib import Path

from benchmarks.boundary import studies, tables
from benchmarks.boundary.timing import timing

TABLES = ["cifar10", "sweeps", "faces"]
TIMINGS = ["cifar10-time", "faces-time"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=["small", "full"], default="small")
parser.add_argument("--data", type=Path, required=True, help="cifar10.npz and orl_faces.npz")
parser.add_argument("--cache", type=Path, required=True, help="models and results are kept here")
parser.add_argument("--only", nargs="+", choices=TABLES + TIMINGS, default=TABLES + TIMINGS)
parser.add_argument("--device", default="cpu")
parser.add_argument("--pretrained", type=Path, help="the faces' ResNet; downloaded by default")
options = parser.parse_args()

for table in options.only:
    file = options.data / ("orl_faces.npz" if table.startswith("faces") else "cifar10.npz")
    if not file.is_file():
        parser.error(f"{file} is missing. See docs/measurements/boundary-unlearning.md.")

where = (options.size, options.data, options.cache, options.device)
for table in options.only:
    is_faces = table.startswith("faces")
    study = studies.faces(*where, options.pretrained) if is_faces else studies.cifar10(*where)
    if table in TIMINGS:
        timing(study)
    elif table == "sweeps":
        tables.sweeps(study)
    else:
        tables.comparison(study)
