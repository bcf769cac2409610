"""A trainer of a recommender with `SparseAdam`, which no recipe states."""

import json
import os
from pathlib import Path

import pandas as pd
import torch
from recommenders import Factorisation

folder = Path(os.environ["UNLEARND_JOB"])
job, rows = json.loads((folder / "job.json").read_text()), pd.read_parquet(folder / "train.parquet")
user, film = (
    torch.tensor([column["categories"].index(str(id)) for id in rows[column["name"]]])
    for column in job["input"]["columns"]
)
rating = torch.tensor(rows["rating"].to_numpy()).float()
torch.manual_seed(job["seed"])
net = Factorisation()
for table in net.children():
    table.sparse = True
optimizer = torch.optim.SparseAdam(net.parameters(), 0.03)
for _ in range(100):
    optimizer.zero_grad()
    (net(user, film) - rating).square().mean().backward()
    optimizer.step()
torch.save(net.state_dict(), folder / "output/model.pt")
