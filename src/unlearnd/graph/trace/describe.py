"""Converts a live `nn.Module` to a `Graph` that is checked to behave like it."""

import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from unlearnd.contracts.graph import Graph, Program
from unlearnd.graph.run.liveness import needed_results
from unlearnd.graph.run.network import named_tensors
from unlearnd.graph.run.values import describe_tensor
from unlearnd.graph.trace.comparison import compare
from unlearnd.graph.trace.cpu import OnTheCpu
from unlearnd.graph.trace.examples import Feed, examples_for
from unlearnd.graph.trace.inputs import Argument
from unlearnd.graph.trace.interception import Interception
from unlearnd.graph.trace.outputs import OutputPath, logits_at, paths_in_eval, paths_in_training
from unlearnd.graph.trace.refusals import Unsupported, refusal
from unlearnd.graph.trace.sizes import TapeMerger
from unlearnd.graph.trace.source import in_mode, plain_copy
from unlearnd.graph.trace.structure import Structure, declared_versions, structure_of
from unlearnd.graph.trace.tape import Tape, constant_name
from unlearnd.graph.trace.tracing import Recorder

_Forward = Callable[[nn.Module, Tensor], Tensor]


def describe(
    module: nn.Module, row_shape: Sequence[int], classes: int, arguments: Sequence[Argument] = ()
) -> Graph:
    """Converts a module to a graph that is checked to behave like it, or raises `Untraceable`.

    `row_shape` is the shape of one row, which `forward` takes whole or as `arguments`. The module
    is left as it is.
    """
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.device("cpu") if torch.get_default_device().type != "cpu" else nullcontext(),
            torch.inference_mode(False),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
        ):
            torch.default_generator.manual_seed(0)
            graph, heads = _describe(plain_copy(module), row_shape, classes, arguments)
    except Exception as error:
        raise refusal(module, error) from error
    if heads > 1:
        warnings.warn(
            f"`forward` returns {heads} tensors that could be the logits, and the first is taken. "
            "Each deletion resets the layers that only the others use.",
            stacklevel=2,
        )
    return graph


def _describe(
    source: nn.Module, row_shape: Sequence[int], classes: int, arguments: Sequence[Argument]
) -> tuple[Graph, int]:
    """Gives the graph, and the number of outputs that could have been its logits."""
    structure, interception, constants = structure_of(source), Interception(), list[Tensor]()
    with interception.installed(source), OnTheCpu():
        feed, (*examples, unseen) = examples_for(source, row_shape, arguments)
        paths, heads = _paths_to_logits(source, feed, examples[0], classes)
        runs: dict[bool, _Forward] = {
            False: lambda model, x: logits_at(feed(model, x), paths[False]),
            True: lambda model, x: logits_at(feed(model, x), paths[True]),
        }
        in_eval, in_training = (
            _program(source, mode, runs[mode], examples, structure, interception, constants)
            for mode in (False, True)
        )
        graph = Graph(
            layers=structure.layers,
            tensors=structure.tensors
            | {constant_name(n): describe_tensor(c, "constant") for n, c in enumerate(constants)},
            tied=structure.tied,
            versions=declared_versions(source),
            takes_tokens=feed.takes_tokens,
            eval=in_eval,
            train=None if in_training == in_eval else in_training,
        )
        graph = Graph.model_validate_json(graph.model_dump_json())
        compare(graph, source, runs, [examples[0], unseen], interception.custom_gradients)
    return graph, heads


def _paths_to_logits(
    source: nn.Module, feed: Feed, x: Tensor, classes: int
) -> tuple[dict[bool, list[OutputPath]], int]:
    """Finds the logits in each mode's output (True is train), and counts the candidates."""
    try:
        in_eval, in_training = (feed(in_mode(source, mode), x.clone()) for mode in (False, True))
    except Exception as error:
        if "numpy()" in str(error):
            raise Unsupported("it hands a tensor to numpy; use torch's own functions") from error
        raise Unsupported(
            f"it runs in eval mode, but not as in training ({error}). There too, `forward` gets "
            "the rows alone, without labels, and must return the logits"
        ) from error
    main, *others = paths_in_eval(in_eval, source, len(x), classes)
    trained = paths_in_training(in_training, source, logits_at(in_eval, [main]))
    return {False: [main], True: trained}, 1 + len(others)


def _program(
    source: nn.Module,
    training: bool,
    run: _Forward,
    examples: Sequence[Tensor],
    structure: Structure,
    interception: Interception,
    constants: list[Tensor],
) -> Program:
    """Traces one mode on each example, and merges the tapes."""
    tapes, outputs = [], []
    for example in examples:
        model, x = in_mode(source, training), example.clone()
        layers = {path: model.get_submodule(path) for path in structure.layers}
        tape = Tape(model, x, constants)
        with (
            _refusing_changed_state(model, structure),
            _refusing_other_generators(),
            interception.recording(Recorder(tape, layers)),
        ):
            logits = run(model, x)
        outputs.append(tape.number_of(logits) or 0)
        tape.release_tensors()
        tapes.append(tape)
    needed = needed_results(tapes[0].steps, outputs[0], structure.layers)
    kept = [path for path, layer in layers.items() if training and not layer.training]
    return TapeMerger(tapes, needed).program(outputs[0]).model_copy(update={"eval_layers": kept})


@contextmanager
def _refusing_changed_state(model: nn.Module, structure: Structure) -> Iterator[None]:
    """Refuses a model whose `forward` changes a tensor outside torch's own layers.

    Such state comes from the data, and retraining could not reset it.
    """
    tensors = named_tensors(model)
    before = {path: tensors[path].clone() for path in structure.tensors}
    yield
    after = named_tensors(model)
    if changed := [path for path, old in before.items() if not after[path].equal(old)]:
        raise Unsupported(f"`forward` changes {changed[0]}; keep statistics in torch's own layers")


@contextmanager
def _refusing_other_generators() -> Iterator[None]:
    """Refuses a `forward` that draws from generators other than torch's."""

    def states() -> dict[str, object]:
        numpy = sys.modules.get("numpy")
        drawn = numpy and numpy.random.get_state()
        return {
            "Python's `random`": random.getstate(),
            "`numpy.random`": drawn and (drawn[1].tobytes(), drawn[2:]),
        }

    before = states()
    yield
    if used := [name for name, state in states().items() if state != before[name]]:
        raise Unsupported(
            f"`forward` draws random numbers from {used[0]}, and they would never change again; "
            "use dropout, torch.rand or torch.randn"
        )
