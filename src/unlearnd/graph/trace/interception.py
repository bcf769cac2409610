"""Catches the calls that torch does not report to a `TorchFunctionMode`.

These are layers, the packing of sequences, TorchScript functions and custom autograd functions.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from unlearnd.contracts.layers import LAYER_ARGUMENTS
from unlearnd.graph.run import sequences
from unlearnd.graph.trace.tracing import Lengths, Recorder

_ONE_AT_A_TIME = threading.Lock()  # torch's classes are shared by all threads


class Interception:
    """Passes those calls to the active recorder, if there is one."""

    def __init__(self) -> None:
        self.custom_gradients: set[str] = set()
        """The names of the custom autograd functions that were traced."""
        self._current: Recorder | None = None
        self._thread = threading.get_ident()

    @contextmanager
    def installed(self, model: nn.Module) -> Iterator[None]:
        """Patches torch's functions for the duration of the block."""
        with _ONE_AT_A_TIME, ExitStack() as undo:
            kinds = [getattr(nn, name) for name in LAYER_ARGUMENTS]
            for kind, forward in [(kind, kind.forward) for kind in kinds]:
                undo.enter_context(patch.object(kind, "forward", self._layer_call(forward)))
            apply = vars(torch.autograd.Function)["apply"].__func__
            traced_apply: Any = classmethod(self._custom(apply))
            undo.enter_context(patch.object(torch.autograd.Function, "apply", traced_apply))
            stand_ins = {id(sequences.TORCH_PACK): self._pack, id(sequences.TORCH_PAD): self._pad}
            for scope in _scopes(model):
                for name, value in list(scope.items()):
                    if stand_in := stand_ins.get(id(value)) or _before_scripting(value):
                        undo.callback(scope.__setitem__, name, value)
                        scope[name] = stand_in
            if "torch._dynamo" in sys.modules:  # else nothing was compiled
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            yield

    @contextmanager
    def recording(self, recorder: Recorder) -> Iterator[None]:
        """Makes `recorder` the active one for the duration of the block."""
        was_fast, self._current = torch.backends.mha.get_fastpath_enabled(), recorder
        torch.backends.mha.set_fastpath_enabled(False)  # it is a branch on the mask's values
        try:
            with recorder:
                yield
        finally:
            self._current = None
            torch.backends.mha.set_fastpath_enabled(was_fast)
            for lengths in recorder.lengths:  # whatever failed after them, they are the cause
                lengths.refuse()

    @property
    def _recorder(self) -> Recorder | None:
        at_work = self._current and not self._current.is_paused
        return self._current if at_work and threading.get_ident() == self._thread else None

    def _layer_call(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def call(layer: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            recorder = self._recorder
            run = partial(forward, layer, *args, **kwargs)
            if recorder is None or id(layer) not in recorder.paths or _is_rewired(layer):
                return run()
            return recorder.record("layer", args, kwargs, run, recorder.paths[id(layer)])

        call.__wrapped__ = forward  # type: ignore[attr-defined]  # for its signature
        return call

    def _custom(self, apply: Callable[..., Any]) -> Callable[..., Any]:
        """Traces the function's `forward` as plain code. The comparison checks its gradient."""

        def call(function: type, /, *args: Any, **kwargs: Any) -> Any:
            if (recorder := self._recorder) is None or recorder.outer_grad_enabled is not None:
                return apply(function, *args, **kwargs)
            self.custom_gradients.add(function.__name__)
            recorder.outer_grad_enabled = torch.is_grad_enabled()
            try:
                return apply(function, *args, **kwargs)
            finally:
                recorder.outer_grad_enabled = None

        return call

    def _pack(self, input: Any, lengths: Any, *args: Any, **kwargs: Any) -> Any:
        if (recorder := self._recorder) is None:
            return sequences.pack(input, lengths, *args, **kwargs)
        if isinstance(lengths, Lengths):
            recorder.lengths = [other for other in recorder.lengths if other is not lengths]
            lengths = lengths.tensor
        operands: tuple[Any, ...] = (input, torch.as_tensor(lengths), *args)
        run = partial(sequences.pack, *operands, **kwargs)
        return recorder.record("sequences.pack", operands, kwargs, run)

    def _pad(self, *args: Any, **kwargs: Any) -> Any:
        run = partial(sequences.pad, *args, **kwargs)
        recorder = self._recorder
        return run() if recorder is None else recorder.record("sequences.pad", args, kwargs, run)


def _before_scripting(value: object) -> Any:
    """Gives the Python function behind a TorchScript function, where torch has kept it."""
    return type(value) is torch.jit.ScriptFunction and getattr(value, "_torchdynamo_inline", None)


def _is_rewired(layer: nn.Module) -> bool:
    """Tells whether a convolution's class replaces the method that does its work."""
    method = getattr(type(layer), "_conv_forward", None)
    return method is not None and not method.__module__.startswith("torch.")


def _scopes(model: nn.Module) -> list[dict[str, Any]]:
    """Lists the namespaces into which the model's code may have imported a function."""
    loaded = [m for m in list(sys.modules.values()) if type(m) is type(sys) and m is not sequences]
    own = [getattr(type(part).forward, "__globals__", {}) for part in model.modules()]
    return list({id(scope): scope for scope in (*map(vars, loaded), *own)}.values())
