"""Rebuilds a user's own module from its traced `graph`."""

from torch import Tensor, nn

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.graph import Graph, Program, Step
from unlearnd.engine.models.architectures.recurrent import allow_gradients_in_eval
from unlearnd.engine.models.network import Network
from unlearnd.graph.run.interpreter import StepFailed
from unlearnd.graph.run.liveness import without_idle_layers
from unlearnd.graph.run.network import build_tree, runner
from unlearnd.graph.run.operations import changes_a_tensor

_SQUASHING = {"softmax", "log_softmax", "logsoftmax", "sigmoid"}
_KEEPING_VALUES = {"view", "reshape", "squeeze", "flatten", "contiguous", "identity", "float", "to"}


def graph_network(graph: Graph, squashes: bool = False) -> Network:
    """Builds the network that a graph describes. It ends in logits unless `squashes` is set."""
    programs = [
        without_idle_layers(program, graph.layers)
        for program in (graph.eval, graph.train or graph.eval)
    ]
    if not squashes:
        programs = [_ending_in_logits(program, graph) for program in programs]
    run = runner(*programs)

    def run_any_batch(tree: nn.Module, x: Tensor) -> Tensor:
        try:
            if len(x) > 1:
                return run(tree, x)
            return run(tree, x.repeat_interleave(2, dim=0))[:1]  # `squeeze()` would drop the batch
        except StepFailed as error:
            if "index out of range in self" not in str(error):
                raise
            raise InvalidInput(
                f"A row holds an id or a token beyond the model's embedding, at {error}. If your "
                "code maps ids to the table's rows, give that map as the column's `categories` "
                "with the encoding `index`, as the client's input_from_ids does."
            ) from error

    tree = build_tree(graph)
    allow_gradients_in_eval(tree)
    return Network(
        tree,
        run_any_batch,
        takes_tokens=graph.takes_tokens,
        channels_last=not any(_writes_after_a_view(program) for program in programs),
        built_in=False,
    )


def _operation_name(step: Step, graph: Graph) -> str:
    if step.op == "layer":
        return graph.layers[step.path or ""].type.lower()
    return step.op.rpartition(".")[2]


def _ending_in_logits(program: Program, graph: Graph) -> Program:
    """Removes a final softmax or sigmoid, and the log after a softmax.

    Losses need logits, and a saturated probability has no gradient.
    """
    number, logarithm = program.output, None
    while number and (step := program.steps[number - 1]).inputs:
        operation = _operation_name(step, graph)
        if operation == "log" and logarithm is None:
            logarithm = number
        elif operation in _SQUASHING and not (logarithm and operation != "softmax"):
            steps = list(program.steps)
            for skipped in filter(None, (number, logarithm)):
                source = {"result": steps[skipped - 1].inputs[0]}
                steps[skipped - 1] = Step(op="Tensor.float", args=[source])
            return program.model_copy(update={"steps": steps})
        elif operation not in _KEEPING_VALUES:
            break
        number = step.inputs[0]
    return program


def _writes_after_a_view(program: Program) -> bool:
    """Tells whether an in-place operation follows a view.

    In another memory layout a view can become a copy, which the write would then miss.
    """
    views = ("view", "view_as", "reshape", "flatten")
    viewed = False
    for step in program.steps:
        if viewed and changes_a_tensor(step.op):
            return True
        viewed |= step.op.rpartition(".")[2] in views
    return False
