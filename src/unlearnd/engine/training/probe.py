"""Finds out whether torch can compute on a GPU. A driver that is too old still lists its GPUs."""

from subprocess import CalledProcessError

import torch
from torch.nn import functional as F

from unlearnd.contracts.errors import UnlearndError

_OLDEST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version, as NVIDIA lists them


class NoDevice(UnlearndError):
    """torch does not see the device at all."""


def probe(device: str) -> str:
    """Runs kernels of torch, cuDNN and cuBLAS on a CUDA device, and gives the device's name.

    Raises `UnlearndError` with the cause and the fix if that fails.
    """
    if torch.version.cuda is None:
        raise NoDevice(
            f"torch finds no device {device}: torch {torch.__version__} is built without CUDA. "
            "Install a CUDA build."
        )
    if torch.device(device).index >= (count := torch.cuda.device_count()):
        raise NoDevice(
            f"torch finds no device {device}: it sees {count} GPUs. Check the driver with "
            "`nvidia-smi`, CUDA_VISIBLE_DEVICES, and that a container is given the GPU."
        )
    try:
        x = torch.ones(2, 2, 3, 3, device=device, requires_grad=True)
        features = F.conv2d(x, x).flatten(1).relu()
        outer = torch.bmm(features[:, :, None], features[:, None, :])  # Triton may compile this one
        (loss := (features @ outer).sum()).backward()
        loss.item()  # a kernel's error shows only when the host waits for it
    except (RuntimeError, CalledProcessError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnlearndError(f"torch cannot compute on {device}: {cause}. {_fix(cause)}") from error
    return torch.cuda.get_device_name(device)


def _fix(cause: str) -> str:
    if any(words in cause for words in ("out of memory", "ALLOC_FAILED", "busy or unavailable")):
        return "Another process holds the GPU or its memory; `nvidia-smi` lists them."
    if "C compiler" in cause or "non-zero exit status" in cause:
        return "Set TORCH_DISABLE_NATIVE_JIT=1, or install a C compiler and Python's headers."
    build = f"torch {torch.__version__} is built for CUDA {torch.version.cuda}"
    if "no kernel image" in cause or "not compatible with devices" in cause:
        return f"{build}, without kernels for this GPU. Install a build for its compute capability."
    oldest = _OLDEST_DRIVERS.get(str(torch.version.cuda).partition(".")[0])
    needs = f"NVIDIA driver {oldest} or later" if oldest else "a driver for that version"
    return (
        f"{build}, which needs {needs}. If `nvidia-smi` shows an older one, update it or install "
        "a build for an older CUDA."
    )
