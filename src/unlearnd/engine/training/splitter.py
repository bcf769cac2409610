"""Takes batches in parts when the device's memory cannot hold them whole."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from unlearnd.engine.training.rows import MiniBatch

Result = TypeVar("Result")


class Splitter:
    """Halves the parts of a batch until they fit, and splits later batches alike.

    It raises `torch.OutOfMemoryError` only if a single row does not fit.
    """

    def __init__(self, parts: int = 1) -> None:
        self._parts = parts

    def run(self, work: Callable[[Sequence[MiniBatch]], Result], batch: MiniBatch) -> Result:
        """Calls `work` with the batch's parts, and again with smaller ones if memory runs out."""

        def attempt(parts: int) -> Result:
            if parts == 1:
                return work([batch])
            return work(list(map(MiniBatch, *(values.tensor_split(parts) for values in batch))))

        return self._until_it_fits(attempt, len(batch.y))

    def map(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Gives `function(*inputs)`, for a function that treats each row on its own."""

        def attempt(parts: int) -> Tensor:
            if parts == 1:
                return function(*inputs)
            return torch.cat(list(map(function, *(x.tensor_split(parts) for x in inputs))))

        return self._until_it_fits(attempt, len(inputs[0]))

    def backward(
        self,
        batch: MiniBatch,
        loss: Callable[[MiniBatch], Tensor],
        parameters: Iterable[Tensor],
        size: Callable[[Tensor], int] = len,
    ) -> Tensor:
        """Sets the parameters' gradients to those of the batch's mean loss, and gives that loss.

        `size` counts, from a batch's inputs, the terms of that mean.
        """
        cleared = list(parameters)

        def accumulate(parts: Sequence[MiniBatch]) -> Tensor:
            for parameter in cleared:  # the overhead of `zero_grad` outweighs a small layer
                parameter.grad = None
            values = []
            for part in parts:
                value = loss(part)
                if len(parts) > 1:
                    value = value * size(part.x) / max(1, size(batch.x))
                value.backward()
                values.append(value.detach())
            return sum(values[1:], values[0])

        return self.run(accumulate, batch)

    def _until_it_fits(self, attempt: Callable[[int], Result], rows: int) -> Result:
        while True:
            try:
                return attempt(min(self._parts, rows))
            except torch.OutOfMemoryError:
                if self._parts >= rows:
                    raise
            self._parts *= 2
