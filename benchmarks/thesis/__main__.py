"""python -m benchmarks.thesis --size {small,full} --cache DIR [--data DIR] [--only TABLE]"""

import argparse
from pathlib import Path

import torch

from benchmarks.thesis import mnist, planes, tables

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", choices=["small", "full"], required=True)
parser.add_argument("--cache", type=Path, required=True, help="a second run resumes from here")
parser.add_argument("--data", type=Path, help="the folder of mnist.npz")
parser.add_argument("--only", nargs="+", choices=[*planes.PLANES, "mnist"])
parser.add_argument("--device", default="cpu", help="for MNIST")
options = parser.parse_args()

wanted = options.only or [*planes.PLANES, "mnist"]
if "mnist" in wanted and options.data is None:
    parser.error("MNIST needs --data; or name the other tables with --only")

threads = torch.get_num_threads()
torch.set_num_threads(1)  # as the service does for so small a model
for name in planes.PLANES:
    if name in wanted:
        tables.show(planes.Study(name, options.size, options.cache))
torch.set_num_threads(threads)
if "mnist" in wanted:
    mnist.run(options.size, options.data, options.cache, options.device)
