"""Finds the steps that a program's output needs. An auxiliary head's are not among them."""

from collections.abc import Mapping, Sequence

from unlearnd.contracts.graph import Program, Step
from unlearnd.contracts.layers import Layer
from unlearnd.contracts.operations import ARITHMETIC
from unlearnd.graph.run.operations import changes_a_tensor

_MAKING_NEW_TENSORS = ("conv", "linear", "norm", "pool", "embedding")


def needed_results(steps: Sequence[Step], output: int, layers: Mapping[str, Layer]) -> set[int]:
    """Gives the numbers of the results that `output` depends on, also through in-place changes."""
    memory = list(range(len(steps) + 1))  # results that may share memory lead to the same number

    def owner(number: int) -> int:
        while memory[number] != number:
            memory[number] = memory[memory[number]]
            number = memory[number]
        return number

    inputs, writes = [[], *(step.inputs for step in steps)], {}
    for number, step in enumerate(steps, start=1):
        if written := _written(step, layers):
            writes[number] = written
        for shared in written or ([] if _makes_a_new_tensor(step, layers) else inputs[number]):
            memory[owner(shared)] = owner(number)
    # A change to the model's own tensors outlasts the pass.
    live = {owner(n) for n, step in enumerate(steps, start=1) if step.op == "tensor"}
    needed, waiting = set[int](), [output]
    while waiting:
        while waiting:
            if (number := waiting.pop()) not in needed:
                needed.add(number)
                live.add(owner(number))
                waiting += inputs[number]
        waiting = [number for number in writes.keys() - needed if owner(number) in live]
    return needed


def without_idle_layers(program: Program, layers: Mapping[str, Layer]) -> Program:
    """Blanks the steps whose layer or tensor cannot affect the output, and their dependants.

    Their weights then count as unused, and every deletion reinitialises them.
    """
    needed = needed_results(program.steps, program.output, layers)
    steps, emptied = list(program.steps), set[int]()
    for number, step in enumerate(program.steps, start=1):
        if number not in needed and (step.path is not None or emptied.intersection(step.inputs)):
            emptied.add(number)
            steps[number - 1] = Step(op="operator.pos", args=[0])
    return program.model_copy(update={"steps": steps})


def _written(step: Step, layers: Mapping[str, Layer]) -> list[int]:
    """Gives the results that a step may change in place."""
    if step.kwargs.get("out") is not None:
        return step.inputs
    if step.op == "layer":
        in_place = bool((layers[step.path or ""].model_extra or {}).get("inplace"))
    else:
        by_position = step.op.startswith("functional.") and any(a is True for a in step.args)
        flagged = bool(step.kwargs.get("inplace")) or by_position
        in_place = changes_a_tensor(step.op) or (flagged and not _makes_a_new_tensor(step, layers))
    return step.inputs[:1] if in_place else []


def _makes_a_new_tensor(step: Step, layers: Mapping[str, Layer]) -> bool:
    namespace, _, name = step.op.partition(".")
    if step.op == "layer":
        name = layers[step.path or ""].type.lower()
    elif namespace != "functional":
        return name in ARITHMETIC or name == "size"
    return any(word in name for word in _MAKING_NEW_TENSORS)
