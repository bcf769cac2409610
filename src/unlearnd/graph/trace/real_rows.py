"""Runs a live module, as it is, on a few real rows. The service must then get the same outputs."""

import base64
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.samples import Sample
from unlearnd.graph.run.pictures import reshaped
from unlearnd.graph.trace.cpu import OnTheCpu
from unlearnd.graph.trace.examples import Feed, examples_for
from unlearnd.graph.trace.inputs import Argument
from unlearnd.graph.trace.outputs import OutputPath, logits_at, paths_in_eval
from unlearnd.graph.trace.refusals import Unsupported
from unlearnd.graph.trace.source import cpu_copy, in_mode, plain_copy

_MOST_LOST_IN_FLOAT32 = 0.01  # of the largest output


def tensor_of(sample: Sample) -> Tensor:
    """Gives a sample's rows as the service stores them."""
    content = bytearray(base64.b64decode(sample.values))
    return torch.frombuffer(content, dtype=getattr(torch, str(sample.dtype))).view(sample.shape)


def preprocessed(rows: Tensor, steps: Preprocessing) -> Tensor:
    """Applies the steps of `input` that act on tensors."""
    if rows.dtype == torch.uint8:
        rows = rows.permute(0, 3, 1, 2) / 255
    rows = reshaped(rows if rows.is_floating_point() else rows.double(), steps)
    mean, std = (
        torch.tensor(values, dtype=rows.dtype).view(-1, *[1] * (rows.ndim - 2))
        for values in (steps.mean or [0.0], steps.std or [1.0])
    )
    return ((rows - mean) / std).contiguous()


@dataclass(frozen=True)
class OwnModule:
    """A copy of a live module in eval mode, with the way in which it is given rows."""

    module: nn.Module
    feed: Feed
    path: OutputPath
    """Where the logits are in what it returns."""
    steps: Preprocessing

    @classmethod
    def of(
        cls,
        module: nn.Module,
        row_shape: Sequence[int],
        classes: int,
        arguments: Sequence[Argument],
        steps: Preprocessing,
    ) -> Self | None:
        """Finds out how to call a module. None if it does not run on such rows."""
        with torch.inference_mode(False), torch.enable_grad():
            try:
                plain = plain_copy(module)
                with _undisturbed():
                    feed, (x, *_) = examples_for(plain, row_shape, arguments)
                    path, *_ = paths_in_eval(feed(in_mode(plain, False), x), plain, len(x), classes)
            except Unsupported:
                return None
            own = cpu_copy(module)
            own.eval()
        return cls(own, feed, path, steps)

    def outputs_on(self, sample: Sample) -> list[list[float]]:
        """Gives the module's outputs on the service's rows; see `outputs_on_inputs`."""
        rows = tensor_of(sample)
        is_as_stored = self.feed.takes_tokens and rows.dtype != torch.uint8
        return self.outputs_on_inputs(rows if is_as_stored else preprocessed(rows, self.steps))

    def outputs_on_inputs(self, inputs: Any) -> list[list[float]]:
        """Gives the module's outputs in eval mode, and none if they are random even then.

        Half precision is run in float32, as on the service. A module in double precision is
        refused if float32 is too coarse for it.
        """
        dtype = torch.int64 if self.feed.takes_tokens else torch.float64
        rows = torch.asarray(inputs, dtype=dtype, device="cpu", copy=True)
        is_double = any(weight.dtype == torch.float64 for weight in self.module.parameters())
        exact = self._run(rows, torch.float64, 0) if is_double else None
        outputs, again = (self._run(rows, torch.float32, seed) for seed in (0, 1))
        if not torch.allclose(outputs, again, rtol=0, atol=0, equal_nan=True):
            return []
        lost = 0 if exact is None else (outputs - exact).abs().max()
        if lost > _MOST_LOST_IN_FLOAT32 * outputs.abs().max():
            raise InvalidInput(
                f"{type(self.module).__name__} needs double precision: in float32, which the "
                f"service computes in, its outputs change by up to {lost:.3g}. Centre large "
                "inputs, such as times, before they reach it."
            )
        return outputs.tolist()

    def _run(self, rows: Tensor, dtype: torch.dtype, seed: int) -> Tensor:
        x = rows.to(dtype, copy=True) if rows.is_floating_point() else rows.clone()
        try:
            with _undisturbed(seed), torch.no_grad():
                output = self.feed(self.module.to(dtype), x)
        except IndexError:  # the service meets the same id, and can say more about it
            return torch.full((len(rows), 1), torch.nan)
        except Exception as error:
            raise InvalidInput(
                f"{type(self.module).__name__} fails on real rows of the dataset "
                f"({type(error).__name__}: {error}). Check that it is the model's dataset, and "
                "`input`."
            ) from error
        return logits_at(output, [self.path]).reshape(len(rows), -1)


@contextmanager
def _undisturbed(seed: int = 0) -> Iterator[None]:
    """Runs a block on the CPU, and leaves the caller's random numbers as they were."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.device("cpu") if torch.get_default_device().type != "cpu" else nullcontext(),
        OnTheCpu(),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(seed)
        yield
