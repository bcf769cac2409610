"""A worker tries its GPU before it takes a job, and says why it cannot use it."""

import subprocess
import sys

import pytest
import torch

from tests.support.pretend_cuda import pretend_cuda
from unlearnd.contracts.errors import UnlearndError
from unlearnd.engine.training.probe import probe
from unlearnd_worker import child, compute
from unlearnd_worker.payloads.device import ProbeDevice

pytestmark = pytest.mark.smoke

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040).\nPlease update"


def test_a_gpu_that_computes_passes_and_one_that_is_absent_is_named(gpu, tmp_path):
    assert probe(gpu) == torch.cuda.get_device_name(gpu)
    assert compute.execute(ProbeDevice(required=True), tmp_path, gpu, None) is True
    assert compute.execute(ProbeDevice(required=False), tmp_path, "cuda:99", None) is False
    with pytest.raises(UnlearndError, match=r"finds no device cuda:99: it sees \d GPUs"):
        compute.execute(ProbeDevice(required=True), tmp_path, "cuda:99", None)


@pytest.mark.parametrize(
    ("said", "fix"),
    [
        (OLD_DRIVER, r"version 12040\)\. .* CUDA 13.0, which needs NVIDIA driver 580 or later"),
        ("CUDA error: no kernel image is available for execution", "without kernels for this GPU"),
        ("CUDA error: out of memory", "Another process holds the GPU"),
    ],
)
def test_a_listed_gpu_whose_kernels_fail_is_refused(monkeypatch, tmp_path, said, fix):
    def failing(*_):
        raise RuntimeError(said)

    monkeypatch.setattr(torch.nn.functional, "conv2d", failing)
    with pretend_cuda() as gpu, pytest.raises(UnlearndError, match=fix):
        compute.execute(ProbeDevice(required=False), tmp_path, gpu, None)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Failed to find C compiler. Please specify via CC environment variable."),
        subprocess.CalledProcessError(1, ["gcc", "cuda_utils.c"]),
    ],
)
def test_the_probe_meets_the_product_that_torch_gives_to_triton(monkeypatch, error):
    from torch._native.ops.bmm_outer_product.triton_impl import _is_outer_product

    def without_a_compiler(a, b, bmm=torch.bmm):
        if _is_outer_product(a, b):
            raise error
        return bmm(a, b)

    monkeypatch.setattr(torch, "bmm", without_a_compiler)
    with pretend_cuda() as gpu, pytest.raises(UnlearndError, match="TORCH_DISABLE_NATIVE_JIT=1"):
        probe(gpu)


def test_a_worker_turns_triton_off_before_it_imports_torch(monkeypatch):
    from torch._native.common_utils import check_native_jit_disabled

    name = "TORCH_DISABLE_NATIVE_JIT"
    script = f"""
import os, sys
def stop_at_torch(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(os.getenv("{name}", "0"), end="", flush=True)
        os._exit(0)
sys.addaudithook(stop_at_torch)
import unlearnd_worker.preload
"""
    monkeypatch.delenv(name, raising=False)
    seen = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    monkeypatch.setenv(name, seen.stdout)
    assert check_native_jit_disabled.__wrapped__()


@pytest.mark.parametrize(
    ("found", "device"),
    [(child.Done(True), "cuda:0"), (child.Done(False), "cpu"), (child.Refused("Old."), "cpu")],
)
def test_auto_takes_only_a_gpu_that_computes(monkeypatch, caplog, found, device):
    monkeypatch.setattr(child, "_probe", lambda *_, **__: found)
    assert child._automatic_device.__wrapped__() == device
    assert ("Old. Until the worker is restarted" in caplog.text) == isinstance(found, child.Refused)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_child_of_the_fork_server_can_use_the_gpu():
    assert child._probe("cuda:0", required=True) == child.Done(True)
