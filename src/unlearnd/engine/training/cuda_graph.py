"""Replays a forward and backward pass as a CUDA graph.

On a GPU, launching a step's many small kernels takes longer than running them. A graph records the
launches once, and replays them all together.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from unlearnd.engine.models.modes import restoring_buffers
from unlearnd.engine.models.task_model import TaskModel

_WARM_UP_PASSES = 2

Pass = Callable[[], Tensor]


class CudaGraphStep:
    """A recorded forward and backward pass, for batches of one shape.

    Calling it gives the loss, and leaves the gradients in the model's parameters. The model must be
    in training mode. Recording raises `RuntimeError`, and leaves the model's state as it was, if
    memory runs out or if the pass waits for the device, as BatchNorm does with `momentum=None`.
    """

    def __init__(self, model: TaskModel, x: Tensor, y: Tensor) -> None:
        self._x, self._y, self._parameters = x.clone(), y.clone(), list(model.parameters())

        def one_pass() -> Tensor:
            loss = model.loss(self._x, self._y)
            loss.backward()
            return loss.detach()

        with restoring_buffers(model):  # the warm-up passes update BatchNorm's statistics
            self._replay = _record(one_pass, model)
        self._gradients = [parameter.grad for parameter in self._parameters]

    def fits(self, x: Tensor) -> bool:
        """Tells whether a batch has the recorded shape."""
        return x.shape == self._x.shape

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """Replays the pass on a batch, and gives the loss, which the next call overwrites."""
        self._x.copy_(x)
        self._y.copy_(y)
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient  # an eager step in between may have replaced it
        return self._replay()


def _record(one_pass: Pass, model: nn.Module) -> Pass:
    """Records a pass, and gives its replay, which overwrites the same gradients and loss."""
    with torch.cuda.device(next(model.parameters()).device):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.stream(side):
                for _ in range(_WARM_UP_PASSES):  # cuDNN and cuBLAS set themselves up on first use
                    one_pass()
                with _refusing_to_wait():  # a capture that fails can leave the device unusable
                    one_pass()
                model.zero_grad()
                with torch.cuda.graph(graph, stream=side):
                    loss = one_pass()
        finally:
            torch.cuda.current_stream().wait_stream(side)

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Makes torch raise `RuntimeError` wherever the host would wait for the device."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
