"""A worker tries its GPU before it takes a job, and says why it cannot use it."""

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
