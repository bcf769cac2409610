"""Muon for convolutions (Jordan et al., 2024), which learns much more than Adam in few steps."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, optim

_MOMENTUM = 0.9
_ITERATIONS, COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)  # the authors'
_STEP_SIZE = 0.6
"""A step's root mean square, as a share of the learning rate."""
_HELD_SIZE = 0.06
"""A held kernel's root mean square. At a rate of 0.004, a step is then 4% of its norm."""
_CALLS = 40_000_000
"""The overhead of one kernel's calls into torch on a CPU, in floating-point operations."""


class Muon(optim.AdamW):
    """Steps convolution kernels along their orthogonalised momentum, and the rest by AdamW.

    `torch.optim.Muon` takes only matrices, and needs bfloat16, which most CPUs emulate.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        weights = list(parameters)
        self._kernels = [weight for weight in weights if is_kernel(weight)]
        super().__init__(weights, lr, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Takes one step with the gradients that the parameters hold."""
        lr, decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        gradients = {w: w.grad for w in self._kernels if w.grad is not None}
        for kernel, gradient in gradients.items():
            if not (state := self.state[kernel]):  # AdamW expects a `step` in a loaded state
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
            momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            direction = orthogonalised(gradient.lerp(momentum, _MOMENTUM).flatten(1))
            size = _STEP_SIZE * lr * math.sqrt(max(direction.shape))
            kernel.mul_(1 - lr * decay).sub_(direction.view_as(kernel), alpha=size)
            kernel.grad = None  # so that AdamW skips it
        super().step()
        for kernel, gradient in gradients.items():
            kernel.grad = gradient  # a CUDA graph writes to these very tensors


@torch.no_grad()
def hold_sizes(kernels: Iterable[Tensor]) -> None:
    """Scales kernels back to a fixed size. Muon's steps make them grow, which slows learning."""
    for kernel in kernels:
        kernel.mul_(_HELD_SIZE * math.sqrt(kernel.numel()) / kernel.norm().clamp(min=1e-12))


def operations(parameters: Iterable[Tensor]) -> int:
    """Estimates the cost of one step on the kernels, in floating-point operations."""
    shapes = (sorted((len(w), w[0].numel())) for w in parameters if is_kernel(w))
    return sum(4 * short**2 * long + 8 * _ITERATIONS * short**3 + _CALLS for short, long in shapes)


def is_kernel(weight: Tensor) -> bool:
    """Only a kernel that mixes channels counts: not a depthwise one, nor a position embedding."""
    return weight.ndim > 2 and min(weight.shape[:2]) > 1


def orthogonalised(matrix: Tensor) -> Tensor:
    """Brings a matrix's singular values near one, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    a, b, c = COEFFICIENTS
    x: Tensor = matrix / (matrix.norm() + 1e-12)
    # Kernels are wide, so the iterations are much cheaper on the Gram matrix.
    gram, product = x @ x.T, torch.eye(len(x), dtype=x.dtype, device=x.device)
    for _ in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        gram, product = factor @ gram @ factor, factor @ product
    return product @ x
