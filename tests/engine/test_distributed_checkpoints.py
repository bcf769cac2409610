"""What Accelerate, FSDP, DeepSpeed and activation checkpointing save loads, or is refused."""

import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from unlearnd.client.training_state import is_training_state, zipped_training_state
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.checkpoints.bundles import fingerprint_of_bundle
from unlearnd.engine.models.checkpoints.fingerprints import fingerprint
from unlearnd.engine.models.checkpoints.reading import read_checkpoint
from unlearnd.engine.models.checkpoints.uploads import review_upload
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.graph.trace.describe import describe

FACTORY = ModelFactory(Mlp(hidden=[5], batch_norm=True), Preprocessing(), (4,), 3)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3)).eval()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "content"


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saves")
    command = [sys.executable, "-m", "tests.support.distributed_saves", folder]
    subprocess.run(command, check=True, timeout=120, cwd=Path(__file__).parents[2])
    return folder


def zipped(folder):
    """As the client packs a training's state, which leaves the optimiser's behind."""
    if is_training_state(folder):
        packed = zipped_training_state(folder, folder.parent)
        with zipfile.ZipFile(packed) as archive:
            assert not any("optim" in name for name in archive.namelist())
        return packed
    return Path(shutil.make_archive(folder, "zip", folder))


def assert_loads(upload, net):
    model, layout = FACTORY.load(upload)
    x = torch.randn(7, 4)
    torch.testing.assert_close(model(x), net(x))
    torch.testing.assert_close(layout.export(model.network), dict(net.state_dict()))
    assert review_upload(upload, is_huggingface=False) == []


@pytest.mark.slow
def test_the_folders_of_fsdp_and_accelerate_load_and_a_single_shard_is_refused(saves, net):
    folders = [
        "torch",
        "fsdp",
        "state-safetensors",
        "state-bin",
        "shards-safetensors",
        "shards-bin",
    ]
    for name in folders:
        assert_loads(zipped(saves / name), net)
    assert_loads(saves / "copy0.pt", net)
    sharded, whole = fingerprint_of_bundle(zipped(saves / "fsdp"), saves)[0], saves / "copy0.pt"
    assert set(np.frombuffer(sharded, "u8")) == set(np.frombuffer(fingerprint(whole), "u8"))
    with pytest.raises(InvalidInput, match="one process's shard"):
        read_checkpoint(saves / "shard0.pt")
    (saves / "torch" / "__1_0.distcp").unlink()
    with pytest.raises(InvalidInput, match=r"lacks a shard.*__1_0\.distcp"):
        read_checkpoint(zipped(saves / "torch"))


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_the_metadata_of_a_sharded_folder_does_not_run(path, tmp_path):
    path.mkdir()
    (path / ".metadata").write_bytes(pickle.dumps(LeavesAMark(tmp_path / "ran")))
    with pytest.raises(InvalidInput, match="damaged"):
        read_checkpoint(zipped(path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["model.safetensors", "model_1.safetensors"], r"several sets.*model_1\.safetensors"),
        (["step9/zero_pp_rank_0_mp_rank_00_model_states.pt"], "ZeRO-3.*zero_to_fp32"),
        (["pytorch_model_fsdp_rank0.bin", "pytorch_model_fsdp_rank1.bin"], "shard for each"),
    ],
)
def test_a_folder_without_one_whole_model_is_refused_by_its_cause(net, path, names, cause):
    (path / "step9").mkdir(parents=True)
    for name in names:
        safetensors.torch.save_file(net.state_dict(), path / name)
    with pytest.raises(InvalidInput, match=cause):
        read_checkpoint(zipped(path))


@pytest.mark.parametrize(
    "wrapper",
    [
        "_checkpoint_wrapped_module",
        "_fsdp_wrapped_module",
        "_fsdp_wrapped_module._checkpoint_wrapped_module",
        "_orig_mod._fsdp_wrapped_module._fpw_module",
    ],
)
def test_a_wrappers_name_is_ignored_and_comes_back(net, path, wrapper):
    state = net.state_dict()
    saved = {f"_forward_module.{k.replace('.', f'.{wrapper}.')}": t for k, t in state.items()}
    torch.save(saved, path)
    model, layout = FACTORY.load(path)
    torch.testing.assert_close(dict(model.network.state_dict()), dict(state))
    torch.testing.assert_close(layout.export(model.network), saved)


def as_deepspeed(state):
    frozen = {"0.bias": torch.ones(3)}
    return {"module": state, "frozen_param_fragments": frozen, "ds_config": {}, "global_steps": 9}


def test_deepspeeds_file_loads_where_it_is_whole(net, path):
    (path / "global_step9").mkdir(parents=True)
    torch.save(as_deepspeed(net.state_dict()), path / "global_step9/mp_rank_00_model_states.pt")
    assert_loads(zipped(path), net)


@pytest.mark.parametrize(
    ("left", "cause"),
    [
        (lambda t: torch.empty(0), "empty placeholders"),
        (lambda t: torch.empty(0) if t.ndim > 1 else t, "empty placeholders"),
        (lambda t: torch.ones(1) if t.ndim > 1 else t, "flat vectors"),
        (lambda t: t.flatten()[:7] if t.ndim else t, "flat vectors"),
    ],
)
def test_placeholders_are_refused_as_such(net, path, left, cause):
    torch.save(as_deepspeed({key: left(t) for key, t in net.state_dict().items()}), path)
    with pytest.raises(InvalidInput, match=f"{cause}.*ZeRO-3"):
        FACTORY.load(path)


def test_a_flat_parameter_is_refused_and_a_modules_own_empty_tensor_is_not(net, path):
    torch.save({"_fsdp_wrapped_module._flat_param": torch.ones(40)}, path)
    with pytest.raises(InvalidInput, match="FSDP"):
        read_checkpoint(path)
    torch.save(net.state_dict() | {"device_marker": torch.empty(0)}, path)
    assert read_checkpoint(path)["device_marker"].shape == (0,)


class Recomputing(nn.Sequential):
    def forward(self, x):
        return self[3](checkpoint(lambda x: self[2](self[0](x)), x, use_reentrant=False))


def wrapped(net):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    return nn.Sequential(checkpoint_wrapper(net[0]), *net[1:])


@pytest.mark.slow
@pytest.mark.parametrize("change", [wrapped, lambda net: Recomputing(*net)])
def test_a_live_module_with_activation_checkpointing_travels(net, path, change):
    module, x = change(net).eval(), torch.randn(7, 4)
    torch.save(module.state_dict(), path)
    model, layout = ModelFactory(describe(module, (4,), 3), Preprocessing(), (4,), 3).load(path)
    torch.testing.assert_close(model(x), module(x))
    module.load_state_dict(layout.export(model.network), strict=True)
