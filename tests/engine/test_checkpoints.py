import argparse
import collections
import datetime
import random
import shutil
import sys
import types
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from unlearnd.contracts.architectures import CifarResnet, Mlp, Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.checkpoints.matching import ties_in
from unlearnd.engine.models.checkpoints.reading import map_checkpoint, read_checkpoint, same_weights
from unlearnd.engine.models.checkpoints.uploads import review_upload
from unlearnd.engine.models.factory import ModelFactory

BLUEPRINT = ModelFactory(Mlp(hidden=[5], batch_norm=True), Preprocessing(), (4,), 3)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3)).eval()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "content"


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


EXTRAS = {"args": argparse.Namespace(lr=0.1), "best": np.float64(0.9), "curve": np.ones(3)}
EXTRAS |= {
    "folder": Path("runs"),
    "saved": datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC),
    "history": collections.defaultdict(list, loss=[0.5]),
    "options": types.SimpleNamespace(seed=1),
    "torch": torch.__version__,
}


def from_a_gpu(state, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
        torch.save({"model_state_dict": state}, path)
    assert b"cuda:1" in path.read_bytes()


def beside_adam(state, path):
    weight = nn.Parameter(torch.ones(2))
    weight.grad, adam = torch.ones(2), torch.optim.Adam([weight])
    adam.step()
    schedule = torch.optim.lr_scheduler.MultiStepLR(adam, [3])
    torch.save({"model": state, "adam": adam.state_dict(), "rate": schedule.state_dict()}, path)


def as_lightning(state, path):
    parsing = types.ModuleType("pytorch_lightning.utilities.parsing")
    parsing.AttributeDict = type("AttributeDict", (dict,), {"__module__": parsing.__name__})
    saved = {"state_dict": state, "hyper_parameters": parsing.AttributeDict(lr=0.1, layers=[5])}
    with pytest.MonkeyPatch.context() as patch:
        for name in ("pytorch_lightning", "pytorch_lightning.utilities", parsing.__name__):
            patch.setitem(sys.modules, name, parsing)
        torch.save(saved | {"loops": {"fit_loop": {}}, "optimizer_states": [{}]}, path)


SAVERS = {
    "plain": torch.save,
    "safetensors": safetensors.torch.save_file,
    "old format": lambda s, p: torch.save(s, p, _use_new_zipfile_serialization=False),
    "wrapped": lambda s, p: torch.save({"state_dict": s, "epoch": 3, **EXTRAS}, p),
    "from a GPU": from_a_gpu,
    "beside Adam": beside_adam,
    "Lightning": as_lightning,
    "own wrapper": lambda s, p: torch.save({"student": s, "optimizer": {"state": {}}}, p),
}


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod.", "net."])
def test_a_checkpoint_loads_and_comes_back_under_its_own_keys(net, path, tmp_path, saver, prefix):
    uploaded = prefixed(net.state_dict(), prefix)
    SAVERS[saver](uploaded, path)
    model, layout = BLUEPRINT.load(path)
    x = torch.randn(7, 4)
    torch.testing.assert_close(model(x), net(x))

    layout.save(model.network, tmp_path)
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "model.safetensors"), uploaded
    )
    torch.testing.assert_close(torch.load(tmp_path / "model.pt", weights_only=True), uploaded)


def test_half_precision_is_trained_in_full_and_judged_as_it_is_shipped(net, path):
    torch.save(net.half().state_dict(), path)
    model, layout = BLUEPRINT.load(path)
    weight = model.network[0].weight
    weight.data += 1e-3 / 7
    layout.round(model.network)
    shipped = layout.export(model.network)["0.weight"]
    assert (weight.dtype, shipped.dtype) == (torch.float32, torch.float16)
    assert torch.equal(weight, shipped.float())


def test_every_key_and_shape_that_does_not_fit_is_listed(net, path):
    state = net.state_dict() | {"0.weight": torch.zeros(5, 9), "3.bias": torch.zeros(2)}
    state |= {"spare.a": state.pop("0.bias"), "spare.b": state.pop("1.running_var")}
    torch.save(state, path)
    with pytest.raises(InvalidInput) as refusal:
        BLUEPRINT.load(path)
    for fault in (
        "Missing keys: 0.bias; 1.running_var.",
        "Unexpected keys: spare.a; spare.b.",
        "0.weight is [5, 9], not [5, 4]",
        "3.bias is [2], not [3]",
    ):
        assert fault in str(refusal.value)


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_code_in_a_checkpoint_does_not_run(net, path, tmp_path):
    torch.save({"state_dict": net.state_dict(), "hook": LeavesAMark(tmp_path / "ran")}, path)
    with pytest.raises(InvalidInput, match="could run code"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda net, p: torch.save(net, p), r"Sequential.*state_dict\(\)"),
        (lambda net, p: torch.jit.trace(net, torch.ones(2, 4)).save(str(p)), "TorchScript"),
        (lambda net, p: p.write_text("a,b\n1,2\n"), "neither safetensors nor a torch file"),
        (lambda net, p: torch.save([1, 2], p), "no named weights"),
        (lambda net, p: torch.save({"w": torch.eye(2).to_sparse()}, p), "sparse.*: w"),
        (lambda net, p: torch.save({"w": torch.tensor([torch.nan])}, p), "NaN or infinite.*: w"),
        (
            lambda net, p: torch.save({"a": net.state_dict(), "b": net.state_dict()}, p),
            "no single set of weights",
        ),
    ],
)
def test_what_is_not_a_usable_checkpoint_is_refused_by_name(net, path, save, cause):
    save(net, path)
    with pytest.raises(InvalidInput, match=cause):
        read_checkpoint(path)


@pytest.mark.parametrize("saver", ["plain", "safetensors", "old format"])
def test_a_truncated_checkpoint_is_refused(net, path, saver):
    SAVERS[saver](net.state_dict(), path)
    whole = path.read_bytes()
    for length in random.Random(0).sample(range(10, len(whole) - 1), 25):
        path.write_bytes(whole[:length])
        with pytest.raises(InvalidInput, match="truncated"):
            read_checkpoint(path)


def test_a_damaged_byte_in_a_torch_archive_is_not_taken_for_a_weight(net, path):
    torch.save(net.state_dict(), path)
    content = bytearray(path.read_bytes())
    content[content.index(net[0].weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(InvalidInput, match="damaged"):
        read_checkpoint(path)


def test_pretrained_weights_may_have_another_head(net, path):
    net[3] = nn.Linear(5, 1000)
    torch.save(net.state_dict(), path)
    recipe = Recipe(epochs=1, init="file_1")
    start = ModelFactory(BLUEPRINT.architecture, Preprocessing(), (4,), 3, recipe, path).fresh()
    assert torch.equal(start.network[0].weight, net[0].weight)
    assert start(torch.ones(2, 4)).shape == (2, 3)


def test_the_same_weights_are_known_under_other_keys_and_types(net):
    state = net.state_dict()
    assert same_weights(state, {f"module.{key}": value.half() for key, value in state.items()})
    assert not same_weights(state, state | {"0.weight": state["0.weight"] + 0.1})


def test_wrappers_in_the_middle_of_keys_and_a_losss_weights_come_back(net, path):
    uploaded = {
        f"net.{k.replace('.', '._orig_mod.module.')}": v for k, v in net.state_dict().items()
    }
    uploaded["criterion.weight"] = torch.ones(3)
    torch.save({"state_dict": uploaded}, path)
    model, layout = BLUEPRINT.load(path)
    torch.testing.assert_close(layout.export(model.network), uploaded)


def test_an_average_of_the_weights_beside_them_is_refused_not_passed_on(net, path):
    torch.save(prefixed(net.state_dict(), "net.") | prefixed(net.state_dict(), "ema."), path)
    with pytest.raises(InvalidInput, match=r"Unexpected keys: ema\.0\.bias"):
        BLUEPRINT.load(path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_other_types_come_back_as_they_came(net, path, dtype):
    torch.save(net.to(dtype).state_dict(), path)
    model, layout = BLUEPRINT.load(path)
    torch.testing.assert_close(layout.export(model.network), dict(net.state_dict()))


def test_tied_weights_are_found_and_stay_tied(path):
    net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 3))
    net[2].weight = net[0].weight
    net[0].bias.data.zero_(), net[2].bias.data.zero_()  # equal, but no sign of a tie
    torch.save(net.state_dict(), path)
    apart = ModelFactory(Mlp(hidden=[4, 4]), Preprocessing(), (4,), 3)
    tied = ties_in(apart.fresh().network, read_checkpoint(path))
    assert tied == [["0.weight", "2.weight"]]

    factory = replace(apart, architecture=Mlp(hidden=[4, 4], tied=tied))
    safetensors.torch.save_model(net, path)  # which holds the tensor once
    model, layout = factory.load(path)
    assert model.network[2].weight is model.network[0].weight
    assert layout.export(model.network).keys() == safetensors.torch.load_file(path).keys()

    torch.save(net.state_dict() | {"2.weight": torch.zeros(4, 4)}, path)
    with pytest.raises(InvalidInput, match=r"Tied but not equal: 0\.weight and 2\.weight"):
        factory.load(path)


def test_pretrained_weights_of_another_depth_are_refused(path):
    def resnet(depth):
        return ModelFactory(CifarResnet(depth=depth), Preprocessing(), (3, 8, 8), 10)

    torch.save(resnet(14).fresh().network.state_dict(), path)
    with pytest.raises(InvalidInput, match=r"`training.init` does not fit.*layer1\.2\.conv1"):
        replace(resnet(20), pretrained=path).fresh()


class Settings:
    """Stands for a config library's class. Loading it for real would leave a mark."""

    def __init__(self, mark):
        self.mark, self.inner = str(mark), {"rate": 0.1}

    def __setstate__(self, state):
        Path(state["mark"]).touch()


def test_a_config_object_beside_the_weights_is_passed_over_unrun(net, path, tmp_path):
    saved = {
        "state_dict": net.state_dict(),
        "hyper_parameters": {"cfg": Settings(tmp_path / "ran")},
    }
    torch.save(saved, path)
    torch.testing.assert_close(read_checkpoint(path), dict(net.state_dict()))
    assert not (tmp_path / "ran").exists()


def test_an_averaged_model_comes_back_with_its_counter(net, path):
    averaged = torch.optim.swa_utils.AveragedModel(net)
    averaged.update_parameters(net)
    torch.save(averaged.state_dict(), path)
    model, layout = BLUEPRINT.load(path)
    torch.testing.assert_close(layout.export(model.network), dict(averaged.state_dict()))


def test_bookkeeping_among_the_weights_is_passed_over(net, path):
    counted = net.state_dict() | {"total_ops": torch.ones(1), "0.total_params": torch.ones(1)}
    torch.save(counted | {"epoch": 3, "note": "best"}, path)
    model, layout = BLUEPRINT.load(path)
    torch.testing.assert_close(layout.export(model.network), dict(counted))


DERIVED = {
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "weight norm": parametrizations.weight_norm,
    "weight norm, old": nn.utils.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "spectral norm, old": nn.utils.spectral_norm,
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("kind", DERIVED)
def test_a_weight_in_several_parts_loads_and_comes_back_as_it_was_trained(net, path, kind):
    DERIVED[kind](net[0])
    torch.save(net.state_dict(), path)
    (model, layout), x = BLUEPRINT.load(path), torch.randn(6, 4)
    torch.testing.assert_close(model(x), net(x))
    assert f"under {kind.removesuffix(', old')}." in layout.warnings[0]

    model.network[0].weight.data += torch.randn(5, 4)
    net.load_state_dict(layout.export(model.network), strict=True)
    torch.testing.assert_close(net(x), model(x))


def test_no_weight_behind_a_mask_reaches_a_download(net, path):
    prune.l1_unstructured(net[0], "weight", 0.5)
    torch.save(net.state_dict(), path)
    model, layout = BLUEPRINT.load(path)
    assert torch.equal(layout.export(model.network)["0.weight_orig"], net[0].weight)


@pytest.mark.parametrize(
    ("saved", "key"),
    [
        (lambda raw, ema: {"state_dict": raw, "state_dict_ema": ema}, "state_dict_ema"),
        (lambda raw, ema: {"model": raw, "ema": {"module": ema}}, "ema/module"),
        (lambda raw, ema: prefixed(raw, "net.") | prefixed(ema, "ema."), "ema"),
        (lambda raw, ema: {"state_dict": raw | prefixed(ema, "ema.")}, "state_dict/ema"),
    ],
)
def test_weights_key_chooses_a_set_and_a_wrong_one_lists_the_choices(net, path, saved, key):
    ema = {name: tensor + 1 for name, tensor in net.state_dict().items()}
    torch.save(saved(net.state_dict(), ema), path)
    torch.testing.assert_close(read_checkpoint(path, key), ema)
    with pytest.raises(InvalidInput, match=f"no weights under 'best'.*'{key}'"):
        read_checkpoint(path, "best")


def test_a_second_set_of_weights_is_named_and_an_optimisers_state_is_not(net, path):
    beside_adam(net.state_dict(), path)
    assert review_upload(path, is_huggingface=False) == []
    torch.save({"state_dict": net.state_dict(), "ema": {"module": net.state_dict()}}, path)
    [warning] = review_upload(path, is_huggingface=False)
    assert "taken from 'state_dict'. It also holds 'ema/module'" in warning


def test_an_adapter_is_refused_and_never_dropped(net, path, tmp_path):
    (folder := tmp_path / "saved").mkdir()
    for name in ("config.json", "adapter_config.json"):
        (folder / name).write_text("{}")
    torch.save(net.state_dict() | {"0.lora_A.default.weight": torch.ones(2, 4)}, path)
    for upload in (Path(shutil.make_archive(folder, "zip", folder)), path):
        with pytest.raises(InvalidInput, match="LoRA.*merge_and_unload"):  # noqa: RUF043
            review_upload(upload, is_huggingface=True)


def test_a_mapped_checkpoint_is_read_like_any_other_even_if_it_is_not_aligned(tmp_path):
    header = b'{"w": {"dtype": "F32", "shape": [99], "data_offsets": [0, 396]}}'.ljust(81)
    content = len(header).to_bytes(8, "little") + header + np.arange(99, dtype="<f4").tobytes()
    (path := tmp_path / "model.safetensors").write_bytes(content)
    (damaged := tmp_path / "damaged.safetensors").write_bytes(content[:-1])

    torch.testing.assert_close(map_checkpoint(path), {"w": torch.arange(99.0)})
    with pytest.raises(InvalidInput, match="truncated or damaged"):
        map_checkpoint(damaged)
