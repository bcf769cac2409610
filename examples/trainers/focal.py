"""A trainer for torchrun: an MLP with focal loss and a rate for each layer, which no recipe states.

The model is {"name": "mlp", "hidden": [32]}, on a table of numbers. `arguments` has `label` and,
if you like, `epochs`.
"""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import nn

folder = Path(os.environ["UNLEARND_JOB"])
job = json.loads((folder / "job.json").read_text())
table = pq.read_table(folder / "train.parquet")
features = [table[column["name"]].to_numpy() for column in job["input"]["columns"]]
x = torch.tensor(np.stack(features, axis=1), dtype=torch.float32)
labels = table[job["arguments"]["label"]].to_pylist()
y = torch.tensor([job["classes"].index(str(label)) for label in labels])

dist.init_process_group("gloo")
rank, processes = dist.get_rank(), dist.get_world_size()
torch.manual_seed(job["seed"])
net = nn.Sequential(nn.Linear(x.shape[1], 32), nn.ReLU(), nn.Linear(32, len(job["classes"])))
if (folder / "init").exists():
    net.load_state_dict(load_file(folder / "init/model.safetensors"))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(
    [{"params": net[0].parameters(), "lr": 0.003}, {"params": net[2].parameters(), "lr": 0.02}]
)

epochs = job["arguments"].get("epochs", 20)
for epoch in range(epochs):
    order = torch.randperm(len(x))[: len(x) - len(x) % processes]
    for rows in order[rank::processes].split(32):
        loss = nn.functional.cross_entropy(model(x[rows]), y[rows], reduction="none")
        focal = ((1 - torch.exp(-loss)) ** 2 * loss).mean()
        optimizer.zero_grad()
        focal.backward()
        optimizer.step()
    if rank == 0:
        print(f"epoch {epoch + 1}: loss {focal.item():.4f}")
        (folder / "progress").write_text(str((epoch + 1) / epochs))

if rank == 0:
    save_file(net.state_dict(), folder / "output/model.safetensors")
# Gloo's threads can abort a process that exits while its peer or its wrapper still uses them.
dist.barrier()
del model
dist.destroy_process_group()
