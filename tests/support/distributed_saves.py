"""Saves one network as FSDP does on two processes, and as Accelerate does, into a folder."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, distribute_tensor


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3)).eval()


def save_sharded(folder, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    state = fully_shard(network(), mesh=mesh).state_dict()
    moments = {"state": {"0.weight": {"exp_avg": torch.ones(5, 4)}}, "lr": 0.1}
    dcp.save({"app": {"model": state, "optim": moments}}, checkpoint_id=folder / "torch")
    dcp.save({"model": state}, checkpoint_id=folder / "fsdp" / "pytorch_model_fsdp_0")
    dcp.save({"optimizer": moments}, checkpoint_id=folder / "fsdp" / "optimizer_0")
    torch.save(state, folder / f"shard{rank}.pt")
    whole = network().state_dict()
    copies = {key: distribute_tensor(t, mesh, [Replicate()]) for key, t in whole.items()}
    torch.save(copies, folder / f"copy{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


def save_accelerated(folder):
    accelerator, net = Accelerator(cpu=True), network()
    net, _ = accelerator.prepare(net, torch.optim.Adam(net.parameters()))
    for name, is_safe in (("safetensors", True), ("bin", False)):
        accelerator.save_state(folder / f"state-{name}", safe_serialization=is_safe)
        accelerator.save_model(net, folder / f"shards-{name}", 100, safe_serialization=is_safe)


if __name__ == "__main__":
    if os.fork() == 0:
        save_sharded(Path(sys.argv[1]), 1)
        os._exit(0)
    save_sharded(Path(sys.argv[1]), 0)
    os.wait()
    save_accelerated(Path(sys.argv[1]))
