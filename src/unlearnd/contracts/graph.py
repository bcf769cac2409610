"""A user's own `nn.Module`, as data: its layers, its other tensors, and the steps of `forward`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, StringConstraints, model_validator

from unlearnd.contracts.base import Contract
from unlearnd.contracts.layers import Layer
from unlearnd.contracts.operations import DTYPES, OPERATIONS

# A dotted path, as in a state dict. A model that is a single layer has the path "".
Path = Annotated[str, StringConstraints(max_length=500, pattern=r"^([\w -]+(\.[\w -]+)*)?$")]
Ties = Annotated[list[Annotated[list[Path], Field(min_length=2)]], Field(max_length=10_000)]

_DEEPEST_ARGUMENT = 8
_TEXTS_BY_MARK = {
    "dtype": DTYPES,
    "float": ("inf", "-inf", "nan"),
    "constant": ("ellipsis", "device", "contiguous_format", "channels_last"),
}


def results_used(argument: object, depth: int = 0) -> Iterator[int]:
    """Checks an argument, and gives the numbers of the results in it.

    An argument is a JSON scalar, a list, or one of `{"result": n}`, `{"tuple": [...]}`,
    `{"slice": [start, stop, step]}`, `{"dtype": ...}`, `{"float": "-inf"}` and `{"constant": ...}`.
    """
    if depth > _DEEPEST_ARGUMENT:
        raise ValueError("an argument is nested too deeply")
    match argument:
        case None | bool() | int() | str():
            pass
        case float() if argument - argument == 0:
            pass
        case dict() if len(argument) != 1:
            raise ValueError("an object among the arguments must have exactly one key")
        case {"result": int(number)} if not isinstance(number, bool):
            yield number
        case list(items) | {"tuple": list(items)} | {"slice": [_, _, _] as items}:
            for item in items:
                yield from results_used(item, depth + 1)
        case dict() if all(v in _TEXTS_BY_MARK.get(mark, ()) for mark, v in argument.items()):
            pass
        case _:
            raise ValueError("an argument has an unknown form")


class Step(Contract):
    """One operation of a traced `forward`."""

    op: str
    """`layer` calls a layer, `tensor` reads a tensor; else a name such as `functional.relu`."""
    path: Path | None = None
    """The path of the layer or tensor."""
    args: list[Any] = []
    kwargs: dict[Annotated[str, StringConstraints(pattern=r"^[a-z]\w*$")], Any] = {}
    grad: bool = True
    """`false` for a step inside `torch.no_grad()`."""

    @model_validator(mode="after")
    def _on_the_allow_list(self) -> Self:
        if (self.op in ("layer", "tensor")) != (self.path is not None):
            raise ValueError("`path` is for the operations layer and tensor, and they need it")
        if self.path is None and self.op not in OPERATIONS:
            raise ValueError("unknown operation; make the graph with the client's add_model")
        return self

    @property
    def inputs(self) -> list[int]:
        """The numbers of the results that the step reads."""
        return list(results_used([self.args, list(self.kwargs.values())]))


class Program(Contract):
    """A traced `forward`. Result 0 is the input batch, and result n that of the n-th step."""

    steps: list[Step] = Field(max_length=100_000)
    output: StrictInt
    eval_layers: list[Path] = []
    """Layers that the model's own `train()` leaves in eval mode."""

    @model_validator(mode="after")
    def _only_looks_back(self) -> Self:
        for number, step in enumerate(self.steps, start=1):
            if not all(0 <= used < number for used in step.inputs):
                raise ValueError(f"step {number} uses a result that does not come before it")
        if not 0 <= self.output <= len(self.steps):
            raise ValueError("the output is not the result of a step")
        return self


class LooseTensor(Contract):
    """A tensor that belongs to no listed layer."""

    kind: Literal["parameter", "buffer", "constant"]
    """A checkpoint holds parameters and buffers, but not constants."""
    shape: list[Annotated[StrictInt, Field(ge=0, lt=2**31)]] = Field(max_length=8)
    dtype: str = Field(default="float32", json_schema_extra={"enum": list(DTYPES)})
    data: str | None = None
    """Little-endian bytes in Base64. A parameter has none, so retraining cannot inherit it."""
    start: Literal["zero", "label_mean"] | None = Field(
        default=None, exclude_if=lambda value: value is None
    )
    """What a fresh start sets it to, if it is only added to other values. The service fills this
    in. The mean is that of the rows that stay, and a buffer that holds it has no `data`."""

    @model_validator(mode="after")
    def _values_unless_learnt(self) -> Self:
        if self.dtype not in (("float32",) if self.kind == "parameter" else DTYPES):
            raise ValueError(f"dtype must be float32 for a parameter, else one of {DTYPES}")
        if self.start and (self.kind == "constant" or self.dtype != "float32"):
            raise ValueError("`start` is for a parameter, or for a buffer of floats")
        if (self.kind == "parameter" or self.start is not None) != (self.data is None):
            raise ValueError("give `data` for a buffer or a constant, and none for a parameter")
        return self


class Graph(Contract):
    """Your own `nn.Module`, as the Python client's `add_model` traces it."""

    name: Literal["graph"] = "graph"
    layers: dict[Path, Layer] = Field(max_length=20_000)
    tensors: dict[Path, LooseTensor] = Field(default={}, max_length=20_000)
    tied: Ties = []
    """Groups of paths that name one layer or tensor."""
    versions: dict[Path, StrictInt] = Field(
        default={}, max_length=20_000, exclude_if=lambda value: not value
    )
    """The `_version` of the modules that declare one. A `.pt` download gives it back."""
    takes_tokens: bool = False
    """Whether its inputs are integer token ids."""
    eval: Program
    train: Program | None = None
    """The program in training mode, where it differs from `eval`."""

    @model_validator(mode="after")
    def _calls_listed_layers(self) -> Self:
        for program in filter(None, (self.eval, self.train)):
            called = [step.path for step in program.steps if step.op == "layer"]
            if not self.layers.keys() >= {*called, *program.eval_layers}:
                raise ValueError("a step names a layer that `layers` does not list")
        return self

    @property
    def kept_buffers(self) -> list[str]:
        """The float buffers that a retraining copies from the upload; data may have shaped them."""
        return [
            path
            for path, tensor in self.tensors.items()
            if tensor.kind == "buffer" and tensor.dtype == "float32" and not tensor.start
        ]
